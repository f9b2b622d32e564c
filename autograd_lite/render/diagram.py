"""Boxes and arrows, as a Graphviz picture."""

from __future__ import annotations

import html
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import graphviz

from . import layout
from .palette import CONSTANT, FAINT, INK, LINE, STATES, Look, Scale
from .text import output_encoding, visible

FORMATS = ("svg", "png", "pdf", "dot")
_FONT = "Helvetica,Arial,sans-serif"
_SHAPES = {"leaf": "box", "constant": "box", "op": "box", "fold": "box3d"}
_FRAME_STYLE = {"style": "rounded", "color": LINE, "peripheries": "1", "labeljust": "l", "labelloc": "t"}
_GAP = '<td height="8"></td>'
_MOST_ARROWS_FOR_A_FINE_LAYOUT = 150
_MOST_RANKS = 15


class Box(NamedTuple):
    """What one box says and how it looks. Its `size`, the norm of its gradient, decides its colour."""

    shape: str  # a key of _SHAPES
    title: str
    lines: tuple[str, ...]  # what it computes
    value: tuple[str, ...]
    gradient: str | None = None  # None where there can be none
    size: float | None = None  # None if no gradient has arrived
    alarm: str | None = None  # "NaN" or "inf", among its values
    is_output: bool = False
    notes: tuple[str, ...] = ()
    strip: tuple[float | None, ...] = ()  # the gradient's size along what is inside it
    tag: str = ""
    frames: tuple[tuple[str, str], ...] = ()  # the name and the tag of each frame around it


