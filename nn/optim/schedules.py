"""Schedules of the learning rate. They count in Values and avoid branches, so `step()` compiles with the rest."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

import autograd_lite as ag

from ..arguments import check_choice, check_counts, check_range
from .groups import Options
from .optimizer import Optimizer, ScheduleStart

_SCHEDULED_OPTIONS = ("lr", "momentum", "betas")


def _per_group(name: str, given: Any, optimizer: Optimizer) -> tuple[Any, ...]:
    count = len(optimizer.param_groups)
    own = tuple(given) if isinstance(given, (list, tuple)) else (given,) * count
    if len(own) != count:
        raise ValueError(f"{name} needs one entry for all parameter groups or one for each of {count}, not {len(own)}.")
    return own


def _falling_cosine(fraction: Any) -> Any:
    """From 1 at 0 to 0 at 1."""
    return (1 + np.cos(math.pi * fraction)) / 2


class LRScheduler:
    """The base of all schedules. A subclass defines `get_lr`, from `last_epoch` and `base_lrs`.

    Making one sets the first rate, and each `step()` the next.

    >>> class Harmonic(nn.LRScheduler):
    ...     def get_lr(self):
    ...         return [rate / (1 + self.last_epoch) for rate in self.base_lrs]
    >>> schedule = Harmonic(nn.SGD([nn.Parameter(0.0)], lr=1.0))
    >>> schedule.step()
    >>> schedule.get_last_lr()
    [0.5]
    """

    counts_batches = False
    """Whether `nn.fit` steps it after each batch, and not each epoch."""

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        found = self._attach(optimizer, last_epoch)
        if last_epoch < 0:
            self.step()
        else:
            self._resume()
        optimizer._schedule_start = ScheduleStart(found, self.get_last_lr())

    def _attach(self, optimizer: Optimizer, last_epoch: int) -> list[Options] | None:
        """Returns the options that an earlier run's schedule left in the groups, if there was one."""
        if not isinstance(optimizer, Optimizer):
            raise TypeError(f"A schedule needs an optimizer as its first argument, not a {type(optimizer).__name__}.")
        self.optimizer, self._epoch = optimizer, ag.array(last_epoch)
        groups, start = optimizer.param_groups, self._latest_start()
        found = [group.options() for group in groups] if "initial_lr" in groups[0] else None
        self.base_lrs = tuple(group.setdefault("initial_lr", group["lr"]) for group in groups)
        return start.options_before if start else found

    def _latest_start(self) -> ScheduleStart | None:
        """What making schedules did to the optimizer, unless its rates have been loaded or changed since."""
        start = self.optimizer._schedule_start
        return start if start and start.rates_after == self.get_last_lr() else None

    def _undo_start(self) -> bool:
        """Making a schedule sets its first rate. Put back the earlier run's rates, and say whether there were any."""
        start = self._latest_start()
        if start is None or start.options_before is None:
            return False
        for group, options in zip(self.optimizer.param_groups, start.options_before):
            group.update({name: options[name] for name in _SCHEDULED_OPTIONS if name in options})
        self.optimizer._schedule_start = None
        return True

    def _resume(self) -> None:
        """The first step of a schedule that was given `last_epoch`."""
        self.step()

    @property
    def last_epoch(self) -> Any:
        """How many steps it has taken."""
        epoch = self._epoch.data
        return int(epoch) if type(epoch) is float else epoch  # a recording cannot follow an int

    def get_lr(self) -> Sequence[Any]:
        """Each group's rate at `last_epoch`."""
        raise NotImplementedError(f"{type(self).__name__} has no get_lr method. Define one.")

    def get_last_lr(self) -> list[Any]:
        """Each group's present rate."""
        return [group["lr"] for group in self.optimizer.param_groups]

    def step(self) -> None:
        """Move on to the next rate."""
        self._epoch.data += 1
        self._set("lr", self.get_lr())

    def _set(self, name: str, options: Iterable[Any]) -> None:
        for group, option in zip(self.optimizer.param_groups, options):
            group[name] = option

    def _counters(self) -> dict[str, ag.Value]:
        found = {name: item for name, item in vars(self).items() if isinstance(item, ag.Value)}
        return {"last_epoch" if name == "_epoch" else name.lstrip("_"): item for name, item in found.items()}

    def state_dict(self) -> dict[str, Any]:
        """The starting rates, and each number that it keeps in a Value. The present rates are the optimizer's."""
        return {name: counter.item() for name, counter in self._counters().items()} | {"base_lrs": list(self.base_lrs)}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Go on from what `state_dict` gave. If that does not fit, nothing is changed."""
        self.prepare_to_load(state_dict)()

    def prepare_to_load(self, state_dict: Mapping[str, Any]) -> Callable[[], None]:
        """Check a state, and return the function that loads it."""
        counters = self._counters()
        if missing := [name for name in (*counters, "base_lrs") if name not in state_dict]:
            raise ValueError(f"The state has no {missing[0]!r}, so it is not that of this {type(self).__name__}.")
        numbers = {name: float(state_dict[name]) for name in counters}
        base_lrs = _per_group("base_lrs", [float(rate) for rate in state_dict["base_lrs"]], self.optimizer)

        def load() -> None:
            if self.last_epoch == 0:  # it may have been made after the optimizer was loaded
                self._undo_start()
            for name, number in numbers.items():
                counters[name].data = number
            self.base_lrs = self.base_lrs if self.base_lrs == base_lrs else base_lrs

        return load


class LambdaLR(LRScheduler):
    """The starting rate times `lr_lambda(steps)`.

    >>> nn.LambdaLR(nn.SGD([nn.Parameter(0.0)], lr=1.0), lambda step: min(1, (step + 1) / 4)).get_last_lr()
    [0.25]
    """

    def __init__(self, optimizer: Optimizer, lr_lambda: Any, last_epoch: int = -1) -> None:
        self.lr_lambdas = _per_group("lr_lambda", lr_lambda, optimizer)
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> Sequence[Any]:
        return [rate * factor(self.last_epoch) for rate, factor in zip(self.base_lrs, self.lr_lambdas)]


class _Scaling(LRScheduler):
    """A schedule that scales the present rates, as PyTorch's do, so that it combines with others and with edits."""

    def _scaled(self, factor: Any) -> list[Any]:
        return [rate * factor for rate in self.get_last_lr()]

    def _rate_at(self, epoch: int, first: float) -> Any:
        """Where this schedule alone takes a starting rate."""
        raise NotImplementedError

    def _resume(self) -> None:
        """A loaded rate already includes this step, and stays. One still at the start, or a step behind, catches up."""
        self._epoch.data += 1
        epoch = self.last_epoch
        for group, first in zip(self.optimizer.param_groups, self.base_lrs):
            if group["lr"] == first or math.isclose(group["lr"], self._rate_at(max(epoch - 1, 0), first)):
                group["lr"] = self._rate_at(epoch, first)


