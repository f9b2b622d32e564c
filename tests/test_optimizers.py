"""Groups, schedules and clipping, plain and compiled."""

import numpy as np
import pytest

import autograd_lite as ag
import nn

from .nn_records import OPTIMIZERS, SCHEDULES
from .oracles import assert_close


def trainer(source, wrap, schedule=None):
    weights = [nn.Parameter(np.linspace(1, 2, size), dtype=dtype) for size, dtype in ((3, "d"), (2, "f"), (4, "d"))]
    groups = [{"params": weights[:2]}, {"params": weights[2], "lr": 0.03}]
    optimizer = eval(f"nn.{source}", {"nn": nn, "p": groups})
    schedule = schedule and eval(f"nn.{schedule}", {"nn": nn, "o": optimizer})

    @wrap
    def step():
        optimizer.zero_grad()
        sum(np.sum(np.sin(w)) for w in weights).backward()
        optimizer.step()
        if schedule:
            schedule.step()

    return weights, optimizer, schedule, step


@pytest.mark.parametrize("source", OPTIMIZERS)
def test_options_may_change_under_a_compiled_step(source):
    runs = []
    for wrap in (lambda f: f, ag.jit):
        weights, optimizer, _, step = trainer(source, wrap)
        for number in range(1, 7):
            optimizer.param_groups[1].update(lr=0.1 / number, weight_decay=0.03 * number)
            step()
        runs.append(weights)
    assert_close(*runs, 1e-5)
    assert "recording 2" not in step.report()
    assert [w.dtype.char for w in weights] == ["d", "f", "d"]


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_a_schedule_compiles_and_resumes(schedule):
    (weights, *plain, plain_step), (compiled, *ours, step) = (
        trainer("Adam(p, 0.1)", w, schedule) for w in (_same, ag.jit)
    )
    for _ in range(11):
        plain_step(), step()
    assert_close([compiled, ours[1].get_last_lr()], [weights, plain[1].get_last_lr()], 1e-5)
    assert step.report().count("recording") <= (5 if "Sequential" in schedule else 1)

    _, *resumed, resumed_step = trainer("Adam(p, 7.0)", _same, schedule)
    for new, old in zip(resumed, plain):
        new.load_state_dict(old.state_dict())
    plain_step(), resumed_step()
    assert resumed[1].get_last_lr() == plain[1].get_last_lr()


def _same(function):
    return function


@pytest.mark.parametrize(
    ("schedule", "formula"),
    [
        ("StepLR(o, 3, 0.5)", lambda t: 0.5 ** (t // 3)),
        ("CosineAnnealingLR(o, 4)", lambda t: (1 + np.cos(np.pi * t / 4)) / 2),
        ("LinearLR(o, 0.2, 1.0, 4)", lambda t: min(0.2 + 0.2 * t, 1)),
        ("LambdaLR(o, lambda t: [1, 2, 3][t % 3])", lambda t: 1 + t % 3),
    ],
)
def test_schedules_follow_their_formulas(schedule, formula):
    _, optimizer, _, step = trainer("SGD(p, 1.0)", _same, schedule)
    for t in range(12):
        assert [group["lr"] for group in optimizer.param_groups] == pytest.approx([formula(t), 0.03 * formula(t)])
        step()


def test_momentum_may_be_switched_on_and_groups_added():
    first, second = nn.Parameter(0.0), nn.Parameter(0.0)
    optimizer = nn.SGD([first], lr=1.0)

    @ag.jit
    def step():
        first.grad = second.grad = 1.0
        optimizer.step()

    step(), step()
    optimizer.param_groups[0]["momentum"] = 0.5
    optimizer.add_param_group({"params": second, "lr": 0.25})
    step(), step()
    assert (first.data, second.data) == (-4.5, -0.5)


def test_a_frozen_parameter_stays_until_it_is_thawed():
    weights, _, _, step = trainer("AdamW(p, 0.1)", ag.jit)
    weights[0].requires_grad = False
    for _ in range(3):
        step()
    assert_close(weights[0], np.linspace(1, 2, 3), 0)
    weights[0].requires_grad = True
    step()
    assert_close(weights[0], np.linspace(1, 2, 3) * 0.999 - [0.1, 0.1, -0.1], 1e-6)


@pytest.mark.parametrize("wrap", [_same, ag.jit])
def test_clipping_a_gradient_whose_square_overflows(wrap):
    weights = [nn.Parameter(np.zeros(1, np.float32)), nn.Parameter(np.float32(0)), nn.Parameter(1.0)]
    weights[0].grad, weights[1].grad = [3e30], 4e30
    assert wrap(lambda: nn.clip_grad_norm_(weights, 1.0))() == pytest.approx(5e30)
    assert_close([each.grad for each in weights], [np.array([0.6]), 0.8, 0], 1e-6)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("nn.SGD([{'params': [w]}, {'params': [w]}])", "two groups"),
        ("nn.SGD([{'lr': 1}])", "params"),
        ("nn.SGD(nn.Sequential(nn.Linear(1, 1)))", r"model.parameters\(\)"),
        ("nn.SGD([w], nesterov=True)", "momentum"),
        ("nn.Adam([w], betas=(0.9, 1))", "betas"),
        ("nn.Adam([w]).param_groups[0].update(lr=np.nan)", "lr"),
        ("nn.Adam([w]).load_state_dict(nn.SGD([w]).state_dict())", "no option 'betas'"),
        ("nn.SGD([w]).load_state_dict(nn.SGD([w, nn.Parameter(1)]).state_dict())", r"\[2\] parameters"),
        ("nn.StepLR(w, 1)", "needs an optimizer"),
        ("nn.OneCycleLR(nn.SGD([w]), 0.1)", "total_steps"),
        ("nn.clip_grad_norm_([w], -1)", "max_norm"),
    ],
)
def test_errors_name_the_cause(source, message):
    with pytest.raises((TypeError, ValueError), match=message):
        eval(source, globals(), {"w": nn.Parameter(1.0)})


