"""Optimizers. All that changes between steps lives in untracked Values, which `ag.jit` follows."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

import autograd_lite as ag

State = tuple[ag.Value, ...]

# On fewer elements than this, a NumPy call costs more than its arithmetic.
_LARGEST_BUNDLED = 1 << 13


def _check_range(name: str, number: float, below: float = np.inf) -> None:
    if not 0 <= number < below:
        raise ValueError(f"{name} must be at least 0 and less than {below}, but is {number}.")


class _Bundle:
    """Parameters that are updated as one long vector, and their state: scalars, and vectors of that length."""

    def __init__(self, parameters: list[ag.Value], state: State) -> None:
        edges = pairwise(accumulate((parameter.size for parameter in parameters), initial=0))
        self.parameters, self.state = tuple(parameters), state
        self.layout = tuple((parameter, slice(*ends), parameter.shape) for parameter, ends in zip(parameters, edges))

    def part(self, parameters: list[ag.Value]) -> _Bundle:
        """A bundle of some of the parameters, which goes on from their share of the state."""
        chosen = set(parameters)
        places = [place for parameter, place, _ in self.layout if parameter in chosen]
        state = [np.concatenate([each[place] for place in places]) if each.shape else each for each in self.state]
        return _Bundle(parameters, tuple(map(ag.array, state)))


def _joined(arrays: list[Any]) -> Any:
    return np.ravel(arrays[0]) if len(arrays) == 1 else np.concatenate(arrays, axis=None)


class Optimizer:
    """The base of all optimizers. A subclass defines `descent`, and `new_state` if it needs any.

    >>> class SignDescent(nn.Optimizer):
    ...     def descent(self, gradient, state, lr):
    ...         return lr * np.sign(gradient)
    >>> w = nn.Parameter(3.0)
    >>> (w * w).backward()
    >>> SignDescent([w], lr=0.5).step()
    >>> w.data
    2.5
    """

    def __init__(self, params: Iterable[ag.Value], lr: float, weight_decay: float = 0.0) -> None:
        if isinstance(params, ag.Value) or not np.iterable(params):
            raise TypeError("An optimizer needs a list of parameters. Pass model.parameters(), or [w].")
        self.params = tuple(dict.fromkeys(self._checked(each) for each in params))
        if not self.params:
            raise ValueError("The optimizer got no parameters. Keep a model's weights in nn.Parameter attributes.")
        _check_range("weight_decay", weight_decay)
        self.weight_decay = weight_decay
        self._lr = ag.array(0.0)
        self.lr = lr
        groups: dict[Any, list[ag.Value]] = {}
        for parameter in self.params:
            groups.setdefault(parameter.dtype if parameter.size <= _LARGEST_BUNDLED else id(parameter), []).append(
                parameter
            )
        self._bundles = tuple(
            _Bundle(group, self.new_state(sum(each.size for each in group), group[0].dtype))
            for group in groups.values()
        )

    @staticmethod
    def _checked(parameter: Any) -> ag.Value:
        if not isinstance(parameter, ag.Value):
            raise TypeError(f"An optimizer trains Values, not {type(parameter).__name__}. Wrap it in nn.Parameter.")
        if not parameter.is_leaf:
            raise ValueError("An optimizer cannot train the result of an op. Wrap it in nn.Parameter.")
        return parameter

    @property
    def lr(self) -> Any:
        """The learning rate. It may be changed at any time, without recompiling anything."""
        return self._lr.data

    @lr.setter
    def lr(self, lr: Any) -> None:
        _check_range("lr", lr)
        self._lr.data = lr

    def zero_grad(self) -> None:
        """Forget the gradients of all parameters."""
        for parameter in self.params:
            parameter.grad = None

    def step(self) -> None:
        """Update each parameter that has a gradient and is not frozen."""
        lr = self._lr.data
        for bundle in self._bundles:
            active = [each for each in bundle.parameters if each.has_grad and each.requires_grad]
            if not active:
                continue
            if len(active) < len(bundle.parameters):
                bundle = self._split(bundle, active)
            gradient = _joined([each.grad for each in active])
            if self.weight_decay:
                gradient = gradient + self.weight_decay * _joined([each.data for each in active])
            descent = self.descent(gradient, bundle.state, lr)
            for parameter, place, shape in bundle.layout:
                parameter.data -= descent[place].reshape(shape)
        ag.release_earlier_graphs(self.params)

    def _split(self, bundle: _Bundle, active: list[ag.Value]) -> _Bundle:
        """Parameters that miss a step keep their state, so from then on they go their own way."""
        stepping = set(active)
        parts = bundle.part(active), bundle.part([each for each in bundle.parameters if each not in stepping])
        self._bundles = (*(each for each in self._bundles if each is not bundle), *parts)
        return parts[0]

    def new_state(self, size: int, dtype: Any) -> State:
        """What is remembered between steps for a vector of parameters: scalars, and vectors of that size."""
        return ()

    def descent(self, gradient: Any, state: State, lr: float) -> Any:
        """What to subtract from a vector of parameters. It may change `state`, but not `gradient`."""
        raise NotImplementedError(f"{type(self).__name__} has no descent method. Define one.")


class SGD(Optimizer):
    """Gradient descent, with optional momentum.

    >>> w = nn.Parameter(3.0)
    >>> optimizer = nn.SGD([w], lr=0.25)
    >>> (w * w).backward()
    >>> optimizer.step()
    >>> w.data
    1.5
    """

    def __init__(
        self,
        params: Iterable[ag.Value],
        lr: float = 1e-3,
        momentum: float = 0.0,
        dampening: float = 0.0,
        weight_decay: float = 0.0,
        nesterov: bool = False,
    ) -> None:
        super().__init__(params, lr, weight_decay)
        _check_range("momentum", momentum)
        if nesterov and (not momentum or dampening):
            raise ValueError("Nesterov's method needs momentum above 0 and no dampening.")
        self.momentum, self.dampening, self.nesterov = momentum, dampening, nesterov

    def new_state(self, size: int, dtype: Any) -> State:
        return ag.array(0.0), ag.zeros(size, dtype)

    def descent(self, gradient: Any, state: State, lr: float) -> Any:
        if self.momentum:
            started, velocity = state
            velocity.data *= self.momentum
            velocity.data += (1 - self.dampening * started.data) * gradient if self.dampening else gradient
            started.data = 1.0
            gradient = gradient + self.momentum * velocity.data if self.nesterov else velocity.data
        return lr * gradient


class Adam(Optimizer):
    """Gradient descent scaled by running means of the gradient and its square (Kingma and Ba, 2015).

    >>> w = nn.Parameter(3.0)
    >>> optimizer = nn.Adam([w], lr=0.1)
    >>> (w * w).backward()
    >>> optimizer.step()
    >>> round(w, 6)
    2.9
    """

    def __init__(
        self,
        params: Iterable[ag.Value],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
    ) -> None:
        super().__init__(params, lr, weight_decay)
        for beta in betas:
            _check_range("Each beta", beta, below=1)
        _check_range("eps", eps)
        self.betas, self.eps = betas, eps

    def new_state(self, size: int, dtype: Any) -> State:
        return ag.array(0.0), ag.zeros(size, dtype), ag.zeros(size, dtype)

    def descent(self, gradient: Any, state: State, lr: float) -> Any:
        beta1, beta2 = self.betas
        state[0].data = count = state[0].data + 1
        # The first mean is kept without its factor 1 - beta1, and both start at zero. Correcting for
        # that in the scalars saves three passes over the arrays.
        total, mean_square = state[1].data, state[2].data
        total *= beta1
        total += gradient
        mean_square *= beta2
        mean_square += (1 - beta2) * gradient * gradient
        root = (1 - beta2**count) ** 0.5
        descent = np.sqrt(mean_square)
        descent += self.eps * root
        descent = total / descent
        descent *= lr * root * (1 - beta1) / (1 - beta1**count)
        return descent