class Arrow(NamedTuple):
    source: int  # places in the list of boxes
    target: int
    label: str = ""
    size: float | None = None
    is_constant: bool = False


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
        return self.source.encode() if format == "dot" else layout.draw(self.source, format, self.graph.engine)

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write the picture in the format that the path ends in: .svg, .png, .pdf or .dot."""
        path = Path(path)
        path.write_bytes(self.render(path.suffix[1:].lower()))
        return path

    def _repr_svg_(self) -> str:
        return self.render().decode()

    def __str__(self) -> str:
        encoding = output_encoding()
        return self.source.encode(encoding, "xmlcharrefreplace").decode(encoding)  # DOT reads "&#215;" and the like

    def __repr__(self) -> str:
        return "<Picture: call .save('graph.svg'), or print it for its DOT source>"


def _text(text: str, color: str = INK, size: float = 11, bold: bool = False) -> str:
    """Any text, as markup that shows it as typed."""
    # Graphviz reads backslash escapes such as \N even in markup.
    escaped = html.escape(visible(text)).replace("\\", "\\\\") or " "
    escaped = re.sub(r"(?<![\w;])\]", "&#93;", escaped)  # and its XML reader trips over a bracket by itself
    return f'<font color="{color}" point-size="{size}">{f"<b>{escaped}</b>" if bold else escaped}</font>'


def _table(rows: Sequence[str], spacing: int = 0) -> str:
    lines = "".join(f"<tr>{row}</tr>" for row in rows)
    return f'<table border="0" cellspacing="{spacing}" cellpadding="0">{lines}</table>'


def _pill(text: str, look: Look, size: float = 11) -> str:
    style = f'style="rounded" border="0" bgcolor="{look.fill}" cellspacing="0" cellpadding="2"'
    return f"<td><table {style}><tr><td>{_text(f' {text} ', look.text, size)}</td></tr></table></td>"


def _label(box: Box, look: Look, scale: Scale) -> str:
    ink = FAINT if box.gradient is None else INK
    width = round(7.3 * len(visible(box.title)))  # Graphviz leaves too little room for bold text
    cells = [f'<td width="{width}">{_text(box.title, ink, 13, bold=True)}</td>'] if box.title else []
    cells += [f"<td>{_text(line, FAINT, 10)}</td>" for line in box.lines]
    cells += [f"<td>{_text(line, ink)}</td>" for line in box.value]
    if box.alarm and box.shape != "fold":
        cells[-1] = _pill(box.value[-1], STATES[box.alarm])
    if box.gradient is not None:
        cells.append(_pill(box.gradient, look))
    if box.strip:
        swatches = "".join(f'<td height="9" bgcolor="{scale.look(size).fill}"></td>' for size in box.strip)
        frame = f'border="1" color="{LINE}" cellborder="0" cellspacing="0" cellpadding="1"'
        cells.append(f'<td cellpadding="2"><table {frame}><tr>{swatches}</tr></table></td>')
    cells += [f"<td>{_text(note, FAINT, 10)}</td>" for note in box.notes]
    if box.alarm and box.shape == "fold":
        cells.append(_pill(f"{box.alarm} inside", STATES[box.alarm], 10))
    if box.tag:
        cells.append(f'<td align="right">{_text(f"#{box.tag}", FAINT, 8)}</td>')
    return f"<{_table(cells, spacing=1)}>"


def _add_box(graph: Any, name: str, box: Box, scale: Scale) -> None:
    look = CONSTANT if box.gradient is None else scale.look(box.size)
    edge = STATES[box.alarm] if box.alarm else look
    style = f"filled,{edge.line.replace('dotted', 'solid')}"
    graph.node(
        name,
        _label(box, look, scale),
        shape=_SHAPES[box.shape],
        style=f"{style},rounded" if box.shape == "op" else style,
        margin="0.1,0.08" if box.shape == "fold" else "0.05,0.05",
        fillcolor=look.fill if box.gradient is None else look.tint,
        color=INK if box.is_output and not box.alarm else edge.stroke,
        penwidth="3" if box.alarm else "2" if box.is_output else "1",
    )


def _add_boxes(graph: Any, boxes: Sequence[Box], caption: str, scale: Scale) -> None:
    """Each frame around some boxes is a subgraph, which Graphviz outlines if its name starts with "cluster"."""
    # A graph has only one label, the legend, so the caption is that of an unseen frame around everything.
    heading = {"label": f"<{_text(caption, size=16)}>", "labelloc": "t", "peripheries": "0"}
    everything = graphviz.Digraph("cluster", graph_attr=heading) if caption else graph
    frames: dict[tuple[tuple[str, str], ...], Any] = {(): everything}
    for place, box in enumerate(boxes):
        for depth, (name, _) in enumerate(box.frames, 1):
            if box.frames[:depth] not in frames:
                style = {"label": f"<{_text(name, FAINT)}>", **_FRAME_STYLE}
                frames[box.frames[:depth]] = graphviz.Digraph(f"cluster{len(frames)}", graph_attr=style)
        _add_box(frames[box.frames], f"n{place}", box, scale)
    for path in sorted(frames, key=len, reverse=True):  # inner ones first, since adding a subgraph copies it
        if frames[path] is not graph:
            (frames[path[:-1]] if path else graph).subgraph(frames[path])


def _legend(scale: Scale, boxes: Sequence[Box], arrows: Sequence[Arrow]) -> str:
    cells = [f'<td cellpadding="3">{_text("gradient size", FAINT, 10)}</td>']
    for text, look in scale.legend():
        outline = f' border="1" color="{look.stroke}"' if text in STATES else ""
        cells.append(f'<td cellpadding="3" width="34" bgcolor="{look.fill}"{outline}>{_text(text, look.text, 9)}</td>')
    hints = []
    if any(arrow.label and not arrow.label.startswith(("left", "right")) for arrow in arrows):
        hints.append("on an arrow: the local derivative")
    if tag := next((box.tag for box in boxes if box.tag), None):
        hints.append(f'to look inside: open="#{tag}"')
    cells += [f'<td cellpadding="3">{_text(f"   {hint}", FAINT, 10)}</td>' for hint in hints]
    return f"<{_table([_GAP, ''.join(cells)], spacing=1)}>"


def _lengths(boxes: Sequence[Box], arrows: Sequence[Arrow]) -> list[int]:
    """How many ranks each arrow spans. Where one enters a frame beside some leaves, those get a rank of their own."""
    fed = {arrow.target for arrow in arrows}
    after_leaves = {arrow.target for arrow in arrows if arrow.source not in fed and boxes[arrow.target].frames}
    lengths = [
        2 if source in fed and target in after_leaves and boxes[source].frames != boxes[target].frames else 1
        for source, target, *_ in arrows
    ]
    ranks = [1] * len(boxes)
    for arrow, length in sorted(zip(arrows, lengths), key=lambda pair: pair[0].target):
        ranks[arrow.target] = max(ranks[arrow.target], ranks[arrow.source] + length)
    return lengths if max(ranks) <= _MOST_RANKS else [1] * len(arrows)


def diagram(boxes: Sequence[Box], arrows: Sequence[Arrow], caption: str = "", coloured: bool = True) -> Picture:
    """A picture of boxes and arrows, coloured by the size of their gradients."""
    graph = graphviz.Digraph(
        graph_attr={"rankdir": "LR", "bgcolor": "white", "nodesep": "0.2", "ranksep": "0.25", "pad": "0.1"},
        node_attr={"width": "0.5", "height": "0.4"},
        edge_attr={"arrowsize": "0.6"},
    )
    for attributes in (graph.graph_attr, graph.node_attr, graph.edge_attr):
        attributes["fontname"] = _FONT
    if len(arrows) > _MOST_ARROWS_FOR_A_FINE_LAYOUT:  # a tangle would otherwise take minutes
        graph.graph_attr.update(nslimit="1", nslimit1="1", mclimit="0.1", splines="line", outputorder="edgesfirst")
    sizes = [size for box in boxes if box.gradient is not None for size in (box.size, *box.strip)]
    scale = Scale([*sizes, *(float(box.alarm) for box in boxes if box.alarm)])

    if coloured:
        graph.graph_attr.update(label=_legend(scale, boxes, arrows), labelloc="b")
    _add_boxes(graph, boxes, caption, scale)
    for arrow, length in zip(arrows, _lengths(boxes, arrows)):
        look = CONSTANT if arrow.is_constant else scale.look(arrow.size) if coloured else Look("", "", LINE)
        label = f"<{_table([f'<td>{_text(arrow.label, FAINT, 10)}</td>'], spacing=2)}>" if arrow.label else None
        style = {"color": look.stroke, "penwidth": f"{look.width:g}", "style": look.line, "minlen": str(length)}
        graph.edge(f"n{arrow.source}", f"n{arrow.target}", label, **style)
    return Picture(graph)
