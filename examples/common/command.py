"""The options that the examples take, and the figures that they print."""

import argparse
import math
from pathlib import Path

from .data import FASHION_FOLDER


def command_line(description, *, picture=None, fashion=False, text=False):
    """A parser with --quick and --seed, and with options for the picture and the data if they are asked for."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--quick", action="store_true", help="a short run, held to a lower bar")
    parser.add_argument("--seed", type=_seed, default=0, help="for all that is random (default: 0)")
    if picture:
        parser.add_argument("--picture", type=_picture, default=picture, help=f"where to save it (default: {picture})")
    if fashion:
        parser.add_argument("--data", default=FASHION_FOLDER, help="a folder of IDX files (default: %(default)s)")
    if text:
        parser.add_argument("--text", help="a text file in UTF-8 (default: Python's help topics)")
    return parser


def _seed(typed):
    if not typed.isdecimal() or int(typed) >= 2**32:
        raise argparse.ArgumentTypeError(f"{typed} is not a whole number from 0 to {2**32 - 1}")
    return int(typed)


def _picture(typed):
    """A path that cannot be used is refused before the training, not after it."""
    path = Path(typed)
    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise argparse.ArgumentTypeError(f"{typed} must end in .png, .svg or .pdf")
    if not path.parent.is_dir():
        raise argparse.ArgumentTypeError(f"there is no folder {path.parent}")
    return path


class Scorecard:
    """Prints each figure beside its reference, and ends the program with an error if any missed its bar."""

    def __init__(self):
        self.missed = []

    def add(self, name, figure, form, reference, *, at_least=-math.inf, at_most=math.inf):
        print(f"{name}: {figure:{form}}   ({reference})")
        if not at_least <= figure <= at_most:  # NaN misses too
            bar = (
                f"at most {at_most:{form}}"
                if figure > at_most or at_least == -math.inf
                else f"at least {at_least:{form}}"
            )
            self.missed.append(f"Missed: {name} is {figure:{form}}, and should be {bar}.")

    def finish(self):
        if self.missed:
            raise SystemExit("\n".join(self.missed))
