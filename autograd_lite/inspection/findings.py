"""What the reports have in common."""

from __future__ import annotations

import html
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Finding:
    """One alarm: what `kind` it is, what was seen, and what to do."""

    kind: str
    message: str
    remedy: str

    def __str__(self) -> str:
        return f"{self.message}\n{self.remedy}"


def findings_text(findings: Sequence[Finding]) -> str:
    paragraphs = []
    for finding in findings:
        lines = [f"{finding.kind}: {finding.message}", finding.remedy]
        wrapped = (
            textwrap.fill(
                line, 110, initial_indent=indent, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False
            )
            for line, indent in zip(lines, ("", "  "))
        )
        paragraphs.append("\n".join(wrapped))
    return "\n\n".join(paragraphs)


def findings_html(findings: Sequence[Finding]) -> str:
    return "".join(
        f'<p class="tex2jax_ignore mathjax_ignore" style="border-left: 4px solid #d55e00; padding-left: 0.7em">'
        f"<b>{each.kind}</b>: {html.escape(each.message)}<br>{html.escape(each.remedy)}</p>"
        for each in findings
    )
