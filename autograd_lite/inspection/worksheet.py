"""A graph to backpropagate through by hand, and its key."""

from __future__ import annotations

from ..engine.value import Value
from ..render.diagram import Picture, diagram
from .boxes import Boxes, number_text
from .draw import arrows, caption, choose_view
from .gradients import cotangents_of, inspecting, numbers
from .listing import Listing
from .symbols import Writer

MOST_NODES = 300
_BLANK = "_________"


class Worksheet(Picture):
    """The picture with its gradients blank. `key` is the same with them filled in, and `answers` has them by name."""

    def __init__(self, blank: Picture, key: Picture, answers: dict[str, float]) -> None:
        super().__init__(blank.graph)
        self.key, self.answers = key, answers

    def __repr__(self) -> str:
        return "<Worksheet: call .save('sheet.pdf') and .key.save('key.pdf')>"


@inspecting()
def worksheet(output: Value) -> Worksheet:
    """A picture of a scalar graph with its values given, and its gradients and local derivatives left blank.

    >>> x, w = Value(2.0, "x"), Value(-3.0, "w")
    >>> y = x * w + x
    >>> ag.exercises.worksheet(y).answers
    {'x': -2.0, 'w': 2.0, 'u1': 1.0, 'y': 1.0}
    """
    listing = Listing("A worksheet", [output], MOST_NODES)
    listing.require_history()
    if shape := next(filter(None, map(listing.shape, range(len(listing)))), None):
        raise ValueError(f"A worksheet needs a graph of scalars, but this one holds an array of shape {shape}.")
    expression, writer = caption(listing), Writer(listing, invents=True)
    for entry in [*listing.outputs, *range(len(listing))]:
        listing.names[entry] = listing.names[entry] or writer.name(entry).text
    if expression and " = " not in expression:
        expression = f"{listing.names[listing.outputs[0]]} = {expression}"

    view = choose_view(listing, open="all")
    boxes = Boxes(view.tree, cotangents_of(listing).get)
    entries = [part for part in view.parts if isinstance(part, int)]
    answers = {entry: numbers(boxes.gradients[entry] or 0.0) for entry in entries if listing.nodes[entry] is not None}
    edges, top = arrows(view, boxes), listing.names[listing.outputs[0]]

    def picture(is_key: bool) -> Picture:
        shown = [boxes.of(entry)._replace(size=None, alarm=None) for entry in entries]
        for place, entry in enumerate(entries):
            if entry in answers:
                answer = number_text(answers[entry]) if is_key else _BLANK
                shown[place] = shown[place]._replace(gradient=f"∂{top}/∂{listing.names[entry]} = {answer}")
        labelled = [edge if is_key or not edge.label else edge._replace(label=_BLANK[:5]) for edge in edges]
        return diagram(shown, labelled, expression, coloured=False)

    named = {str(listing.names[entry]): answers[entry] for entry in sorted(answers)}
    return Worksheet(picture(is_key=False), picture(is_key=True), named)
