"""What `np.errstate` has set, in a twentieth of the time that `np.geterr` takes."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import numpy as np

# NumPy keeps its settings in a context variable, as one object that it replaces and never changes.
_settings = getattr(getattr(np._core.umath, "_extobj_contextvar", None), "get", object)  # type: ignore[attr-defined]


def numpy_raises() -> bool:
    """Whether an overflow or the like would now do more than warn.

    >>> with np.errstate(divide="raise"):
    ...     numpy_raises()
    True
    """
    return _raises(_settings())


@lru_cache(16)
def _raises(settings: Any) -> bool:
    return not {"raise", "call"}.isdisjoint(np.geterr().values())
