"""Functions that turn functions into their derivatives, or into batched forms."""
