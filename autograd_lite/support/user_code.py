"""Tells the user's code from this project's and from other libraries'."""

from __future__ import annotations

import os
import sys
from enum import Enum, auto
from functools import cache
from pathlib import Path
from types import CodeType, FrameType, ModuleType

import numpy as np


class Author(Enum):
    ENGINE = auto()  # autograd_lite itself
    LAYERS = auto()  # a package such as `nn`, which declares itself with `__autograd_lite_layers__ = True`
    PLATFORM = auto()  # Python's standard library, NumPy and SciPy
    INSTALLED = auto()  # any other library
    USER = auto()


def author_of(item: CodeType | ModuleType | type) -> Author:
    """Who wrote it. What has no file, such as a notebook's cell, is the user's."""
    return _author_of_file(_file_of(item))


def is_machinery(item: CodeType | ModuleType | type) -> bool:
    """Whether it is part of what a program runs on, whose insides are taken not to change."""
    return author_of(item) in (Author.ENGINE, Author.PLATFORM)


def is_generated_machinery(frame: FrameType) -> bool:
    """Whether it runs code that has no file, but was written for a named tuple or for a library's dataclass."""
    variables = frame.f_globals
    return frame.f_code.co_filename == "<string>" and (
        str(variables.get("__name__")).startswith("namedtuple_")
        or _author_of_file(variables.get("__file__") or "") in (Author.ENGINE, Author.LAYERS, Author.PLATFORM)
    )


def is_model_code(item: CodeType | ModuleType | type) -> bool:
    """Whether it is Python source that the user wrote, or that their layers come from."""
    return author_of(item) in (Author.USER, Author.LAYERS) and not _file_of(item).endswith((".so", ".pyd"))


def is_plain_class(kind: type) -> bool:
    """Whether a class and all its bases are model code, so that its instances are no more than their attributes."""
    return all(map(is_model_code, kind.__mro__[:-1]))


def _file_of(item: CodeType | ModuleType | type) -> str:
    if isinstance(item, CodeType):
        return item.co_filename
    name = item.__name__ if isinstance(item, ModuleType) else item.__module__
    module = item if isinstance(item, ModuleType) else sys.modules.get(name)
    return "<built-in>" if name in sys.builtin_module_names else getattr(module, "__file__", None) or ""


@cache
def _author_of_file(filename: str) -> Author:
    folders, numpy = Path(filename).parents, Path(np.__file__).parent
    if Path(__file__).parents[1] in folders:
        return Author.ENGINE
    if filename.startswith(("<built-in>", "<frozen ")) or numpy in folders or numpy.with_name("scipy") in folders:
        return Author.PLATFORM
    for folder in folders:
        package = getattr(sys.modules.get(folder.name), "__dict__", {})
        if package.get("__autograd_lite_layers__") and folder in map(Path, package.get("__path__", ())):
            return Author.LAYERS
    if any(folder.name in ("site-packages", "dist-packages") for folder in folders):
        return Author.INSTALLED
    return Author.PLATFORM if Path(os.__file__).parent in folders else Author.USER
