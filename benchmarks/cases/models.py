"""The models whose training step is timed, each written for ours, for PyTorch and for JAX.

Ours and PyTorch's share their code, since `nn` has PyTorch's names. All start from our weights.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np


def _dense(p, name, x):
    return x @ p[f"{name}.weight"] + p[f"{name}.bias"]


class MLP(NamedTuple):
    widths: tuple
    batch: int

    def data(self, rng):
        x = rng.standard_normal((self.batch, self.widths[0]), np.float32)
        return x, rng.integers(self.widths[-1], size=self.batch)

    def module(self, nn):
        layers = [layer for widths in pairwise(self.widths) for layer in (nn.Linear(*widths), nn.Tanh())]
        return nn.Sequential(*layers[:-1])

    def in_jax(self, jax, p, x):
        for layer in range(len(self.widths) - 2):
            x = jax.numpy.tanh(_dense(p, 2 * layer, x))
        return _dense(p, 2 * len(self.widths) - 4, x)


class CNN(NamedTuple):
    """Two 3×3 convolutions, each with relu and 2×2 pooling, and a dense layer."""

    channels: tuple
    side: int
    batch: int

    def data(self, rng):
        x = rng.standard_normal((self.batch, self.channels[0], self.side, self.side), np.float32)
        return x, rng.integers(10, size=self.batch)

    def module(self, nn):
        stages = [(nn.Conv2d(*pair, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)) for pair in pairwise(self.channels)]
        dense = nn.Linear(self.channels[-1] * (self.side // 4) ** 2, 10)
        return nn.Sequential(*stages[0], *stages[1], nn.Flatten(), dense)

    def in_jax(self, jax, p, x):
        x = x.transpose(0, 2, 3, 1)  # XLA is quickest with the channels last
        for layer in (0, 3):
            layouts = "NHWC", "WHIO", "NHWC"
            x = jax.lax.conv_general_dilated(x, p[f"{layer}.weight"], (1, 1), "SAME", dimension_numbers=layouts)
            x = jax.nn.relu(x + p[f"{layer}.bias"])
            x = x.reshape(len(x), x.shape[1] // 2, 2, x.shape[2] // 2, 2, -1).max((2, 4))
        return _dense(p, 7, x.transpose(0, 3, 1, 2).reshape(len(x), -1))


class _Characters(NamedTuple):
    vocabulary: int
    width: int
    length: int
    batch: int

    def data(self, rng):
        return rng.integers(self.vocabulary, size=(self.batch, self.length)), rng.integers(
            self.vocabulary, size=self.batch * self.length
        )


class LSTM(_Characters):
    def module(self, nn):
        vocabulary, width = self[:2]

        class Model(nn.Module):
            def __init__(self):
                super().__init__()
                self.embedding, self.head = nn.Embedding(vocabulary, width // 2), nn.Linear(width, vocabulary)
                self.lstm = nn.LSTM(width // 2, width, batch_first=True)

            def forward(self, x):
                return self.head(self.lstm(self.embedding(x))[0]).reshape(-1, vocabulary)

        return Model()

    def in_jax(self, jax, p, x):
        jnp, sigmoid = jax.numpy, jax.nn.sigmoid

        def step(state, from_input):
            write, keep, new, show = jnp.split(from_input + state[0] @ p["lstm.weight_hh_l0"], 4, -1)
            cell = sigmoid(keep) * state[1] + sigmoid(write) * jnp.tanh(new)
            hidden = sigmoid(show) * jnp.tanh(cell)
            return (hidden, cell), hidden

        projected = p["embedding.weight"][x.T] @ p["lstm.weight_ih_l0"] + p["lstm.bias_ih_l0"] + p["lstm.bias_hh_l0"]
        _, hidden = jax.lax.scan(step, (jnp.zeros((self.batch, self.width)),) * 2, projected)
        return _dense(p, "head", hidden.swapaxes(0, 1)).reshape(-1, self.vocabulary)


class Transformer(_Characters):
    """Two causal blocks with four heads."""

    def module(self, nn):
        vocabulary, width, length = self[:3]
        attend = getattr(nn, "functional", nn).scaled_dot_product_attention

        class Block(nn.Module):
            def __init__(self):
                super().__init__()
                self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
                self.project, self.mix = nn.Linear(width, 3 * width), nn.Linear(width, width)
                self.up, self.relu, self.down = nn.Linear(width, 4 * width), nn.ReLU(), nn.Linear(4 * width, width)

            def forward(self, x):
                projected = self.project(self.norm1(x)).reshape(-1, length, 3, 4, width // 4)
                heads = attend(*(projected[:, :, part].swapaxes(1, 2) for part in range(3)), is_causal=True)
                x = x + self.mix(heads.swapaxes(1, 2).reshape(x.shape))
                return x + self.down(self.relu(self.up(self.norm2(x))))

        return nn.Sequential(
            nn.Embedding(vocabulary, width), Block(), Block(), nn.Linear(width, vocabulary), nn.Flatten(0, 1)
        )

    def in_jax(self, jax, p, x):
        def norm(name, x):
            return jax.nn.standardize(x, epsilon=1e-5) * p[f"{name}.weight"] + p[f"{name}.bias"]

        x = p["0.weight"][x]
        for block in (1, 2):
            projected = _dense(p, f"{block}.project", norm(f"{block}.norm1", x)).reshape(*x.shape[:2], 3, 4, -1)
            heads = jax.nn.dot_product_attention(*(projected[:, :, part] for part in range(3)), is_causal=True)
            x = x + _dense(p, f"{block}.mix", heads.reshape(x.shape))
            x = x + _dense(p, f"{block}.down", jax.nn.relu(_dense(p, f"{block}.up", norm(f"{block}.norm2", x))))
        return _dense(p, 3, x).reshape(-1, self.vocabulary)