def scheduled(source, optimizer, last_epoch=-1):
    return eval(f"nn.{source[:-1]}, last_epoch={last_epoch})", {"nn": nn, "o": optimizer})


def two_groups(lr=1.0):
    return nn.SGD([{"params": nn.Parameter(0.0)}, {"params": nn.Parameter(0.0), "lr": 0.03}], lr, momentum=0.5)


def course(schedule, steps):
    """The rates and momenta before each of so many steps."""
    groups, seen = schedule.optimizer.param_groups, []
    for _ in range(steps):
        seen += [group[name] for group in groups for name in ("lr", "momentum")]
        schedule.step()
    return seen


@pytest.mark.parametrize(
    ("source", "rate"),
    [("ExponentialLR(o, 0.5)", 0.0625), ("CosineAnnealingLR(o, 10)", 0.6545085), ("LinearLR(o, 0.1, 1, 8)", 0.55)],
)
def test_the_rate_after_four_steps_and_a_restart(source, rate):
    first, by_number, by_state = scheduled(source, two_groups()), two_groups(), two_groups()
    course(first, 4)
    for optimizer in (by_number, by_state):
        optimizer.load_state_dict(first.optimizer.state_dict())
    scheduled(source, by_number, last_epoch=3)
    scheduled(source, by_state).load_state_dict(first.state_dict())
    assert [by_number.lr, by_state.lr] == pytest.approx([rate, rate])


@pytest.mark.parametrize("steps", [1, 3, 4, 5, 7, 10])
@pytest.mark.parametrize("source", SCHEDULES)
def test_each_way_to_resume_gives_the_unbroken_run(source, steps):
    first = scheduled(source, two_groups())
    course(first, steps - 1)
    a_step_behind = first.optimizer.state_dict()
    first.step()
    saved, state, expected = first.optimizer.state_dict(), first.state_dict(), course(first, 8)

    def loaded(saved):
        optimizer = two_groups(7.0)
        optimizer.load_state_dict(saved)
        return optimizer

    for optimizer in (loaded(saved), loaded(a_step_behind), two_groups()):
        assert course(scheduled(source, optimizer, steps - 1), 8) == pytest.approx(expected)
    made_late = scheduled(source, loaded(saved))
    made_late.load_state_dict(state)
    made_early = scheduled(source, two_groups(7.0))
    made_early.optimizer.load_state_dict(saved)
    made_early.load_state_dict(state)
    assert course(made_late, 8) == course(made_early, 8) == expected


@pytest.mark.parametrize("by_state", [False, True])
def test_resuming_keeps_edits_and_the_work_of_other_schedules(by_state):
    sources, old, new = ["LinearLR(o, 0.1, 1, 8)", "ConstantLR(o, 0.5, 9)"], two_groups(), two_groups()
    schedules = [scheduled(source, old) for source in sources]
    for schedule in schedules * 4:
        schedule.step()
    old.lr *= 0.3
    new.load_state_dict(old.state_dict())
    resumed = [scheduled(source, new, -1 if by_state else 3) for source in sources]
    for ours, theirs in zip(resumed, schedules if by_state else ()):
        ours.load_state_dict(theirs.state_dict())
    assert new.lr == old.lr


def test_loading_a_schedule_and_its_optimizer_records_nothing_anew():
    _, optimizer, schedule, step = trainer("SGD(p, 0.1)", ag.jit, "LinearLR(o)")
    for _ in range(3):
        step(), step()
        optimizer.load_state_dict(optimizer.state_dict())
        schedule.load_state_dict(schedule.state_dict())
    assert step.report().count("recording") == 1


@pytest.mark.parametrize("given", [set, frozenset, lambda both: [{"params": set(both)}]])
def test_a_set_of_parameters_is_refused(given):
    with pytest.raises(TypeError, match=r"in a set.*Pass a list"):
        nn.SGD(given([nn.Parameter(1.0), nn.Parameter(2.0)]))
