"""Users' text, made fit to show."""

from __future__ import annotations

_LONGEST = 200


def visible(text: str) -> str:
    """The text as typed, on one line, with escapes for what cannot be printed."""
    if len(text) > _LONGEST:
        text = text[:_LONGEST] + "…"
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
