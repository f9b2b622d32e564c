"""Learn word vectors from a text file: word2vec's skip-gram with negative sampling (Mikolov et al., 2013).

A word's vector should have a large product with those of the words around it, and a small one with those of
random words. A step touches only the rows of the words in its batch, so its cost does not grow with the vocabulary.
"""

import re
import timeit
from collections import Counter

import numpy as np
import scipy.sparse
from common import Scorecard, command_line, paragraphs
from sklearn.utils.extmath import randomized_svd
from tqdm import trange

import autograd_lite as ag
import nn

parser = command_line(__doc__, text=True)
parser.add_argument("--words", nargs="+", type=str.lower, help="show the words that are most like these")
options = parser.parse_args()
WIDTH, WINDOW, NEGATIVES, BATCH, RATE = 32, 3, 5, 256, 0.1
rng = np.random.default_rng(options.seed)


def words_in(part):
    return (word for paragraph in part for word in re.findall(r"\w+", paragraph.lower()))


# Rare words are dropped, and the rest are numbered from the commonest.
parts = paragraphs(options.text)
vocabulary = [word for word, count in Counter(words_in(parts[0])).most_common() if count >= 5]
numbers = {word: number for number, word in enumerate(vocabulary)}
training, validation, test = (np.fromiter((numbers[w] for w in words_in(part) if w in numbers), int) for part in parts)
if len(vocabulary) < 50 or min(len(validation), len(test)) < 50:
    raise SystemExit("Too few words occur five times or more. Use a longer text, with spaces between its words.")
counts = np.bincount(training)
print(f"training on {len(training):,} words, of {len(vocabulary):,} kinds")


def sampler(text, counts):
    """A function that draws words, and for each its candidates: a true neighbour, and then the negatives."""
    # A word has count ** 0.75 slots, so picking a slot draws a negative in constant time. rng.choice(p=...) would not.
    slots = np.repeat(np.arange(len(counts)), np.round(counts**0.75).astype(int))

    def sample(size):
        places = rng.integers(WINDOW, len(text) - WINDOW, size)
        neighbours = text[places + rng.integers(1, WINDOW + 1, size) * rng.choice([-1, 1], size)]
        return text[places], np.column_stack([neighbours, rng.choice(slots, (size, NEGATIVES))])

    return sample


def products(word_rows, candidate_rows):
    return np.sum(word_rows[:, None] * candidate_rows, axis=2)


class SkipGram(nn.Module):
    """A word has one vector of its own, and another as a candidate."""

    def __init__(self, size):
        starts = [(rng.random((size, WIDTH), np.float32) - 0.5) / WIDTH for _ in range(2)]
        self.own, self.as_candidate = (nn.Embedding.from_pretrained(start, freeze=False) for start in starts)

    def forward(self, words, candidates):
        return products(self.own(words), self.as_candidate(candidates))


def trainer(model):
    # Adagrad takes small steps for common words and large ones for rare words, and touches no other rows.
    optimizer, signs = nn.Adagrad(model.parameters()), np.array([1] + [-1] * NEGATIVES, np.float32)

    @ag.jit
    def step(batch, rate):
        optimizer.lr = rate
        optimizer.zero_grad()
        loss = -ag.log_sigmoid(signs * model(*batch)).sum()
        loss.backward()
        optimizer.step()

    return step


model = SkipGram(len(vocabulary))
step, sample = trainer(model), sampler(training, counts)
one_pass = len(training) / BATCH  # a long text gets at least 5 passes, and a short one at most 120
steps = 5000 if options.quick else int(np.clip(20_000, 5 * one_pass, 120 * one_pass))
for done in trange(steps, desc="training", unit="step"):
    step(sample(BATCH), RATE * (1 - done / steps))

tables = [table.data for table in model.parameters()]
directions = tables[0] / np.linalg.norm(tables[0], axis=1, keepdims=True)
for word in options.words or (vocabulary[30:50:4] if options.text else ["integer", "list", "exception", "loop", "two"]):
    if word in numbers:
        nearest = np.argsort(-(directions @ directions[numbers[word]]))[1:6]
        print(f"like {word}: {', '.join(vocabulary[number] for number in nearest)}")
    else:
        print(f"{word} occurs fewer than five times in the training text")


def time_of_a_step(size):
    """In ms, on made-up text in which each of `size` words occurs equally often: the worst case for the caches."""
    step, sample = trainer(SkipGram(size)), sampler(rng.permutation(size), np.full(size, 5))
    return 1000 * min(timeit.repeat(lambda: step(sample(BATCH), RATE), number=1, repeat=100))


for size in (1000, 100_000) if options.quick else (1000, 100_000, 1_000_000):
    print(f"a step with a vocabulary of {size:,}: {time_of_a_step(size):.2f} ms")


def counted_tables():
    """The peer: an SVD of the positive pointwise mutual information of neighbours (Levy and Goldberg, 2014)."""
    pairs = np.hstack([[training[gap:], training[:-gap]] for gap in range(1, WINDOW + 1)])
    together = scipy.sparse.csr_array((np.ones(pairs.shape[1]), tuple(pairs)), shape=(len(counts), len(counts)))
    together = (together + together.T).tocoo()
    by_chance = 2 * WINDOW * counts[together.row] * counts[together.col] ** 0.75 / np.sum(counts**0.75)
    together.data = np.maximum(0, np.log(together.data / by_chance))
    left, strengths, right = randomized_svd(together.tocsr(), WIDTH, random_state=0)
    return left * strengths, right.T


def hit_rate(tables, words, candidates):
    """How often the true neighbour beats all the negatives."""
    found = products(tables[0][words], tables[1][candidates])
    return np.mean(found[:, 0] > found[:, 1:].max(axis=1))


scorecard, peer, chance = Scorecard(), counted_tables(), 1 / (1 + NEGATIVES)
for name, text in ("validation", validation), ("test", test):
    questions = sampler(text, counts)(10_000 if options.quick else 100_000)
    ours, theirs = hit_rate(tables, *questions), hit_rate(peer, *questions)
    bar = chance if options.text else 0.9 * theirs if options.quick else theirs
    reference = f"counting and an SVD: {theirs:.1%}; chance: {chance:.1%}"
    scorecard.add(f"neighbours found in the {name} text", ours, ".1%", reference, at_least=bar)
scorecard.finish()
