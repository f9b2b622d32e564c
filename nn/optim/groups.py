"""Parameter groups: an optimizer's options and its state. What changes lives in Values, which `ag.jit` follows."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

import autograd_lite as ag

from ..arguments import check_range
from ..state import view_of

Options = dict[str, Any]
ParameterState = dict[str, Any]  # "step", and arrays of the parameter's shape

# On fewer elements than this, a NumPy call costs more than its arithmetic.
_LARGEST_BUNDLED = 1 << 13
_NOT_NEGATIVE = ("lr", "weight_decay", "momentum", "eps", "lr_decay", "initial_accumulator_value")


def joined(arrays: Sequence[Any]) -> Any:
    return np.ravel(arrays[0]) if len(arrays) == 1 else np.concatenate(arrays, None)


def check_option(name: str, option: Any) -> None:
    if not issubclass(type(option), (int, float, np.generic, np.ndarray, tuple, list, str, type(None))):
        return  # a schedule is being recorded, and a check would be one more branch in each compiled call
    if name in _NOT_NEGATIVE:
        check_range(name, option)
    elif name == "alpha":
        check_range(name, option, 0, 1)
    elif name == "betas" and not (
        np.iterable(option) and len(tuple(option)) == 2 and all(0 <= beta < 1 for beta in option)
    ):
        raise ValueError(f"betas must be two numbers, each at least 0 and less than 1, but is {option}.")


class Bundle:
    """Small parameters laid end to end, so that one NumPy call updates them all. They have taken equally many steps."""

    def __init__(self, parameters: Sequence[ag.Value], names: Sequence[str], states: Sequence[ParameterState]) -> None:
        edges = pairwise(accumulate((parameter.size for parameter in parameters), initial=0))
        self.parameters, self.names = tuple(parameters), tuple(names)
        self.layout = tuple((parameter, slice(*ends), parameter.shape) for parameter, ends in zip(parameters, edges))
        self.step = ag.array(0.0)
        self.is_large = parameters[0].size > _LARGEST_BUNDLED  # then it is alone, and its state has rows as it has
        shape = parameters[0].shape if self.is_large else self.layout[-1][1].stop
        self.state = tuple(ag.zeros(shape, parameters[0].dtype) for _ in names)
        self.fill(states)

    def fill(self, states: Sequence[ParameterState]) -> None:
        self.step.data = states[0].get("step", 0)
        for name, vector in zip(self.names, self.state):
            pieces = [
                state[name] if name in state else np.zeros(p.shape, p.dtype)
                for p, state in zip(self.parameters, states)
            ]
            vector.data = joined(pieces).reshape(vector.shape)

    def states(self, copy: bool = True) -> dict[ag.Value, ParameterState]:
        """Each parameter's part of the state."""
        vectors = [view_of(vector).copy() if copy else view_of(vector) for vector in self.state]
        return {
            parameter: {"step": self.step.data}
            | {name: vector.ravel()[place].reshape(shape) for name, vector in zip(self.names, vectors)}
            for parameter, place, shape in self.layout
        }


