"""Predict the next character of a text, with an LSTM and with a small transformer, and let each write a little.

A model that predicts well compresses well, so each is scored in bits per character, beside bzip2.
"""

import bz2
import math

import numpy as np
from common import Scorecard, command_line, paragraphs
from tqdm import trange

import autograd_lite as ag
import nn

parser = command_line(__doc__, text=True)
parser.add_argument("--model", choices=["lstm", "transformer"], help="train only this one")
options = parser.parse_args()
CONTEXT, WIDTH, BATCH, MOST_STEPS = (8, 32, 32, 300) if options.quick else (48, 128, 24, 6000)
rng = np.random.default_rng(options.seed)
layer_options = {"dtype": np.float32, "rng": rng}

texts = ["\n\n".join(part) for part in paragraphs(options.text)]
alphabet = sorted(set().union(*texts))
numbers = {character: number for number, character in enumerate(alphabet)}
training, validation, test = (np.array([numbers[character] for character in text]) for text in texts)


class Recurrent(nn.Module):
    """Reads one character at a time, and carries what it needs in its state."""

    def __init__(self):
        self.embed = nn.Embedding(len(alphabet), 32, **layer_options)
        self.lstm = nn.LSTM(32, 2 * WIDTH, batch_first=True, **layer_options)
        self.predict = nn.Linear(2 * WIDTH, len(alphabet), **layer_options)

    def forward(self, characters):
        states, _ = self.lstm(self.embed(characters))
        return self.predict(states)


class Transformer(nn.Module):
    """Each place attends to all those before it. Attention ignores order, so each place has a vector of its own too."""

    def __init__(self):
        self.embed = nn.Embedding(len(alphabet), WIDTH, **layer_options)
        self.places = nn.Parameter(rng.normal(size=(CONTEXT, WIDTH)), dtype=np.float32)
        self.blocks = [
            nn.TransformerEncoderLayer(WIDTH, 4, 2 * WIDTH, 0.0, batch_first=True, norm_first=True, **layer_options)
            for _ in range(2)
        ]
        self.norm = nn.LayerNorm(WIDTH, dtype=np.float32)
        self.predict = nn.Linear(WIDTH, len(alphabet), **layer_options)

    def forward(self, characters):
        x = self.embed(characters) + self.places
        for block in self.blocks:
            x = block(x, is_causal=True)
        return self.predict(self.norm(x))


def surprise(model, text_windows):
    """In bits, at each character of each window but the first."""
    logits = model(text_windows[:, :-1])
    return nn.cross_entropy(logits.swapaxes(1, 2), text_windows[:, 1:], reduction="none") / math.log(2)


def windows(text):
    return np.lib.stride_tricks.sliding_window_view(text, CONTEXT + 1)


def train(model, name):
    steps = min(MOST_STEPS, 25 * len(training) // (BATCH * CONTEXT))  # more passes would learn a short text by heart
    optimizer = nn.AdamW(model.parameters(), lr=5e-3, betas=(0.9, 0.99), weight_decay=0.2)
    # The rate rises for a short while, and then falls to 0.
    scheduler = nn.LambdaLR(optimizer, lambda done: min(20 * (done + 1) / steps, 1 - done / steps))

    @ag.jit
    def step(batch):
        optimizer.zero_grad()
        loss = surprise(model, batch).mean()
        loss.backward()
        optimizer.step()
        return loss

    for _ in (progress := trange(steps, desc=name, unit="step")):
        loss = step(windows(training)[rng.integers(len(training) - CONTEXT, size=BATCH)])
        scheduler.step()
        progress.set_postfix(bits=f"{loss:.2f}", refresh=False)


def bits_per_character(model, text):
    """The windows overlap, and only their second halves count, so that each character has some context."""
    overlapping = windows(text)[:: CONTEXT // 2]
    with ag.no_grad():
        batches = np.array_split(overlapping, 1 + len(overlapping) // 256)
        return np.concatenate([surprise(model, batch).data[:, CONTEXT // 2 :] for batch in batches]).mean()


def write(model, length):
    """Goes on from the start of the validation text, drawing each character from the model's prediction."""
    written = list(validation[:CONTEXT])
    with ag.no_grad():
        for _ in range(length):
            logits = model(np.array([written[-CONTEXT:]])).data[0, -1]
            written.append(np.argmax(logits + 0.6 * rng.gumbel(size=len(alphabet))))  # 0.6 is the temperature
    return "".join(alphabet[number] for number in written[CONTEXT:])


def bzip2_bits(text):
    """What the text adds to the compressed training text, or to as much of that as fits in bzip2's one block."""
    known = texts[0].encode()[-800_000:]
    return 8 * (len(bz2.compress(known + text.encode())) - len(bz2.compress(known))) / len(text)


# On a short run, or on a text that the sizes do not suit, a model need only beat the characters' frequencies.
shares = np.unique_counts(training).counts / len(training)
lower_bar = -0.9 * np.sum(shares * np.log2(shares))

scorecard = Scorecard()
for name, kind in ("lstm", Recurrent), ("transformer", Transformer):
    if options.model in (None, name):
        model = kind()
        train(model, name)
        print(f"\nThe {name}, with {sum(each.size for each in model.parameters()):,} weights, writes:\n")
        print(write(model, 40 if options.quick else 400), end="\n\n")
        for part, text, numbered in ("validation", texts[1], validation), ("test", texts[2], test):
            peer = bzip2_bits(text)
            bar = lower_bar if options.quick or options.text else 1.05 * peer
            bits = bits_per_character(model, numbered)
            scorecard.add(f"{name}, bits per {part} character", bits, ".3f", f"bzip2: {peer:.3f}", at_most=bar)
scorecard.finish()