class StepLR(_Scaling):
    """Multiplies the rate by `gamma` every `step_size` steps.

    >>> schedule = nn.StepLR(nn.SGD([nn.Parameter(0.0)], lr=1.0), step_size=2)
    >>> [schedule.step() or schedule.get_last_lr() for _ in range(3)]
    [[1.0], [0.1], [0.1]]
    """

    def __init__(self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, last_epoch: int = -1) -> None:
        check_counts(step_size=step_size)
        check_range("gamma", gamma)
        self.step_size, self.gamma = step_size, gamma
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> Sequence[Any]:
        epoch = self.last_epoch
        return self._scaled(np.where((epoch > 0) & (np.fmod(epoch, self.step_size) == 0), self.gamma, 1.0))

    def _rate_at(self, epoch: int, first: float) -> Any:
        return first * self.gamma ** (epoch // self.step_size)


class ExponentialLR(StepLR):
    """Multiplies the rate by `gamma` at each step.

    >>> schedule = nn.ExponentialLR(nn.SGD([nn.Parameter(0.0)], lr=1.0), 0.5)
    >>> [schedule.step() or schedule.get_last_lr() for _ in range(2)]
    [[0.5], [0.25]]
    """

    def __init__(self, optimizer: Optimizer, gamma: float, last_epoch: int = -1) -> None:
        super().__init__(optimizer, 1, gamma, last_epoch)


class MultiStepLR(_Scaling):
    """Multiplies the rate by `gamma` at each of the milestones.

    >>> schedule = nn.MultiStepLR(nn.SGD([nn.Parameter(0.0)], lr=1.0), [1, 3], gamma=0.5)
    >>> [schedule.step() or schedule.get_last_lr() for _ in range(3)]
    [[0.5], [0.5], [0.25]]
    """

    def __init__(
        self, optimizer: Optimizer, milestones: Iterable[int], gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        check_range("gamma", gamma)
        self.milestones, self.gamma = tuple(milestones), gamma
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> Sequence[Any]:
        return self._scaled(math.prod(np.where(self.last_epoch == each, self.gamma, 1.0) for each in self.milestones))

    def _rate_at(self, epoch: int, first: float) -> Any:
        return first * self.gamma ** sum(each <= epoch for each in self.milestones)


class _Ramp(_Scaling):
    """A factor on the rate that changes for `total_iters` steps."""

    total_iters: int

    def _factor(self, epoch: Any) -> Any:
        raise NotImplementedError

    def get_lr(self) -> Sequence[Any]:
        epoch = self.last_epoch
        now, before = (self._factor(np.clip(1.0 * each, 0, self.total_iters)) for each in (epoch, epoch - 1))
        over = epoch > self.total_iters
        return self._scaled(np.where(over, 1.0, now) / np.where(over | (epoch == 0), 1.0, before))

    def _rate_at(self, epoch: int, first: float) -> Any:
        return first * self._factor(min(epoch, self.total_iters))


def _check_first_factor(name: str, factor: float) -> None:
    if not 0 < factor <= 1:
        raise ValueError(f"{name} must be above 0 and at most 1, but is {factor}.")


class LinearLR(_Ramp):
    """A factor on the rate that goes linearly from `start_factor` to `end_factor`, as for a warm-up.

    >>> schedule = nn.LinearLR(nn.SGD([nn.Parameter(0.0)], lr=1.0), start_factor=0.5, total_iters=2)
    >>> [schedule.step() or schedule.get_last_lr() for _ in range(3)]
    [[0.75], [1.0], [1.0]]
    """

    def __init__(
        self,
        optimizer: Optimizer,
        start_factor: float = 1 / 3,
        end_factor: float = 1.0,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        _check_first_factor("start_factor", start_factor)
        check_range("end_factor", end_factor, 0, 1)
        check_counts(total_iters=total_iters)
        self.start_factor, self.end_factor, self.total_iters = start_factor, end_factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: Any) -> Any:
        return self.start_factor + (self.end_factor - self.start_factor) * (epoch / self.total_iters)


class ConstantLR(_Ramp):
    """The rate times `factor`, for the first `total_iters` steps.

    >>> schedule = nn.ConstantLR(nn.SGD([nn.Parameter(0.0)], lr=1.0), factor=0.5, total_iters=2)
    >>> [schedule.step() or schedule.get_last_lr() for _ in range(2)]
    [[0.5], [1.0]]
    """

    def __init__(self, optimizer: Optimizer, factor: float = 1 / 3, total_iters: int = 5, last_epoch: int = -1) -> None:
        _check_first_factor("factor", factor)
        self.factor, self.total_iters = factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: Any) -> Any:
        return np.where(epoch < self.total_iters, self.factor, 1.0)


class PolynomialLR(_Ramp):
    """The rate times (1 - steps / total_iters) ** power.

    >>> schedule = nn.PolynomialLR(nn.SGD([nn.Parameter(0.0)], lr=1.0), total_iters=2)
    >>> [schedule.step() or schedule.get_last_lr() for _ in range(3)]
    [[0.5], [0.0], [0.0]]
    """

    def __init__(self, optimizer: Optimizer, total_iters: int = 5, power: float = 1.0, last_epoch: int = -1) -> None:
        check_counts(total_iters=total_iters)
        self.total_iters, self.power = total_iters, power
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: Any) -> Any:
        return (1 - epoch / self.total_iters) ** self.power


