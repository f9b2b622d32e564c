"""The examples' data are read rightly, and bad data and options are refused with the remedy."""

import gzip
import struct

import numpy as np
import pytest

from .running import examples_on_the_path

with examples_on_the_path():
    from common import Scorecard, command_line, fashion_mnist, paragraphs, yin_yang
    from common.data import yin_yang_class

IMAGES = np.random.default_rng(0).integers(0, 256, (24, 28, 28), np.uint8)
LABELS = np.arange(24, dtype=np.uint8) % 10


def idx(array):
    return struct.pack(f">xxBB{array.ndim}I", 8, array.ndim, *array.shape) + array.tobytes()


def write_idx_files(folder, images, labels, ending="", pack=bytes):
    """The last half of the images is the test set too."""
    for part, start in ("train", 0), ("t10k", len(labels) // 2):
        (folder / f"{part}-images-idx3-ubyte{ending}").write_bytes(pack(idx(images[start:])))
        (folder / f"{part}-labels-idx1-ubyte{ending}").write_bytes(pack(idx(labels[start:])))


@pytest.mark.parametrize("ending", ["", ".gz"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_idx_files_are_read_whatever_their_names_say_of_gzip(tmp_path, ending, pack):
    write_idx_files(tmp_path, IMAGES, LABELS, ending, pack)
    for (images, labels), rows in zip(fashion_mnist(tmp_path), [slice(22), slice(22, 24), slice(12, 24)], strict=True):
        assert images.dtype == np.float32
        np.testing.assert_allclose(images, IMAGES[rows] / 255, rtol=1e-6)
        np.testing.assert_array_equal(labels, LABELS[rows])


@pytest.mark.parametrize(
    ("name", "contents", "cause"),
    [
        ("t10k-labels-idx1-ubyte", None, "There is no t10k-labels-idx1-ubyte or"),
        ("train-images-idx3-ubyte", b"", "not an IDX file"),
        ("train-images-idx3-ubyte", b"<!DOCTYPE html><html></html>", "not an IDX file"),
        ("train-images-idx3-ubyte", idx(LABELS), "not an IDX file"),
        ("train-images-idx3-ubyte", idx(IMAGES)[:-1], "should hold 18,816 bytes of data, but holds 18,815"),
        ("train-images-idx3-ubyte", gzip.compress(idx(IMAGES))[:-100], "Cannot read .*train-images"),
        ("train-images-idx3-ubyte", idx(IMAGES[:, :8]), r"shape \(24, 8, 28\)"),
        ("train-labels-idx1-ubyte", idx(LABELS[1:]), "and 23 labels"),
        ("train-labels-idx1-ubyte", idx(LABELS + 1), "label from 0 to 9"),
    ],
    ids=["missing", "empty", "a page", "swapped", "cut", "cut gzip", "size", "count", "classes"],
)
def test_a_bad_idx_file_is_refused_with_how_to_get_the_data(tmp_path, name, contents, cause):
    write_idx_files(tmp_path, IMAGES, LABELS)
    (tmp_path / name).unlink()
    if contents is not None:
        (tmp_path / name).write_bytes(contents)
    with pytest.raises(SystemExit, match=f"(?s){cause}.*apt install dataset-fashion-mnist.*--data FOLDER"):
        fashion_mnist(tmp_path)


def test_yin_yang_is_the_balanced_symbol():
    features, labels = yin_yang(3000, np.random.default_rng(0))
    assert np.bincount(labels).tolist() == [1000, 1000, 1000]
    np.testing.assert_allclose(features[:, :2] + features[:, 2:], 1)
    assert np.hypot(*(features[:, :2] - 0.5).T).max() <= 0.5
    # Half a turn swaps the two halves, and leaves the dots.
    np.testing.assert_array_equal(yin_yang_class(*features[:, 2:].T), np.array([1, 0, 2])[labels])
    assert yin_yang_class(np.array([0.25, 0.25, 0.5, 0.75]), np.array([0.5, 0.3, 0.9, 0.7])).tolist() == [2, 1, 1, 0]


def test_no_held_out_paragraph_is_in_the_training_text():
    training, validation, test = map(set, paragraphs())
    assert min(len(validation), len(test)) > 50
    assert len(training | validation | test) == len(training) + len(validation) + len(test)


@pytest.mark.parametrize("between", [" ", "\n", "\r\n\r\n", ""])
def test_a_text_of_any_layout_is_shared_out_whole(tmp_path, between):
    words = [f"größe{number}" for number in range(4000)]
    (tmp_path / "text").write_bytes(between.join(words).encode("utf-8-sig"))
    parts = ["".join("".join(part).split()) for part in paragraphs(tmp_path / "text")]
    assert all(parts)
    assert sorted("".join(parts)) == sorted("".join(words))


@pytest.mark.parametrize(
    ("contents", "cause"),
    [(None, "Cannot read"), (b"", "too short"), (b"again\n\n" * 9000, "not counting repeats"), (b"caf\xe9", "UTF-8")],
    ids=["missing", "empty", "repeats", "latin-1"],
)
def test_an_unusable_text_is_refused(tmp_path, contents, cause):
    if contents is not None:
        (tmp_path / "text").write_bytes(contents)
    with pytest.raises(SystemExit, match=cause):
        paragraphs(tmp_path / "text")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [("--seed -1", "whole number"), ("--picture a.txt", "must end in"), ("--picture no/such/a.png", "no folder")],
)
def test_a_bad_option_is_refused_before_any_training(arguments, cause, capsys):
    with pytest.raises(SystemExit):
        command_line("", picture="a.png").parse_args(arguments.split())
    assert cause in capsys.readouterr().err


@pytest.mark.parametrize(("figure", "bar"), [(0.4, "at least 50%"), (0.8, "at most 70%"), (np.nan, "at least 50%")])
def test_a_missed_figure_fails_the_example(figure, bar):
    scorecard = Scorecard()
    scorecard.add("recall", 0.6, ".0%", "a peer", at_least=0.5, at_most=0.7)
    scorecard.finish()
    scorecard.add("accuracy", figure, ".0%", "a peer", at_least=0.5, at_most=0.7)
    with pytest.raises(SystemExit, match=f"^Missed: accuracy .* {bar}"):
        scorecard.finish()
