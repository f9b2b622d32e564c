"""Modules that hold other modules, or parameters, in a list or a dict."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self

import autograd_lite as ag

from ..module import Module, uncompiled
from ..parameter import Parameter


class _Container(Module):
    """Its entries are named in paths as if they were attributes."""

    _entries: Any

    def _attributes(self) -> Iterable[tuple[str, Any]]:
        others = ((name, item) for name, item in vars(self).items() if name != "_entries")
        entries = self._entries.items() if isinstance(self._entries, dict) else enumerate(self._entries)
        return [*((str(key), entry) for key, entry in entries), *others]

    def _checked(self, entry: Any) -> Any:
        if isinstance(entry, type) or not callable(entry):
            advice = f"Write {entry.__name__}()." if isinstance(entry, type) else "To pass a list, write *layers."
            raise TypeError(f"{type(self).__name__} holds modules and functions, not {entry!r}. {advice}")
        return entry

    def __len__(self) -> int:
        return len(self._entries)

    def __iter__(self) -> Iterator[Any]:
        yield from self._entries

    def __contains__(self, item: Any) -> bool:
        return item in self._entries

    def __setitem__(self, key: Any, entry: Any) -> None:
        self._entries[key] = self._checked(entry)

    def __delitem__(self, key: Any) -> None:
        del self._entries[key]

    def pop(self, key: Any = -1) -> Any:
        """Remove an entry and return it."""
        return self._entries.pop(key)


class _List(_Container):
    def __init__(self, entries: Iterable[Any] | None = None) -> None:
        self._entries = []
        self.extend(() if entries is None else entries)

    def __getitem__(self, index: Any) -> Any:
        return type(self)(self._entries[index]) if isinstance(index, slice) else self._entries[index]

    def __iadd__(self, entries: Iterable[Any]) -> Self:
        return self.extend(entries)

    def insert(self, index: int, entry: Any) -> None:
        """Put an entry in before `index`."""
        self._entries.insert(index, self._checked(entry))

    def append(self, entry: Any) -> Self:
        """Add an entry at the end."""
        return self.extend([entry])

    def extend(self, entries: Iterable[Any]) -> Self:
        """Add entries at the end."""
        self._entries += [self._checked(entry) for entry in entries]
        return self


class _Dict(_Container):
    def __init__(self, entries: Any = None) -> None:
        self._entries = {}
        self.update(() if entries is None else entries)

    def __getitem__(self, key: str) -> Any:
        return self._entries[key]

    def __getattr__(self, name: str) -> Any:
        return _entry_named(self, name)

    def update(self, entries: Any) -> None:
        """Add the entries of a dict, or pairs of a name and an entry."""
        for key, entry in dict(entries).items():
            self[key] = entry

    def keys(self) -> Any:
        """The names."""
        return self._entries.keys()

    def values(self) -> Any:
        """The entries."""
        return self._entries.values()

    def items(self) -> Any:
        """Pairs of a name and its entry."""
        return self._entries.items()


def _entry_named(container: _Container, name: str) -> Any:
    if name == "_entries" or name not in container._entries:  # a copy that is being made has no entries yet
        raise AttributeError(f"{type(container).__name__!r} object has no attribute {name!r}")
    return container._entries[name]


class ModuleList(_List):
    """A list of modules. A plain list works as well, and gives the same keys.

    >>> list(nn.ModuleList([nn.Linear(1, 1, bias=False)]).state_dict())
    ['0.weight']
    """

    def __init__(self, modules: Iterable[Any] | None = None) -> None:
        super().__init__(modules)


class ModuleDict(_Dict):
    """A dict of modules. A plain dict works as well, and gives the same keys.

    >>> list(nn.ModuleDict({"head": nn.Linear(1, 1, bias=False)}).state_dict())
    ['head.weight']
    """

    def __init__(self, modules: Any = None) -> None:
        super().__init__(modules)


def _as_parameter(container: _Container, entry: Any) -> ag.Value:
    return entry if isinstance(entry, Parameter) else Parameter(entry)


class ParameterList(_List):
    """A list of parameters. Arrays become Parameters.

    >>> nn.ParameterList([np.ones(2)]).named_parameters()
    [('0', Parameter(data=[1., 1.]))]
    """

    _checked = _as_parameter


class ParameterDict(_Dict):
    """A dict of parameters. Arrays become Parameters.

    >>> nn.ParameterDict({"gain": np.ones(2)}).named_parameters()
    [('gain', Parameter(data=[1., 1.]))]
    """

    _checked = _as_parameter


class Sequential(_Container):
    """Calls each module, or function, on the output of the one before. One dict of them gives them names.

    >>> model = nn.Sequential(nn.Linear(3, 4), nn.ReLU(), nn.Linear(4, 1, bias=False))
    >>> model(np.ones((5, 3))).shape, list(model.state_dict())
    ((5, 1), ['0.weight', '0.bias', '2.weight'])
    >>> model[:2]
    Sequential(
      (0): Linear(3, 4)
      (1): ReLU()
    )
    """

    def __init__(self, *args: Any) -> None:
        named = args[0].items() if len(args) == 1 and isinstance(args[0], Mapping) else enumerate(args)
        self._entries = {str(name): self._checked(module) for name, module in named}

    def forward(self, input: Any) -> Any:
        for module in self._entries.values():
            input = module(input)
        return input

    def __iter__(self) -> Iterator[Any]:
        yield from self._entries.values()

    def __contains__(self, module: Any) -> bool:
        return module in self._entries.values()

    def __getattr__(self, name: str) -> Any:
        return _entry_named(self, name)

    def __setattr__(self, name: str, item: Any) -> None:
        if isinstance(uncompiled(item), Module) and "_entries" in vars(self):
            self._entries[name] = item
        else:
            super().__setattr__(name, item)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return Sequential(dict(list(self._entries.items())[index]))
        return list(self)[index]

    def __setitem__(self, index: int, module: Any) -> None:
        super().__setitem__(list(self._entries)[index], module)

    def __delitem__(self, index: Any) -> None:
        named = list(self._entries.items())
        del named[index]
        self._renumber(named)

    def __add__(self, other: Sequential) -> Sequential:
        return Sequential(*self, *other)

    def _renumber(self, named: list[tuple[str, Any]]) -> None:
        self._entries = {str(place) if name.isdigit() else name: each for place, (name, each) in enumerate(named)}

    def pop(self, key: Any = -1) -> Any:
        """Remove a module and return it."""
        module = self[key]
        del self[key]
        return module

    def insert(self, index: int, module: Any) -> Self:
        """Put a module in before `index`."""
        named = list(self._entries.items())
        named.insert(index, ("0", self._checked(module)))
        self._renumber(named)
        return self

    def append(self, module: Any) -> Self:
        """Add a module at the end."""
        return self.insert(len(self), module)

    def extend(self, modules: Iterable[Any]) -> Self:
        """Add modules at the end."""
        for module in list(modules):
            self.append(module)
        return self
