"""Callable objects whose calls can be told apart in the graph afterwards."""

from __future__ import annotations

from typing import Any

from ..graph import next_order
from ..value import Value


class Block:
    """A callable whose ops pictures and reports keep together, under its name. `nn.Module` is one.

    >>> class Square(ag.Block):
    ...     def forward(self, x):
    ...         return x * x
    >>> Square()(Value(3.0)).item()
    9.0
    """

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """What a call computes."""
        raise NotImplementedError(f"{type(self).__name__} has no forward method. Define one.")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        # Nodes are numbered as they are made, so one mark on the result marks them all, at no cost for each op.
        start = next_order()
        result = self.forward(*args, **kwargs)
        for part in result if type(result) is tuple or type(result) is list else (result,):
            if type(part) is not Value:
                continue
            node = part._node if part._alias is None else part._live()._node
            if node is not None and node.order > start:
                node.call = self, start, next_order(), node.call
        return result
