"""Recurrent layers. The inputs of all time steps are projected in one product, before the loop."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

import autograd_lite as ag

from ..arguments import as_floats, check_choice, check_counts, check_range
from ..module import Module
from .basic import linear, uniform_parameter
from .dropouts import dropout

State = tuple[Any, ...]  # (h,), or for an LSTM (h, c)
# Takes x @ weight_ih.T and h @ weight_hh.T, with their biases, and the state. Gives the next state.
Update = Callable[[Any, Any, State], State]


def _gates(x: Any, count: int) -> list[Any]:
    width = x.shape[-1] // count
    return [x[..., start : start + width] for start in range(0, count * width, width)]


def _tanh_update(from_input: Any, from_hidden: Any, state: State) -> State:
    return (np.tanh(from_input + from_hidden),)


def _relu_update(from_input: Any, from_hidden: Any, state: State) -> State:
    return (ag.relu(from_input + from_hidden),)


def _gru_update(from_input: Any, from_hidden: Any, state: State) -> State:
    edge = 2 * state[0].shape[-1]
    reset, update = _gates(ag.sigmoid(from_input[..., :edge] + from_hidden[..., :edge]), 2)
    new = np.tanh(from_input[..., edge:] + reset * from_hidden[..., edge:])
    return (new + update * (state[0] - new),)


def _lstm_update(from_input: Any, from_hidden: Any, state: State) -> State:
    input_gate, forget_gate, candidate, output_gate = _gates(from_input + from_hidden, 4)
    cell = ag.sigmoid(forget_gate) * state[1] + ag.sigmoid(input_gate) * np.tanh(candidate)
    return ag.sigmoid(output_gate) * np.tanh(cell), cell


_UPDATES: dict[str, Update] = {"tanh": _tanh_update, "relu": _relu_update, "gru": _gru_update, "lstm": _lstm_update}


class _Recurrent(Module):
    """What cells and layers share: their weights, and the shape of their state."""

    gates: int
    nonlinearity: str
    input_size: int
    hidden_size: int
    bias: bool
    proj_size = 0

    def _add_weights(self, suffix: str, inputs: int, dtype: Any, rng: np.random.Generator) -> None:
        rows = self.gates * self.hidden_size
        shapes: dict[str, Any] = {"weight_ih": (rows, inputs), "weight_hh": (rows, self.proj_size or self.hidden_size)}
        if self.bias:
            shapes |= {"bias_ih": rows, "bias_hh": rows}
        if self.proj_size:
            shapes["weight_hr"] = self.proj_size, self.hidden_size
        for name, shape in shapes.items():
            setattr(self, name + suffix, uniform_parameter(shape, self.hidden_size, dtype, rng))

    def _weights(self, suffix: str) -> list[Any]:
        names = "weight_ih", "weight_hh", "bias_ih", "bias_hh", "weight_hr"
        return [getattr(self, name + suffix, None) for name in names]

    def _first_state(self, hx: Any, leading: tuple[int, ...], like: Any) -> State:
        has_cell = self.nonlinearity == "lstm"
        widths = (self.proj_size or self.hidden_size, self.hidden_size) if has_cell else (self.hidden_size,)
        shapes = [(*leading, width) for width in widths]
        if hx is None:
            return tuple(np.zeros(shape, like.dtype) for shape in shapes)
        is_pair = has_cell and isinstance(hx, (tuple, list))
        state = tuple(as_floats(part, like) for part in (hx if is_pair else [hx]))
        if [part.shape for part in state] != shapes:
            wanted = f"a pair (h, c) of shapes {shapes[0]} and {shapes[1]}" if has_cell else f"of shape {shapes[0]}"
            given = " and ".join(str(part.shape) for part in state)
            raise ValueError(f"For this input, the state of {type(self).__name__} must be {wanted}, not {given}.")
        return state

    def _checked(self, input: Any, like: Any, ndim: int, layout: str) -> Any:
        x = as_floats(input, like)
        if x.ndim not in (ndim - 1, ndim) or x.shape[-1] != self.input_size:
            raise ValueError(
                f"{type(self).__name__} needs ({layout}, {self.input_size}), or one example, but got shape {x.shape}."
            )
        return x


class _Cell(_Recurrent):
    def __init__(
        self, input_size: int, hidden_size: int, bias: bool = True, *, dtype: Any = np.float64, rng: Any = None
    ) -> None:
        check_counts(input_size=input_size, hidden_size=hidden_size)
        self.input_size, self.hidden_size, self.bias = input_size, hidden_size, bias
        self._add_weights("", input_size, dtype, np.random.default_rng(rng))

    def forward(self, input: Any, hx: Any = None) -> Any:
        weight_ih, weight_hh, bias_ih, bias_hh, _ = self._weights("")
        x = self._checked(input, weight_ih, 2, "batch")
        state = self._first_state(hx, x.shape[:-1], weight_ih)
        state = _UPDATES[self.nonlinearity](linear(x, weight_ih, bias_ih), linear(state[0], weight_hh, bias_hh), state)
        return state if len(state) > 1 else state[0]


class RNNCell(_Cell):
    """One step of `RNN`.

    >>> nn.RNNCell(3, 4)(np.ones((5, 3))).shape
    (5, 4)
    """

    gates = 1

    def __init__(
        self, input_size: int, hidden_size: int, bias: bool = True, nonlinearity: str = "tanh", **options: Any
    ) -> None:
        super().__init__(input_size, hidden_size, bias, **options)
        check_choice("nonlinearity", nonlinearity, "tanh", "relu")
        self.nonlinearity = nonlinearity


class GRUCell(_Cell):
    """One step of `GRU`.

    >>> nn.GRUCell(3, 4)(np.ones((5, 3)), np.zeros((5, 4))).shape
    (5, 4)
    """

    gates, nonlinearity = 3, "gru"


class LSTMCell(_Cell):
    """One step of `LSTM`.

    >>> h, c = nn.LSTMCell(3, 4)(np.ones((5, 3)))
    >>> h.shape, c.shape
    ((5, 4), (5, 4))
    """

    gates, nonlinearity = 4, "lstm"


class _Layers(_Recurrent):
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        *,
        dtype: Any = np.float64,
        rng: Any = None,
    ) -> None:
        check_counts(input_size=input_size, hidden_size=hidden_size, num_layers=num_layers)
        check_range("dropout", dropout, 0, 1)
        if proj_size and not (isinstance(self, LSTM) and 0 < proj_size < hidden_size):
            raise ValueError(f"Only an LSTM takes proj_size, which must be below hidden_size, but it is {proj_size}.")
        self.input_size, self.hidden_size, self.num_layers, self.bias = input_size, hidden_size, num_layers, bias
        self.batch_first, self.dropout, self.bidirectional = batch_first, dropout, bidirectional
        self.proj_size = proj_size
        rng, outputs = np.random.default_rng(rng), len(self._directions()) * (proj_size or hidden_size)
        for layer in range(num_layers):
            for direction in self._directions():
                self._add_weights(f"_l{layer}{direction}", outputs if layer else input_size, dtype, rng)
        self.stream = ag.RandomStream(rng)

    def _directions(self) -> tuple[str, ...]:
        return ("", "_reverse") if self.bidirectional else ("",)

    def forward(self, input: Any, hx: Any = None, *, lengths: Any = None) -> tuple[Any, Any]:
        """The last layer's output at each step, and each layer's last state.

        With `lengths`, each sequence ends there: later outputs are 0, and the state stays as it was.
        """
        like = self._weights("_l0")[0]
        x = self._checked(input, like, 3, "batch, time" if self.batch_first else "time, batch")
        swapped = self.batch_first and x.ndim == 3
        x = x.swapaxes(0, 1) if swapped else x
        if not len(x):
            raise ValueError(f"{type(self).__name__} needs at least one time step, but got shape {np.shape(input)}.")
        first = self._first_state(hx, (self.num_layers * len(self._directions()), *x.shape[1:-1]), like)
        running = None if lengths is None else _running(lengths, x.shape[:-1])
        x = x if running is None else np.where(running, x, 0.0)

        last: list[State] = []
        for layer in range(self.num_layers):
            x = dropout(x, self.dropout, self.training, rng=self.stream) if layer else x
            outputs = []
            for direction in self._directions():
                state, weights = tuple(part[len(last)] for part in first), self._weights(f"_l{layer}{direction}")
                output, state = _recurrence(x, state, running, self.nonlinearity, bool(direction), *weights)
                outputs.append(output)
                last.append(state)
            x = np.concatenate(outputs, -1) if self.bidirectional else outputs[0]
        state = tuple(np.stack(parts) for parts in zip(*last))
        return x.swapaxes(0, 1) if swapped else x, state if len(state) > 1 else state[0]


@ag.heavy(lambda x, state, *_: len(x) * (2000 + 30 * state[0].size), shaped_by=5)
def _recurrence(x: Any, state: State, running: Any, kind: str, backwards: bool, *weights: Any) -> tuple[Any, State]:
    weight_ih, weight_hh, bias_ih, bias_hh, weight_hr = weights
    if kind != "gru" and bias_ih is not None:  # only in a GRU does a gate come between the two biases
        bias_ih, bias_hh = bias_ih + bias_hh, None
    from_inputs, update = linear(x, weight_ih, bias_ih), _UPDATES[kind]
    recurrence = weight_hh.T.copy()  # BLAS is quicker on a small matrix that is not transposed

    def step(state: State, now: tuple[Any, Any]) -> tuple[State, Any]:
        from_input, goes_on = now
        from_hidden = state[0] @ recurrence
        new = update(from_input, from_hidden if bias_hh is None else from_hidden + bias_hh, state)
        if weight_hr is not None:
            new = linear(new[0], weight_hr), new[1]
        state = new if goes_on is None else tuple(np.where(goes_on, *pair) for pair in zip(new, state))
        return state, state[0]

    state, output = ag.scan(step, state, (from_inputs, running), reverse=backwards)
    return output if running is None else np.where(running, output, 0.0), state


def _running(lengths: Any, shape: tuple[int, ...]) -> Any:
    """For each step of each sequence, whether it is not yet over."""
    steps, *batch = shape
    lengths = ag.as_indices(lengths, steps + 1, "possible length")
    if list(lengths.shape) != batch:
        raise ValueError(f"lengths needs shape {tuple(batch)}, one for each sequence, but has shape {lengths.shape}.")
    return np.expand_dims(np.arange(steps).reshape(steps, *[1] * len(batch)) < lengths, -1)


class RNN(_Layers):
    """h = tanh(x @ weight_ih.T + bias_ih + h @ weight_hh.T + bias_hh) at each step of (time, batch, features).

    >>> output, h = nn.RNN(3, 4)(np.ones((7, 5, 3)))
    >>> output.shape, h.shape
    ((7, 5, 4), (1, 5, 4))
    """

    gates = 1

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(input_size, hidden_size, num_layers, bias, batch_first, dropout, bidirectional, **options)
        check_choice("nonlinearity", nonlinearity, "tanh", "relu")
        self.nonlinearity = nonlinearity


class GRU(_Layers):
    """Gated recurrent units (Cho et al., 2014). The weights hold the reset, update and new gates, in that order.

    >>> output, h = nn.GRU(3, 4, batch_first=True, bidirectional=True)(np.ones((5, 7, 3)))
    >>> output.shape, h.shape
    ((5, 7, 8), (2, 5, 4))
    """

    gates, nonlinearity = 3, "gru"


class LSTM(_Layers):
    """Long short-term memory. The weights hold the input, forget, cell and output gates, in that order.

    >>> output, (h, c) = nn.LSTM(3, 4, num_layers=2)(np.ones((7, 5, 3)))
    >>> output.shape, h.shape, c.shape
    ((7, 5, 4), (2, 5, 4), (2, 5, 4))
    """

    gates, nonlinearity = 4, "lstm"
