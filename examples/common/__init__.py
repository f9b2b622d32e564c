"""What the examples share: their data, their command line, and the way that they report a figure."""

from .command import Scorecard, command_line
from .data import fashion_mnist, paragraphs, yin_yang
from .pictures import draw_regions

__all__ = ["Scorecard", "command_line", "draw_regions", "fashion_mnist", "paragraphs", "yin_yang"]
