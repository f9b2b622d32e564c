"""One float32 training step of larger models, as people write them in PyTorch. The same code makes ours."""

from functools import partial
from typing import NamedTuple

import numpy as np

from .training import case, ours


def _images(rng, batch, channels, side):
    return rng.standard_normal((batch, channels, side, side), np.float32)


class GPT(NamedTuple):
    layers: int
    width: int
    length: int
    batch: int
    vocabulary: int = 96

    def data(self, rng):
        tokens = rng.integers(self.vocabulary, size=(2, self.batch, self.length))
        return tokens[0], tokens[1].ravel()

    def module(self, nn):
        width, length = self.width, self.length
        attend = (nn.functional if nn.__name__ == "torch.nn" else nn).scaled_dot_product_attention

        class Block(nn.Module):
            def __init__(self):
                super().__init__()
                self.norm, self.project, self.mix = (
                    nn.LayerNorm(width),
                    nn.Linear(width, 3 * width),
                    nn.Linear(width, width),
                )
                up, down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
                self.mlp = nn.Sequential(nn.LayerNorm(width), up, nn.GELU(), down)

            def forward(self, x):
                projected = self.project(self.norm(x)).reshape(-1, length, 3, 4, width // 4)
                heads = attend(*(projected[:, :, part].swapaxes(1, 2) for part in range(3)), is_causal=True)
                x = x + self.mix(heads.swapaxes(1, 2).reshape(x.shape))
                return x + self.mlp(x)

        blocks = [Block() for _ in range(self.layers)]
        head = nn.LayerNorm(width), nn.Linear(width, self.vocabulary), nn.Flatten(0, 1)
        return nn.Sequential(nn.Embedding(self.vocabulary, width), *blocks, *head)


class _Images(NamedTuple):
    width: int
    side: int
    batch: int

    def data(self, rng):
        return _images(rng, self.batch, 3, self.side), rng.integers(10, size=self.batch)


def _conv(nn, inputs, outputs, size=3, stride=1, groups=1):
    return nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False), nn.BatchNorm2d(outputs)


def _classifier(nn, channels):
    return nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 10)


class ResNet(_Images):
    """ResNet-8: three residual blocks, of which the last two halve the side and double the channels."""

    def module(self, nn):
        class Block(nn.Module):
            def __init__(self, inputs, stride):
                super().__init__()
                outputs, self.relu = inputs * stride, nn.ReLU()
                self.main = nn.Sequential(
                    *_conv(nn, inputs, outputs, 3, stride), nn.ReLU(), *_conv(nn, outputs, outputs)
                )
                self.short = nn.Sequential(*_conv(nn, inputs, outputs, 1, stride)) if stride > 1 else nn.Identity()

            def forward(self, x):
                return self.relu(self.main(x) + self.short(x))

        width = self.width
        blocks = Block(width, 1), Block(width, 2), Block(2 * width, 2)
        return nn.Sequential(*_conv(nn, 3, width), nn.ReLU(), *blocks, *_classifier(nn, 4 * width))


class Depthwise(_Images):
    def module(self, nn):
        layers, width = [*_conv(nn, 3, self.width), nn.ReLU()], self.width
        for stride in (1, 2, 2):
            layers += [*_conv(nn, width, width, 3, stride, groups=width), nn.ReLU()]
            layers += [*_conv(nn, width, 2 * width, 1), nn.ReLU()]
            width *= 2
        return nn.Sequential(*layers, *_classifier(nn, width))


class Autoencoder(_Images):
    def data(self, rng):
        return (_images(rng, self.batch, 1, self.side),) * 2

    def module(self, nn):
        width = self.width
        down = nn.Conv2d(1, width, 3, 2, 1), nn.ReLU(), nn.Conv2d(width, 2 * width, 3, 2, 1), nn.ReLU()
        up = nn.ConvTranspose2d(2 * width, width, 4, 2, 1), nn.ReLU(), nn.ConvTranspose2d(width, 1, 4, 2, 1)
        return nn.Sequential(*down, *up, nn.Sigmoid())


class DeepLSTM(NamedTuple):
    width: int
    length: int
    batch: int

    def data(self, rng):
        return rng.standard_normal((self.batch, self.length, 16), np.float32), rng.integers(10, size=self.batch)

    def module(self, nn):
        width = self.width

        class Model(nn.Module):
            def __init__(self):
                super().__init__()
                self.lstm, self.head = nn.LSTM(16, width, 2, batch_first=True), nn.Linear(width, 10)

            def forward(self, x):
                return self.head(self.lstm(x)[0][:, -1])

        return Model()


class Tabular(NamedTuple):
    width: int
    batch: int

    def data(self, rng):
        return rng.standard_normal((self.batch, 30), np.float32), rng.integers(4, size=self.batch)

    def module(self, nn):
        width = self.width
        first = nn.Linear(30, width, bias=False), nn.BatchNorm1d(width), nn.ReLU()
        return nn.Sequential(*first, nn.Linear(width, width), nn.LayerNorm(width), nn.ReLU(), nn.Linear(width, 4))


MODELS = {
    "GPT, 4 layers of width 128, 64 tokens": GPT(4, 128, 64, 16),
    "ResNet-8 on 32×32": ResNet(16, 32, 32),
    "depthwise CNN on 32×32": Depthwise(16, 32, 32),
    "convolutional autoencoder on 28×28": Autoencoder(16, 28, 64),
    "LSTM, 2 layers of width 64, 200 steps": DeepLSTM(64, 200, 32),
    "MLP with BatchNorm and LayerNorm": Tabular(64, 128),
}


def _case(name, model):
    """Besides, `ag.jit(model)` in a plain step is set beside the whole step compiled."""
    usual = case(name, model, compiled=2, plain=0.7)
    mine = usual.ours | {"model compiled": partial(ours, model, False, only_the_model=True)}
    return usual._replace(ours=mine, ratios=[*usual.ratios, ("model compiled", "compiled")])


CASES = [_case(name, model) for name, model in MODELS.items()]