class ParamGroup(MutableMapping[str, Any]):
    """Parameters under "params", and their options under the other keys, which may be changed at any time.

    The rate is a Value from the start. Any other number is a constant to compiled code until it first changes.
    """

    def __init__(
        self, parameters: Sequence[ag.Value], options: Options, state_names: Callable[[Options], Sequence[str]]
    ) -> None:
        self.parameters, self._state_names = tuple(parameters), state_names
        # Tuples are replaced and never changed, so a compiled call checks each with one comparison.
        self._fixed: tuple[tuple[str, Any], ...] = ()
        self._varying: tuple[tuple[str, Any], ...] = ()
        self.bundles: tuple[Bundle, ...] = ()
        for name, option in options.items():
            check_option(name, option)
            self._define(name, option, varies=name == "lr")
        self.load({})

    def options(self) -> Options:
        """All but the parameters, as a new dict."""
        options = dict(self._fixed)
        for name, held in self._varying:
            options[name] = tuple([each.data for each in held]) if type(held) is tuple else held.data
        return options

    def _define(self, name: str, option: Any, varies: bool) -> None:
        numbers = list(option) if isinstance(option, (tuple, list)) else [option]
        is_real = all(isinstance(each, (int, float, np.number)) and not isinstance(each, bool) for each in numbers)
        if is_real:  # NumPy's own scalars would turn float32 arithmetic into float64
            held = [ag.array(each, np.float64) if varies else np.asarray(each).item() for each in numbers]
            option = tuple(held) if isinstance(option, (tuple, list)) else held[0]
        self._remove(name)
        if is_real and varies:
            self._varying += ((name, option),)
        else:
            self._fixed += ((name, option),)

    def _remove(self, name: str) -> None:
        self._fixed = tuple(pair for pair in self._fixed if pair[0] != name)
        self._varying = tuple(pair for pair in self._varying if pair[0] != name)

    def __getitem__(self, name: str) -> Any:
        return self.parameters if name == "params" else self.options()[name]

    def __setitem__(self, name: str, option: Any) -> None:
        if name == "params":
            raise TypeError("A group's parameters cannot be changed. Use optimizer.add_param_group.")
        option = option.data if isinstance(option, ag.Value) else tuple(option) if type(option) is list else option
        check_option(name, option)
        if type(option) is np.ndarray and not option.ndim:
            option = option.item()
        held = dict(self._varying).get(name)
        if type(held) is tuple:  # such as betas
            for value, number in zip(held, option, strict=True):
                value.data = number
        elif held is not None:
            held.data = option
        elif name not in self or np.any(self[name] != option):
            self._define(name, option, varies=name in self)
        if name != "lr" and any(set(self.state_names()) - set(bundle.names) for bundle in self.bundles):
            self.load(self.states())  # momentum that was just turned on needs a buffer, for instance

    def __delitem__(self, name: str) -> None:
        if name not in self.options():
            raise KeyError(name)
        self._remove(name)

    def __iter__(self) -> Iterator[str]:
        return iter(["params", *self.options()])

    def __len__(self) -> int:
        return 1 + len(self._fixed) + len(self._varying)

    def __eq__(self, other: object) -> bool:
        return self is other

    def __repr__(self) -> str:
        return f"{{'params': <{len(self.parameters)} parameters>, {repr(dict(sorted(self.options().items())))[1:]}"

    def state_names(self) -> Sequence[str]:
        return self._state_names(self.options())

    def states(self, copy: bool = True) -> dict[ag.Value, ParameterState]:
        return {parameter: state for bundle in self.bundles for parameter, state in bundle.states(copy).items()}

    def load(self, states: Mapping[ag.Value, ParameterState]) -> None:
        """Take over these states; a parameter with none starts afresh. Bundles that still fit are kept."""
        steps = {each: states.get(each, {}).get("step", 0) for each in self.parameters}
        take_turns = len(set(steps.values()) - {0}) > 1  # then bundles would soon be split again
        alike: dict[Any, list[ag.Value]] = {}
        for each, step in steps.items():
            alone = take_turns or each.size > _LARGEST_BUNDLED
            alike.setdefault(id(each) if alone else (each.dtype, each.requires_grad, step), []).append(each)
        names = tuple(self.state_names())
        existing = {(*map(id, bundle.parameters), bundle.names): bundle for bundle in self.bundles}
        bundles = []
        for parameters in alike.values():
            own_states = [states.get(each, {}) for each in parameters]
            if (bundle := existing.get((*map(id, parameters), names))) is not None:
                bundle.fill(own_states)
            bundles.append(bundle or Bundle(parameters, names, own_states))
        if tuple(bundles) != self.bundles:
            self.bundles = tuple(bundles)

    def split(self, bundle: Bundle, stepping: list[ag.Value]) -> list[Bundle]:
        """Parameters that miss a step keep their state, so they go their own way. Returns the bundles that step."""
        states, chosen = bundle.states(), set(stepping)
        if type(bundle.step.data) is float:
            parts = [stepping, [each for each in bundle.parameters if each not in chosen]]
        else:  # a step that is being recorded may change its surroundings once, but not call after call
            parts = [[each] for each in bundle.parameters]
        bundles = [Bundle(part, bundle.names, [states[each] for each in part]) for part in parts]
        self.bundles = (*(each for each in self.bundles if each is not bundle), *bundles)
        return [each for each in bundles if each.parameters[0] in chosen]