class CosineAnnealingLR(_Scaling):
    """Half a cosine, from the starting rate down to `eta_min` in `T_max` steps (Loshchilov and Hutter, 2017).

    >>> schedule = nn.CosineAnnealingLR(nn.SGD([nn.Parameter(0.0)], lr=1.0), T_max=2)
    >>> [schedule.step() or schedule.get_last_lr() for _ in range(2)]
    [[0.5], [0.0]]
    """

    def __init__(self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0, last_epoch: int = -1) -> None:
        check_counts(T_max=T_max)
        self.T_max, self.eta_min = T_max, eta_min
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> Sequence[Any]:
        epoch, floor = self.last_epoch, self.eta_min
        now, before = _falling_cosine(epoch / self.T_max), _falling_cosine(np.maximum(epoch - 1, 0) / self.T_max)
        ratio = now / np.where(before > 0, before, 1.0)  # from the very bottom, no factor leads up again
        return [
            floor + (np.where(before > 0, rate, first) - floor) * ratio
            for rate, first in zip(self.get_last_lr(), self.base_lrs)
        ]

    def _rate_at(self, epoch: int, first: float) -> Any:
        return self.eta_min + (first - self.eta_min) * _falling_cosine(epoch / self.T_max)


class CosineAnnealingWarmRestarts(LRScheduler):
    """Half a cosine over `T_0` steps, and then again from the top, each time `T_mult` times as slowly.

    >>> schedule = nn.CosineAnnealingWarmRestarts(nn.SGD([nn.Parameter(0.0)], lr=1.0), T_0=2)
    >>> [schedule.step() or schedule.get_last_lr() for _ in range(2)]
    [[0.5], [1.0]]
    """

    def __init__(
        self, optimizer: Optimizer, T_0: int, T_mult: int = 1, eta_min: float = 0.0, last_epoch: int = -1
    ) -> None:
        check_counts(T_0=T_0, T_mult=T_mult)
        self.T_0, self.T_mult, self.eta_min = T_0, T_mult, eta_min
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> Sequence[Any]:
        epoch, growth = 1.0 * self.last_epoch, self.T_mult
        if growth == 1:
            fraction = np.fmod(epoch, self.T_0) / self.T_0
        else:  # half a step keeps the logarithm clear of whole numbers
            cycles = np.floor(np.log((epoch + 0.5) / self.T_0 * (growth - 1) + 1) / math.log(growth))
            length = self.T_0 * growth**cycles
            fraction = (epoch - (length - self.T_0) / (growth - 1)) / length
        return [self.eta_min + (rate - self.eta_min) * _falling_cosine(fraction) for rate in self.base_lrs]


