"""The data sets of the examples. None is downloaded."""

import gzip
import math
import re
import zlib
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np

FASHION_FOLDER = "/usr/share/datasets/fashion-mnist"
HOW_TO_GET_FASHION = """\
To get Fashion-MNIST on Debian or Ubuntu, run `sudo apt install dataset-fashion-mnist`.
Elsewhere, save the four files of https://github.com/zalandoresearch/fashion-mnist/tree/master/data/fashion
in one folder, gzipped or not, and pass `--data FOLDER`."""


def yin_yang_class(x, y):
    """0 and 1 are the two halves of the symbol, and 2 is the pair of dots."""
    left, right = np.hypot(x - 0.25, y - 0.5), np.hypot(x - 0.75, y - 0.5)
    return np.select([np.minimum(left, right) < 0.1, (left <= 0.25) | ((y > 0.5) & (right > 0.25))], [2, 1], 0)


def yin_yang(count, rng):
    """Features (x, y, 1 - x, 1 - y) and balanced labels of points in the symbol (Kriener et al., 2021)."""
    labels = rng.permutation(count) % 3
    points, missing = np.empty((count, 2)), np.arange(count)
    while len(missing):  # draw each point again until it falls in its class
        points[missing] = rng.random((len(missing), 2))
        x, y = points[missing].T
        missing = missing[(np.hypot(x - 0.5, y - 0.5) > 0.5) | (yin_yang_class(x, y) != labels[missing])]
    return np.hstack([points, 1 - points]), labels


def read_idx(path, ndim):
    """An array of bytes from an IDX file, gzipped or not. The file holds a tag, the shape and then the elements."""
    contents = Path(path).read_bytes()
    if contents.startswith(b"\x1f\x8b"):  # browsers unpack files and keep the .gz, so the name cannot tell
        contents = gzip.decompress(contents)
    start = 4 + 4 * ndim
    if contents[:4] != bytes([0, 0, 8, ndim]) or len(contents) < start:
        raise ValueError(f"it is not an IDX file of bytes in {ndim} dimensions")
    shape = np.frombuffer(contents, ">u4", ndim, offset=4).tolist()
    if len(contents) - start != math.prod(shape):
        raise ValueError(f"it should hold {math.prod(shape):,} bytes of data, but holds {len(contents) - start:,}")
    return np.frombuffer(contents, np.uint8, offset=start).reshape(shape)


def _fashion_file(folder, name, ndim):
    found = [path for path in (folder / name, folder / f"{name}.gz") if path.is_file()]
    if not found:
        raise SystemExit(f"There is no {name} or {name}.gz in {folder}.\n{HOW_TO_GET_FASHION}")
    try:
        return read_idx(found[0], ndim)
    except (ValueError, OSError, EOFError, zlib.error) as error:
        raise SystemExit(f"Cannot read {found[0]}: {error}.\n{HOW_TO_GET_FASHION}") from None


def fashion_mnist(folder, most=None):
    """Training, validation and test sets, each as (images, labels), with pixels from 0 to 1 (Xiao et al., 2017).

    The validation set is the last twelfth of the training file. `most` limits the images taken from each file.
    """
    folder, sets = Path(folder).expanduser(), []
    for part in ("train", "t10k"):
        images = _fashion_file(folder, f"{part}-images-idx3-ubyte", 3)
        labels = _fashion_file(folder, f"{part}-labels-idx1-ubyte", 1)
        if images.shape != (len(labels), 28, 28) or len(labels) < 12 or labels.max() > 9:
            raise SystemExit(
                f"The {part} files in {folder} hold images of shape {images.shape} and {len(labels)} labels. They need "
                f"12 or more images of 28 x 28 pixels, each with a label from 0 to 9.\n{HOW_TO_GET_FASHION}"
            )
        sets.append((images[:most] / np.float32(255), labels[:most].astype(np.int64)))
    (images, labels), test = sets
    cut = len(labels) - len(labels) // 12
    return (images[:cut], labels[:cut]), (images[cut:], labels[cut:]), test


def paragraphs(path=None):
    """The training, validation and test paragraphs of a text file, or of Python's help topics: 90%, 5% and 5%.

    A paragraph that is repeated is kept once, or a model would be tested on text that it has learnt.
    """
    try:
        text = "\n\n".join(topics.values()) if path is None else Path(path).read_text(encoding="utf-8-sig")
    except OSError as error:
        raise SystemExit(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        raise SystemExit(f"{path} is not text in UTF-8 (see byte {error.start:,}). Save it in that encoding.") from None
    # Long paragraphs are cut, between words if possible, so that a text with no blank lines can be shared out too.
    pieces = (re.findall(r"(?s).{1,1000}(?:\s|$)|.{1,1000}", each) for each in re.split(r"\n\s*\n", text))
    distinct = list(dict.fromkeys(piece for each in pieces for piece in each))
    training = [each for number, each in enumerate(distinct) if number % 20 not in (9, 19)]
    parts = training, distinct[9::20], distinct[19::20]
    if min(len("".join(part)) for part in parts) < 500:
        raise SystemExit(f"{path} is too short to learn from. It needs about 20,000 characters, not counting repeats.")
    return parts
