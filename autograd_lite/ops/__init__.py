"""What each operation computes, and its derivative. Importing this package fills the registries."""

# ruff: noqa: F401
from . import (
    activations,
    arithmetic,
    creation,
    cumulative,
    decompositions,
    einsum,
    indexing,
    joining,
    logspace,
    norms,
    products,
    queries,
    rearranging,
    reductions,
    shapes,
    signals,
    solving,
    sorting,
    special,
    statistics,
    tips,
    transcendental,
    windows,
    writing,
)