class OneCycleLR(LRScheduler):
    """Up to `max_lr` and far down again, while the momentum does the opposite (Smith and Topin, 2019).

    It is stepped after each batch. Past `total_steps` it stays at its last rate.

    >>> schedule = nn.OneCycleLR(nn.SGD([nn.Parameter(0.0)]), max_lr=1.0, total_steps=10)
    >>> [schedule.step() or round(schedule.get_last_lr()[0], 2) for _ in range(3)]
    [0.52, 1.0, 0.95]
    """

    counts_batches = True

    def __init__(
        self,
        optimizer: Optimizer,
        max_lr: Any,
        total_steps: int | None = None,
        epochs: int | None = None,
        steps_per_epoch: int | None = None,
        pct_start: float = 0.3,
        anneal_strategy: str = "cos",
        cycle_momentum: bool = True,
        base_momentum: Any = 0.85,
        max_momentum: Any = 0.95,
        div_factor: float = 25.0,
        final_div_factor: float = 1e4,
        three_phase: bool = False,
        last_epoch: int = -1,
    ) -> None:
        if total_steps is None:
            if epochs is None or steps_per_epoch is None:
                raise ValueError("OneCycleLR needs total_steps, or else both epochs and steps_per_epoch.")
            total_steps = epochs * steps_per_epoch
        check_counts(total_steps=total_steps)
        check_range("pct_start", pct_start, 0, 1)
        check_choice("anneal_strategy", anneal_strategy, "cos", "linear")
        if cycle_momentum and not {"momentum", "betas"} & set(optimizer.defaults):
            raise ValueError(f"{type(optimizer).__name__} has no momentum to cycle. Pass cycle_momentum=False.")
        self.total_steps, self.anneal_strategy, self.cycle_momentum = total_steps, anneal_strategy, cycle_momentum
        rise = pct_start * total_steps - 1
        # The steps at which the curve turns, and for each group its rate and its momentum at those.
        self._corners = (0, rise, 2 * rise, total_steps - 1) if three_phase else (0, rise, total_steps - 1)

        def heights(start: float, peak: float, end: float) -> tuple[float, ...]:
            return (start, peak, start, end) if three_phase else (start, peak, end)

        tops = _per_group("max_lr", max_lr, optimizer)
        lows = _per_group("base_momentum", base_momentum, optimizer)
        highs = _per_group("max_momentum", max_momentum, optimizer)
        self._rates = tuple(heights(top / div_factor, top, top / div_factor / final_div_factor) for top in tops)
        self._momenta = tuple(heights(high, low, high) for low, high in zip(lows, highs))
        super().__init__(optimizer, last_epoch)
        self.base_lrs = tuple(rates[0] for rates in self._rates)
        self._set("initial_lr", self.base_lrs)

    def _between(self, heights: Sequence[Any]) -> Any:
        epoch, result = np.minimum(1.0 * self.last_epoch, self._corners[-1]), heights[0]
        for start, end, first, last in zip(self._corners, self._corners[1:], heights, heights[1:]):
            if end > start:
                fraction = (epoch - start) / (end - start)
                remaining = _falling_cosine(fraction) if self.anneal_strategy == "cos" else 1 - fraction
                result = np.where(epoch > start, last + (first - last) * remaining, result)
        return result

    def get_lr(self) -> Sequence[Any]:
        return [self._between(rates) for rates in self._rates]

    def step(self) -> None:
        super().step()
        for group, momenta in zip(self.optimizer.param_groups, self._momenta if self.cycle_momentum else ()):
            momentum = ag.array(self._between(momenta)).data
            group.update({"betas": (momentum, group["betas"][1])} if "betas" in group else {"momentum": momentum})


