"""What a function's compiled code says about the names that it uses."""

from __future__ import annotations

import dis
from collections.abc import Iterable
from functools import cache
from inspect import CO_VARARGS
from types import CodeType


def nested_code(code: CodeType) -> list[CodeType]:
    """The code itself, and that of each function, lambda and comprehension written inside it."""
    return [code, *(each for inner in code.co_consts if isinstance(inner, CodeType) for each in nested_code(inner))]


def names_in(code: CodeType) -> list[str]:
    """The names of the globals and the attributes that it mentions."""
    return sorted({name for each in nested_code(code) for name in each.co_names})


def globals_in(code: CodeType) -> list[str]:
    """Those of the names that may be globals. `optimizer.step()` does not use a global called `step`."""
    if not _is_readable():
        return names_in(code)
    kinds = ("GLOBAL", "LOAD_NAME", "STORE_NAME", "DELETE_NAME")
    return sorted({name for each in nested_code(code) for name in _operands(each, *kinds)})


def line_mentioning(name: str, codes: Iterable[CodeType]) -> str | None:
    """The first line that writes to `name`, or else the first that mentions it, as "file:line"."""
    mentions = [
        (each.opname.startswith("STORE"), f"{code.co_filename}:{each.positions.lineno}")
        for code in codes
        for each in dis.get_instructions(code)
        if each.argval == name and each.positions and each.positions.lineno
    ]
    return max(mentions, key=lambda mention: mention[0])[1] if mentions else None


def names_rebound(code: CodeType) -> set[str]:
    """The global and nonlocal variables that it may assign to."""
    return _operands(code, "STORE_DEREF", "STORE_GLOBAL") if _is_readable() else {*code.co_names, *code.co_freevars}


def ignores_arguments(code: CodeType) -> bool:
    """Whether it has positional parameters, and is known to use none of them."""
    if not code.co_argcount or code.co_flags & CO_VARARGS or not _is_readable():
        return False
    return _operands(code, "FAST", "DEREF", "CELL").isdisjoint(code.co_varnames[: code.co_argcount])


def _operands(code: CodeType, *kinds: str) -> set[str]:
    """The variables in the instructions whose names contain one of `kinds`. An instruction may have two."""
    found = [each.argval for each in dis.get_instructions(code) if any(kind in each.opname for kind in kinds)]
    return {name for each in found for name in (each if isinstance(each, tuple) else [each])}


@cache
def _is_readable() -> bool:
    """Whether this version of Python names its instructions as expected."""
    code = nested_code(compile("def f(a):\n def g(x, y):\n  nonlocal a; global z; a = z = x", "", "exec"))[-1]
    return _operands(code, "STORE_DEREF", "STORE_GLOBAL") == {"a", "z"} and _operands(code, "FAST") == {"x"}
