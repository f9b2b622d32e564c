"""What a compiled function may use of Python, NumPy and SciPy. Whatever is not listed here makes it run plain.

The code of these libraries is not read, as the user's is. So all that is listed must give the same result for the
same arguments, or else, like `print`, only report to a person.
"""

from __future__ import annotations

import inspect
import re
import sys
import threading
from contextlib import suppress
from datetime import timedelta
from operator import itemgetter
from types import EllipsisType, FunctionType, GenericAlias, NotImplementedType, UnionType
from typing import Any

import numpy as np

from ...support.user_code import Author, author_of, is_machinery

_REPEATABLE = re.compile(
    r"""(abc|bisect|builtins|cmath|collections|contextlib|copy|dataclasses|enum|fractions|functools|heapq|itertools
        |math|numbers|operator|re|reprlib|statistics|string|textwrap|types|typing|numpy
        |scipy\.(_lib|constants|fft|integrate|interpolate|linalg|ndimage|optimize|signal|sparse|spatial|special)
        |scipy\.stats\.\w*(distn\w*|distns|multivariate)
        |pathlib\.(\w+\.)?Pure\w+
    )\..*
    |argparse\.Namespace(\..*)? |datetime\.timedelta |sys\.(float|version)_info
    |logging\.(Logger\.)?(debug|info|warning|error|critical|exception|log) |warnings\.warn""",
    re.VERBOSE,
)
_EXCEPTIONS = re.compile(
    r"""builtins\.(breakpoint|compile|eval|exec|globals|input|locals|__import__
        |getattr|hasattr|setattr|delattr|id|type) # these are followed only where they are called by name
    |contextlib\.(chdir|redirect_\w+) |statistics\.NormalDist\.samples
    |numpy\.random\.(?!(\w+\.)?Generator\b).*
    |numpy\.(\w+\.)*(load\w*|save\w*|\w*fromtxt|fromfile|fromregex|\w*memmap|DataSource|[gs]eterr\w*|\w*printoptions)
    |scipy\..*\.(load|save)_npz""",
    re.VERBOSE,
)
# Their objects may be held. Each of their methods is judged on its own.
_PASSIVE = re.compile(r"logging\.\w*(Logger|Filterer)|pathlib\.(\w+\.)?\w*Path\w*|argparse\._AttributeHolder")
_READS_ANY_ATTRIBUTE = re.compile(
    r"builtins\.(vars|dir)|copy\..*|dataclasses\.(asdict|astuple|replace)|operator\.(attrgetter|methodcaller)"
)
_READS_A_WHOLE_NAMESPACE = re.compile(r"builtins\.(ascii|format|repr|str)|.*\.(Simple)?Namespace")
BOOKKEEPING = {"dispatch_cache", "cache_token", "repr_running"}
"""Closure variables of `functools.singledispatch` and of a dataclass's `__repr__`, on which no result depends."""
_CONSTANT = (EllipsisType, NotImplementedType, GenericAlias, UnionType, re.Pattern, timedelta, itemgetter, np.ufunc)
_LOCKS = (type(threading.Lock()), type(threading.RLock()))


def full_name(item: Any) -> str:
    """Where a function or a class is defined, as in "numpy.linalg._linalg.solve"."""
    if isinstance(item, FunctionType):  # a decorator may have given it the name of what it wraps
        name = f"{item.__globals__.get('__name__')}.{item.__code__.co_qualname}"
    else:
        name = f"{getattr(item, '__module__', None)}.{getattr(item, '__qualname__', None)}"
    return name.lstrip("_")  # `operator` is written in C as `_operator`


def is_repeatable(item: Any) -> bool:
    """Whether a function or a class of one of these libraries is known to depend on its arguments alone.

    >>> is_repeatable(np.linalg.solve), is_repeatable(np.load), is_repeatable(open)
    (True, False, False)
    """
    name = full_name(item)
    if name.startswith("scipy.") and not isinstance(item, type) and _takes_a_generator(item):
        return False
    return bool(_REPEATABLE.fullmatch(name) and not _EXCEPTIONS.fullmatch(name)) or is_passive(item)


def _takes_a_generator(function: Any) -> bool:
    with suppress(TypeError, ValueError):
        return not {"rng", "seed", "random_state"}.isdisjoint(inspect.signature(function).parameters)
    return False


def is_passive(kind: Any) -> bool:
    return bool(_PASSIVE.fullmatch(full_name(kind)))


def is_wrapper(function: FunctionType) -> bool:
    """Whether a library has made it around something that is not the library's."""
    inner = inspect.unwrap(function)
    is_foreign = not (isinstance(inner, FunctionType) and is_machinery(inner.__code__))
    return is_foreign or full_name(function).startswith("functools.")


def reads_any_attribute(function: Any) -> bool:
    return bool(_READS_ANY_ATTRIBUTE.fullmatch(full_name(function)))


def reads_a_whole_namespace(function: Any) -> bool:
    """Whether it makes text of a SimpleNamespace, or makes one that another could be compared with."""
    return bool(_READS_A_WHOLE_NAMESPACE.fullmatch(full_name(function)))


def uses_own_attributes(kind: type) -> bool:
    """Whether a class has methods of a library's, which may use attributes that no line that is read names."""
    return any(
        author_of(base) is Author.PLATFORM
        and not is_passive(base)
        and not full_name(base).startswith(("builtins.", "abc.", "typing.", "types.", "argparse.", "collections.abc."))
        for base in kind.__mro__
    )


def is_lock(item: Any) -> bool:
    return isinstance(item, _LOCKS)


def has_nothing_to_read(item: Any) -> bool:
    return isinstance(item, (*_CONSTANT, *_LOCKS)) or item is sys.stdout or item is sys.stderr
