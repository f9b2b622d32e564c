"""Functions that run before and after a module's `forward`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

Hook = Callable[..., Any]


class HookedForward:
    """Stands in for `forward` on a module that has hooks, so that other modules pay nothing for them."""

    def __init__(self, module: Any) -> None:
        self.module, self.forward = module, module.forward
        self.before: list[Hook] = []
        self.after: list[Hook] = []

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        for hook in tuple(self.before):
            if (replacement := hook(self.module, args)) is not None:
                args = replacement if isinstance(replacement, tuple) else (replacement,)
        output = self.forward(*args, **kwargs)
        for hook in tuple(self.after):
            if (replacement := hook(self.module, args, output)) is not None:
                output = replacement
        return output


class RemovableHandle(NamedTuple):
    """What registering a hook returns."""

    hooks: list[Hook]
    hook: Hook

    def remove(self) -> None:
        """Stop calling the hook."""
        if self.hook in self.hooks:
            self.hooks.remove(self.hook)
