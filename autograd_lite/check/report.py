"""What a gradient check found."""

from __future__ import annotations

import html
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from ..render.table import html_table, text_table

Verdict = Literal["pass", "fail", "inconclusive"]


class Row(NamedTuple):
    """The findings for one input."""

    name: str
    checked: int
    wrong: int
    undecided: int
    worst: str
    gradient: float
    differences: float


@dataclass(repr=False)
class Report:
    """Only a report whose `verdict` is "pass" is truthy, so `assert ag.gradcheck(...)` works."""

    verdict: Verdict
    rows: list[Row] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)

    def __bool__(self) -> bool:
        return self.verdict == "pass"

    def _table(self) -> list[list[str]]:
        heading = ["input", "checked", "wrong", "undecided", "worst at", "gradient", "differences"]
        body = [[f"{cell:.8g}" if isinstance(cell, float) else str(cell) for cell in row] for row in self.rows]
        return [heading, *body] if body else []

    def __repr__(self) -> str:
        return "\n".join(filter(None, [f"gradcheck: {self.verdict}", text_table(self._table()), *self.remarks]))

    def _repr_html_(self) -> str:
        remarks = "".join(f"<p>{html.escape(remark)}</p>" for remark in self.remarks)
        return f"<p><b>gradcheck: {self.verdict}</b></p>{html_table(self._table())}{remarks}"
