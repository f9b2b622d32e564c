"""Optimizers. All that changes between steps lives in untracked Values, which `ag.jit` follows."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

import autograd_lite as ag


def _check_range(name: str, number: float, below: float = np.inf) -> None:
    if not 0 <= number < below:
        raise ValueError(f"{name} must be at least 0 and less than {below}, but is {number}.")


class Optimizer:
    """The base of all optimizers. A subclass defines `update`.

    >>> class SignDescent(nn.Optimizer):
    ...     def update(self, parameter, gradient, lr):
    ...         parameter.data -= lr * np.sign(gradient)
    >>> w = nn.Parameter(3.0)
    >>> (w * w).backward()
    >>> SignDescent([w], lr=0.5).step()
    >>> w.data
    2.5
    """

    def __init__(self, params: Iterable[ag.Value], lr: float, weight_decay: float = 0.0) -> None:
        if isinstance(params, ag.Value) or not np.iterable(params):
            raise TypeError("An optimizer needs a list of parameters. Pass model.parameters(), or [w].")
        self.params = list(dict.fromkeys(self._checked(each) for each in params))
        if not self.params:
            raise ValueError(
                "The optimizer got no parameters. Keep a model's weights in nn.Parameter attributes."
            )
        _check_range("weight_decay", weight_decay)
        self.weight_decay = weight_decay
        self._lr = ag.array(0.0)
        self.lr = lr

    @staticmethod
    def _checked(parameter: Any) -> ag.Value:
        if not isinstance(parameter, ag.Value):
            raise TypeError(
                f"An optimizer trains Values, not {type(parameter).__name__}. Wrap it in nn.Parameter."
            )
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
        """Update each parameter that the last backward passes reached."""
        lr = self.lr
        for parameter in self.params:
            if parameter.has_grad and parameter.requires_grad:
                gradient = parameter.grad
                if self.weight_decay:
                    gradient = gradient + self.weight_decay * parameter.data
                self.update(parameter, gradient, lr)
        ag.release_earlier_graphs(self.params)

    def update(self, parameter: ag.Value, gradient: Any, lr: float) -> None:
        """Change `parameter.data` by one step."""
        raise NotImplementedError(f"{type(self).__name__} has no update method. Define one.")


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
        self.state: dict[ag.Value, tuple[ag.Value, ag.Value]] = {}
        if momentum:
            for parameter in self.params:
                self._state_of(parameter)

    def _state_of(self, parameter: ag.Value) -> tuple[ag.Value, ag.Value]:
        if parameter not in self.state:
            self.state[parameter] = ag.array(0.0), np.zeros_like(parameter)
        return self.state[parameter]

    def update(self, parameter: ag.Value, gradient: Any, lr: float) -> None:
        if self.momentum:
            started, velocity = self._state_of(parameter)
            velocity.data *= self.momentum
            velocity.data += (1 - self.dampening * started.data) * gradient if self.dampening else gradient
            started.data = 1.0
            gradient = gradient + self.momentum * velocity.data if self.nesterov else velocity.data
        parameter.data -= lr * gradient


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
        self.state = {p: (ag.array(0.0), np.zeros_like(p), np.zeros_like(p)) for p in self.params}

    def update(self, parameter: ag.Value, gradient: Any, lr: float) -> None:
        steps, first, second = self.state[parameter]
        beta1, beta2 = self.betas
        steps.data = count = steps.data + 1
        mean, mean_square = first.data, second.data
        mean += (1 - beta1) * (gradient - mean)
        mean_square += (1 - beta2) * (gradient * gradient - mean_square)
        first.data, second.data = mean, mean_square
        # Both means start at zero. Correcting for that in the scalars saves two passes over the arrays.
        root = (1 - beta2**count) ** 0.5
        parameter.data -= (lr * root / (1 - beta1**count)) * mean / (np.sqrt(mean_square) + self.eps * root)
