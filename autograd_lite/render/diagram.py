"""Boxes and arrows, as a Graphviz picture."""

from __future__ import annotations

import html
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import graphviz

FORMATS = ("svg", "png", "pdf", "dot")
_FONT = "Helvetica,Arial,sans-serif"
_INK, _FAINT, _GRADIENT, _ALARM = "#1f2933", "#7b8794", "#9a3412", "#b91c1c"
_FILLS = {"leaf": "#dbeafe", "op": "#ffffff", "constant": "#f1f3f5", "output": "#fef3c7"}
_LONGEST_TEXT = 200
_MOST_ARROWS_FOR_A_FINE_LAYOUT = 150
_LARGEST_PNG_INCHES = 80


class Box(NamedTuple):
    kind: str  # a key of _FILLS
    name: str | None
    op: str | None
    value: str
    gradient: str | None = None
    alarming: bool = False
    frames: tuple[tuple[str, int], ...] = ()  # the name and serial number of each frame around it


class Picture:
    """A drawn graph. It shows itself in a notebook; `graph` is a `graphviz.Digraph` that may be restyled."""

    def __init__(self, graph: Any) -> None:
        self.graph = graph

    @property
    def source(self) -> str:
        """The picture in Graphviz's DOT language."""
        return str(self.graph.source)

    def render(self, format: str = "svg") -> bytes:
        """The contents of an SVG, PNG, PDF or DOT file."""
        if format not in FORMATS:
            raise ValueError(f"Cannot make a picture in the format {format!r}. Use one of {', '.join(FORMATS)}.")
        if format == "dot":
            return self.source.encode()
        import pygraphviz

        layout = pygraphviz.AGraph(string=self.source)
        if format == "png":
            for key, default in (("dpi", 144), ("size", _LARGEST_PNG_INCHES)):
                layout.graph_attr[key] = layout.graph_attr.get(key) or default
        return bytes(layout.draw(format=format, prog=self.graph.engine))

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write the picture in the format that the path ends in: .svg, .png, .pdf or .dot."""
        path = Path(path)
        path.write_bytes(self.render(path.suffix[1:].lower()))
        return path

    def _repr_svg_(self) -> str:
        return self.render().decode()

    def __str__(self) -> str:
        return self.source

    def __repr__(self) -> str:
        return "<Picture: call .save('graph.svg'), or print it for its DOT source>"


def _text(text: str, color: str = _INK, size: int = 11, bold: bool = False) -> str:
    """Any text, as markup that shows it as typed."""
    if len(text) > _LONGEST_TEXT:
        text = text[:_LONGEST_TEXT] + "…"
    visible = "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
    # Graphviz reads backslash escapes such as \N even in markup.
    escaped = html.escape(visible).replace("\\", "\\\\").replace("]", "&#93;") or " "
    return f'<font color="{color}" point-size="{size}">{f"<b>{escaped}</b>" if bold else escaped}</font>'


def _label(box: Box) -> str:
    rows = []
    if box.name is not None:
        rows.append(_text(box.name, size=13, bold=True))
    if box.op is not None:
        rows.append(_text(box.op, size=13 if box.name is None else 11, bold=box.name is None))
    rows.append(_text(box.value, _ALARM if box.alarming else _INK))
    if box.gradient is not None:
        rows.append(_text(box.gradient, _ALARM if box.alarming else _GRADIENT))
    cells = "".join(f"<tr><td>{row}</td></tr>" for row in rows)
    return f'<<table border="0" cellspacing="0" cellpadding="1">{cells}</table>>'


def diagram(boxes: Sequence[Box], arrows: Sequence[tuple[int, int, str | None]]) -> Picture:
    """A picture of boxes, and of arrows given as (from, to, label) with places in `boxes`."""
    graph = graphviz.Digraph(
        graph_attr={"rankdir": "LR", "bgcolor": "white", "nodesep": "0.2", "ranksep": "0.35", "pad": "0.15"},
        node_attr={"shape": "box", "style": "rounded,filled", "color": _FAINT, "margin": "0.1,0.05"},
        edge_attr={"color": _FAINT, "arrowsize": "0.7"},
    )
    for attributes in (graph.graph_attr, graph.node_attr, graph.edge_attr):
        attributes["fontname"] = _FONT
    if len(arrows) > _MOST_ARROWS_FOR_A_FINE_LAYOUT:  # a tangle would otherwise take minutes
        graph.graph_attr.update(nslimit="1", nslimit1="1", mclimit="0.1", splines="line", outputorder="edgesfirst")

    frames: dict[tuple[tuple[str, int], ...], Any] = {(): graph}
    for place, box in enumerate(boxes):
        for depth, (name, _) in enumerate(box.frames, 1):
            if box.frames[:depth] not in frames:
                style = {"label": f"<{_text(name, _FAINT)}>", "style": "rounded", "color": _FAINT, "labeljust": "l"}
                frames[box.frames[:depth]] = graphviz.Digraph(f"cluster{len(frames)}", graph_attr=style)
        outline = {"color": _ALARM, "penwidth": "2"} if box.alarming else {}
        frames[box.frames].node(f"n{place}", _label(box), fillcolor=_FILLS[box.kind], **outline)
    for path in sorted(frames, key=len, reverse=True)[:-1]:
        frames[path[:-1]].subgraph(frames[path])
    for source, target, label in arrows:
        graph.edge(f"n{source}", f"n{target}", None if label is None else f"<{_text(label, _FAINT, 9)}>")
    return Picture(graph)
