"""What each operation computes, and its derivative. Importing this package fills the registries."""

from . import (
    activations,
    arithmetic,
    creation,
    indexing,
    joining,
    logspace,
    products,
    reductions,
    shapes,
    transcendental,
)

__all__ = [
    "activations",
    "arithmetic",
    "creation",
    "indexing",
    "joining",
    "logspace",
    "products",
    "reductions",
    "shapes",
    "transcendental",
]