class SequentialLR(LRScheduler):
    """One schedule after another. Each starts afresh at its milestone.

    >>> optimizer = nn.SGD([nn.Parameter(0.0)], lr=1.0)
    >>> parts = [nn.ConstantLR(optimizer, 0.1), nn.ExponentialLR(optimizer, 0.5)]
    >>> schedule = nn.SequentialLR(optimizer, parts, milestones=[2])
    >>> [schedule.step() or schedule.get_last_lr() for _ in range(3)]
    [[0.1], [1.0], [0.5]]
    """

    def __init__(
        self, optimizer: Optimizer, schedulers: Sequence[LRScheduler], milestones: Sequence[int], last_epoch: int = -1
    ) -> None:
        count = len(schedulers)
        if len(milestones) != count - 1 or list(milestones) != sorted(milestones):
            raise ValueError(f"{count} schedules need {count - 1} rising milestones, not {milestones}.")
        if any(each.optimizer is not optimizer or isinstance(each, ReduceLROnPlateau) for each in schedulers):
            raise ValueError("All the schedules must be for this optimizer, and none may be a ReduceLROnPlateau.")
        self.schedulers, self.starts = tuple(schedulers), (0, *milestones)
        super().__init__(optimizer, last_epoch)

    def step(self) -> None:
        self._advance().step()

    def _resume(self) -> None:
        if not self._undo_start():  # making the parts has changed the rates
            self._set("lr", self.base_lrs)
        self._advance()._resume()

    def _advance(self) -> LRScheduler:
        """Count a step, and return the schedule that is to take it."""
        self._epoch.data += 1
        epoch = self._epoch.data
        start, schedule = next(pair for pair in zip(self.starts[::-1], self.schedulers[::-1]) if epoch >= pair[0])
        if epoch == start:
            self._set("lr", schedule.base_lrs)
        schedule._epoch.data = epoch - start - 1
        return schedule

    def prepare_to_load(self, state_dict: Mapping[str, Any]) -> Callable[[], None]:
        load_own = super().prepare_to_load(state_dict)

        def load() -> None:
            sharing = [each for each in self.schedulers if each.base_lrs == self.base_lrs]
            load_own()
            for each in sharing:  # they start from these at their milestones
                each.base_lrs = each.base_lrs if each.base_lrs == self.base_lrs else self.base_lrs

        return load


