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
