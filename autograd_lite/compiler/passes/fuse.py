"""Groups the steps of a simplified program: each group becomes one kernel."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from itertools import groupby
from typing import Literal

import numpy as np

from ...ops.op import Op, Shape
from ..ir import ASSEMBLE, GUARD, REDUCTIONS, VIEWS, Variable, base_of, is_elementwise, is_trivial_reshape

# Writes its argument into params["whole"], as the part numbered params["place"].
PUT = Op("put", np.positive, elementwise=True)

_MOST_FUSED = 100  # steps in one loop; more would only spill registers
_MOST_STREAMS = 16  # arrays that one loop reads and writes; the processor prefetches no more
_LONG_SCALAR_STRETCH = 200


@dataclass(slots=True, eq=False)
class Group:
    kind: Literal["loop", "scalars", "call"]
    steps: list[Variable]
    shape: Shape = ()

    def operands(self) -> set[Variable]:
        """What its steps read from outside it."""
        return {arg for step in self.steps for arg in step.args}.difference(self.steps)


def fuse(steps: list[Variable]) -> list[Group]:
    """The groups, in an order in which they can run. Views belong to none."""
    return _merge_loops(_into_their_users(_with_puts(_scalars_first(steps))))


def _scalars_first(steps: list[Variable]) -> list[Variable]:
    """Each scalar as early as it can be. They then form long stretches, and do not come between two loops."""
    ready: dict[Variable, int] = {}
    for place, step in enumerate(steps):
        is_early = step.op in VIEWS or _is_scalar(step)
        ready[step] = max([ready.get(arg, -1) for arg in step.args]) if is_early else place
    return sorted(steps, key=ready.__getitem__)


def _is_scalar(step: Variable) -> bool:
    return not step.shape and (step.op is GUARD or (is_elementwise(step) and step.op is not PUT))


def _with_puts(steps: list[Variable]) -> list[Variable]:
    """Each part of an assembled array is written there by the loop that computes it."""
    puts: defaultdict[Variable, list[Variable]] = defaultdict(list)  # by the step that they follow
    for step in steps:
        if step.op is ASSEMBLE:
            new = []
            for place, part in enumerate(step.args):
                while is_trivial_reshape(part):
                    part = part.args[0]
                new.append(Variable(part.shape, part.dtype, PUT, (part,), {"whole": step, "place": place}))
                puts[part if part.shape and is_elementwise(part) else step].append(new[-1])
            step.args = tuple(new)
    ordered = []
    for step in steps:
        following = puts.get(step, ())
        ordered += [*following, step] if step.op is ASSEMBLE else [step, *following]
    return ordered if puts else steps


def _into_their_users(steps: list[Variable]) -> list[Group]:
    """Working backwards, an elementwise step joins the first loop that needs it, if that reads it in step."""
    groups: list[Group] = []  # the last to run comes first
    first_use: dict[Variable, tuple[int, bool]] = {}

    def use(variable: Variable, group: int, in_step: bool) -> None:
        earlier, only_in_step = first_use.get(variable, (-1, True))
        if group >= earlier:
            first_use[variable] = group, in_step and (only_in_step or group > earlier)

    for is_scalar, run in groupby((step for step in reversed(steps) if step.op not in VIEWS), _is_scalar):
        stretch = list(run)
        if is_scalar and len(stretch) >= _LONG_SCALAR_STRETCH:
            groups.append(Group("scalars", stretch))
            for arg in groups[-1].operands():
                use(base_of(arg), len(groups) - 1, in_step=False)
            continue
        for step in stretch:
            place, in_step = first_use.get(step, (-1, False))
            is_loop = is_elementwise(step) or step.op in REDUCTIONS
            if not (is_elementwise(step) and in_step and len(groups[place].steps) < _MOST_FUSED):
                place = len(groups)
                shape = step.args[0].shape if step.op in REDUCTIONS else step.shape
                groups.append(Group("loop" if is_loop else "call", [], shape))
            groups[place].steps.append(step)
            for arg in step.args:
                use(base_of(arg), place, is_loop and arg.op not in VIEWS and arg.shape == groups[place].shape)
    for group in groups:
        group.steps.reverse()
    return groups[::-1]


def _merge_loops(groups: list[Group]) -> list[Group]:
    """Loops over one shape that share an array become one, unless a kernel of another kind comes between them."""
    merged: list[Group] = []
    made_in: dict[Variable, int] = {}
    read_in: dict[Variable, int] = {}
    barrier = 0
    for group in groups:
        place = len(merged)
        if group.kind == "loop" and group.shape:
            needs = group.operands()
            earliest = max([barrier, *(made_in.get(base_of(arg), 0) for arg in needs)])
            sharing = (
                places.get(arg, -1) for arg in needs if arg.shape == group.shape for places in (made_in, read_in)
            )
            choices = sorted({each for each in sharing if each >= earliest})
            place = next((each for each in choices if _can_follow(group, merged[each])), place)
            read_in |= dict.fromkeys(needs, place)
        elif group.kind != "loop" and group.steps[0].op is not ASSEMBLE:
            barrier = place
        made_in |= dict.fromkeys(group.steps, place)
        if place == len(merged):
            merged.append(group)
        else:
            merged[place].steps += group.steps
    return merged


def _can_follow(group: Group, earlier: Group) -> bool:
    both = Group("loop", earlier.steps + group.steps)
    if earlier.kind != "loop" or earlier.shape != group.shape or len(both.steps) > _MOST_FUSED:
        return False
    if len({step.params["axis"] for step in both.steps if step.op in REDUCTIONS}) > 1:
        return False
    if sum(arg.size > 1 for arg in both.operands()) > _MOST_STREAMS:
        return False
    members = set(earlier.steps)
    return all(arg in members and arg.op not in REDUCTIONS for arg in group.operands() if base_of(arg) in members)