class ReduceLROnPlateau(LRScheduler):
    """Multiplies the rate by `factor` once the figure given to `step` has not improved for over `patience` steps.

    >>> schedule = nn.ReduceLROnPlateau(nn.SGD([nn.Parameter(0.0)], lr=1.0), patience=1)
    >>> [schedule.step(loss) or schedule.get_last_lr() for loss in (5.0, 5.0, 5.0)]
    [[1.0], [1.0], [0.1]]
    """

    def __init__(
        self,
        optimizer: Optimizer,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: Any = 0.0,
        eps: float = 1e-8,
    ) -> None:
        check_choice("mode", mode, "min", "max")
        check_choice("threshold_mode", threshold_mode, "rel", "abs")
        if not 0 <= factor < 1:
            raise ValueError(f"factor must be at least 0 and less than 1, but is {factor}.")
        self._attach(optimizer, 0)
        self.mode, self.factor, self.patience, self.cooldown, self.eps = mode, factor, patience, cooldown, eps
        self.threshold, self.threshold_mode = threshold, threshold_mode
        self.min_lrs = _per_group("min_lr", min_lr, optimizer)
        self._best = ag.array(math.inf if mode == "min" else -math.inf)
        self._num_bad_epochs, self._cooldown_counter = ag.array(0.0), ag.array(0.0)

    def step(self, metrics: Any) -> None:  # type: ignore[override]
        """Note the latest figure, such as the validation loss."""
        figure, best, sign = ag.array(metrics).data, self._best.data, 1 if self.mode == "max" else -1
        bar = best * (1 + sign * self.threshold) if self.threshold_mode == "rel" else best + sign * self.threshold
        better, cooling = sign * figure > sign * bar, self._cooldown_counter.data > 0
        bad_epochs = np.where(better | cooling, 0.0, self._num_bad_epochs.data + 1)
        stuck = bad_epochs > self.patience
        self._epoch.data += 1
        self._best.data = np.where(better, figure, best)
        self._num_bad_epochs.data = np.where(stuck, 0.0, bad_epochs)
        self._cooldown_counter.data = np.where(stuck, 1.0 * self.cooldown, self._cooldown_counter.data - cooling)
        for group, least in zip(self.optimizer.param_groups, self.min_lrs):
            lower = np.maximum(group["lr"] * self.factor, least)
            group["lr"] = np.where(stuck & (group["lr"] - lower > self.eps), lower, group["lr"])
