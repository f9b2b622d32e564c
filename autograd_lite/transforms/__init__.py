"""Functions that turn functions into their derivatives, or into batched forms."""

from . import cones  # noqa: F401  (ops/tips.py calls it)
