"""The explorer: one HTML file that holds its data, its style and its program."""

from __future__ import annotations

import html
import json
import math
import os
from collections.abc import Iterable
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any

import numpy as np

from .palette import CONSTANT, SHADES, STATES, Look, Scale

_SCRIPTS = ("graph.js", "layout.js", "canvas.js", "panel.js", "main.js")


class Page:
    """A page that needs no network. It shows itself in a notebook; `html` is its text."""

    def __init__(self, text: str) -> None:
        self.html = text

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write the page, to be opened in any browser."""
        path = Path(path)
        if path.suffix.lower() not in (".html", ".htm"):
            raise ValueError(f"A page is saved as .html, not as {path.name!r}. For a picture, use ag.draw.")
        path.write_text(self.html, encoding="utf-8")
        return path

    def _repr_html_(self) -> str:
        style = "width: 100%; height: 620px; border: 1px solid #cbd2d9; border-radius: 6px"
        return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{html.escape(self.html)}"></iframe>'

    def __repr__(self) -> str:
        return "<Page: call .save('graph.html'), and open that in a browser>"


def json_number(x: float | None) -> float | str | None:
    """JSON has no NaN or inf, so they go as the strings that JavaScript's Number reads."""
    return x if x is None or math.isfinite(x) else json.dumps(x)


def heat_map(array: np.ndarray, most_cells: int) -> dict[str, Any]:
    """An array as a matrix of cells. Where a cell covers a block, it keeps the element of the largest magnitude."""
    matrix = np.asarray(array, np.float64).reshape(-1, array.shape[-1] or 1)
    rows, columns = matrix.shape
    side = math.isqrt(most_cells)
    across = math.ceil(columns / max(side, most_cells // max(rows, 1)))  # the width and height of a block
    down = math.ceil(rows / (most_cells // math.ceil(columns / across))) or 1
    if across * down > 1:
        padded = np.pad(matrix, ((0, -rows % down), (0, -columns % across)))
        tiles = padded.reshape(len(padded) // down, down, -1, across).swapaxes(1, 2)
        blocks = tiles.reshape(*tiles.shape[:2], -1)
        matrix = np.take_along_axis(blocks, np.abs(blocks).argmax(-1)[..., None], -1)[..., 0]  # NaN counts as largest
    cells = " ".join([f"{cell:.4g}" for cell in matrix.ravel().tolist()]).replace("inf", "Infinity")
    return {"shape": array.shape, "columns": matrix.shape[1], "block": (down, across), "cells": cells}


def _look(look: Look) -> dict[str, Any]:
    return {**look._asdict(), "tint": look.tint}


def explorer(title: str, graph: dict[str, Any], sizes: Iterable[float | None]) -> Page:
    """`graph` is described in explorer/graph.js. `sizes` are those of its gradients."""
    scale = Scale(sizes)
    palette = {
        "low": scale.low,
        "high": scale.high,
        "shades": list(map(_look, SHADES)),
        "states": {state: _look(look) for state, look in STATES.items()},
        "constant": _look(CONSTANT),
        "legend": [(text, _look(look)) for text, look in scale.legend()],
    }
    folder = files(__package__) / "explorer"
    # With "<" escaped, no text in the data can end the script element.
    data = json.dumps({**graph, "palette": palette}, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")
    return Page(
        Template((folder / "page.html").read_text("utf-8")).substitute(
            title=html.escape(title),
            style=(folder / "style.css").read_text("utf-8"),
            script="\n".join((folder / name).read_text("utf-8") for name in _SCRIPTS),
            data=data,
        )
    )
