"""Charts in the project's one style."""

from __future__ import annotations

import base64
import io
import os
from pathlib import Path
from typing import Any

# Okabe and Ito's colours, which stay apart under every kind of colour blindness.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")


class Plot:
    """A chart of one or more panels side by side. It shows itself in a notebook, and needs no display.

    `figure` and `axes` are matplotlib's, and may be restyled.

    >>> plot = ag.Plot()
    >>> lines = plot.axes[0].plot([3, 2, 1])
    >>> plot
    <Plot: call .save('plot.png')>
    """

    def __init__(self, panels: int = 1, size: tuple[float, float] | None = None) -> None:
        try:
            from matplotlib.figure import Figure
        except ModuleNotFoundError as error:
            raise ModuleNotFoundError("Plots need matplotlib. Install it with `pip install matplotlib`.") from error
        self.figure: Any = Figure(figsize=size or (1 + 4.5 * panels, 3.6), layout="constrained")
        self.axes: list[Any] = list(self.figure.subplots(1, panels, squeeze=False)[0])
        for axes in self.axes:
            axes.set_prop_cycle(color=COLOURS)
            axes.spines[["top", "right"]].set_visible(False)
            axes.grid(color="#e4e7eb", linewidth=0.6)
            axes.set_axisbelow(True)

    @staticmethod
    def literal(text: str) -> str:
        """The text in a form that matplotlib shows as typed, and does not read as a formula."""
        return text.replace("$", r"\$")

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write the chart in the format that the path ends in, such as .svg, .png or .pdf."""
        path = Path(path)
        path.write_bytes(self._render(path.suffix[1:].lower()))
        return path

    def _render(self, format: str) -> bytes:
        contents = io.BytesIO()
        self.figure.savefig(contents, format=format, dpi=144, metadata={"Date": None} if format == "svg" else None)
        return contents.getvalue()

    def html(self) -> str:
        """The chart as an image element that needs no file."""
        return f'<img alt="chart" src="data:image/png;base64,{base64.b64encode(self._render("png")).decode()}">'

    def _repr_png_(self) -> bytes:
        return self._render("png")

    def __repr__(self) -> str:
        return "<Plot: call .save('plot.png')>"
