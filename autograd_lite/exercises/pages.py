"""Prose and code that show themselves in a terminal and in a notebook."""

from __future__ import annotations

import html
import textwrap

from ..render.text import printable


class Code(str):
    """Text that keeps its lines."""

    def __repr__(self) -> str:
        return str(self)


class Page:
    """Subclasses say what their paragraphs are. The first is the heading."""

    def _paragraphs(self) -> list[str]:
        raise NotImplementedError

    def __repr__(self) -> str:
        return printable(
            "\n".join(each if isinstance(each, Code) else textwrap.fill(each, 100) for each in self._paragraphs())
        )

    def _repr_html_(self) -> str:
        heading, *rest = self._paragraphs()
        forms = ['<pre style="white-space: pre-wrap">{}</pre>' if isinstance(x, Code) else "<p>{}</p>" for x in rest]
        body = "".join(form.format(html.escape(each)) for form, each in zip(forms, rest))
        return f"<p><b>{html.escape(heading)}</b></p>{body}"


def listing(source: str) -> Code:
    """The source with its lines numbered."""
    return Code("\n".join(f"{number:>3}  {line}" for number, line in enumerate(source.splitlines(), 1)))
