"""The gradient checker: from a call, through the comparison and the diagnosis, to a report."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from .calls import Call, as_call
from .comparison import Comparison
from .diagnosis import in_graph, in_numbers, sizes_around
from .findings import curve_of, report_on
from .mistakes import Mistake
from .report import Report
from .steps import claimed_steps, subject_of_step
from .subjects import HandWritten, RuleError, Subject, gradient_function
from .tracing import trace_of


def gradcheck(
    f: Any,
    *inputs: Any,
    grad: Any = None,
    order: int = 1,
    loss: Callable[..., Any] | None = None,
    intermediates: Any = None,
    same_draws: bool = False,
) -> Report:
    """Check the gradient of `f(*inputs)` against finite differences, and name the likely mistake.

    Inputs may be numbers, arrays, Values and modules, in nested lists and dicts. Integers are held
    fixed. The verdict is "pass", "fail" or "inconclusive", and only a pass is truthy.

    - `grad`: a hand-written gradient of a plain NumPy `f`, or a function of the inputs that returns
      it: for the first input, as a tuple with one for each, or as a dict by name.
    - `intermediates`: gradients of variables inside `f`, by name. They may also be in `grad`'s dict.
    - `loss`: checks `loss(f(x), y)` for the inputs `x, y`, where `f` is a module.
    - `order=2` checks second derivatives too.
    - `same_draws` gives every call the same random numbers, so that dropout can be checked.

    >>> ag.gradcheck(lambda x: np.sum(np.sin(x)), np.array([1.0, 2.0])).verdict
    'pass'
    >>> ag.gradcheck(lambda x: 1e-8 * x**2, 3.0, grad=lambda x: -2e-8 * x)
    gradcheck: fail
    input  checked  wrong  gradient  differences
    x      1        1      -6e-08    6e-08 ± ...
    Likely mistake in x: the sign is flipped.
    """
    if order not in (1, 2):
        raise ValueError(f"gradcheck checks derivatives of order 1 or 2, not {order!r}.")
    if order == 2 and grad is not None:
        raise ValueError(
            "order=2 needs a function of Values. To check a hand-written Hessian, pass f=gradient, grad=hessian."
        )
    if intermediates is not None and grad is None:
        raise ValueError("intermediates= goes with grad=, which gives the gradients of the inputs.")
    call = as_call(f, inputs, loss)
    subject = Subject(call) if grad is None else HandWritten(call, grad, intermediates)
    with np.errstate(all="ignore"), subject.state:
        report = _check(subject, same_draws)
        return _with_second_order(report, subject) if order == 2 and report else report


def _is_random(subject: Subject, calls: int) -> bool:
    repeats = (subject.evaluate(rewind=False) for _ in range(calls))
    return not all(np.array_equal(outputs, subject.outputs, equal_nan=True) for outputs in repeats)


def _check(subject: Subject, same_draws: bool) -> Report:
    subject.prepare()
    if not np.isfinite(subject.outputs).all():
        return Report("inconclusive", remarks=["The function is NaN or infinite here. Check it at another point."])
    if subject.state.draws_random_numbers and not same_draws and _is_random(subject, 30):
        remedy = "Pass same_draws=True to give each call the same random numbers, or switch dropout off with .eval()."
        return Report("inconclusive", remarks=[f"The function is random: two calls gave different results. {remedy}"])

    def varies(calls: int) -> bool:
        return any(not np.array_equal(subject.evaluate(), subject.outputs) for _ in range(calls))

    unrepeatable = (
        "The function is random, or keeps a state: two calls gave different results. Seed its random numbers."
    )
    if varies(2):
        return Report("inconclusive", remarks=[unrepeatable])
    try:
        comparison = Comparison(subject)
        if comparison.unsteady.any() and subject.single:  # part of it stays in float32, and the rest has hidden that
            comparison = Comparison(subject, coarse=True)
    except RuleError as error:
        if "shape" not in str(error):
            raise error.__cause__ or error from None
        return Report("fail", mistakes=[Mistake("shape", f"a wrong shape. {error}", ("the backward pass",))])
    report = report_on(comparison)
    if not report and varies(20):
        return Report("inconclusive", remarks=[unrepeatable])
    report.curve = None if comparison.misshapen else curve_of(comparison)

    if isinstance(subject, HandWritten):
        _diagnose_by_hand(report, subject, comparison)
    elif report.verdict == "fail":
        report.mistakes = in_graph(comparison, sizes_around(subject))
    return report


def _diagnose_by_hand(report: Report, subject: HandWritten, comparison: Comparison) -> None:
    if not subject.steps and report.verdict != "fail":
        return
    trace, sizes, ignored = trace_of(subject), sizes_around(subject), list[str]()
    rows = []
    for name, node, claim in claimed_steps(subject.steps, trace, ignored) if subject.steps else ():
        assert trace is not None
        step = subject_of_step(name, node, claim, trace)
        step.single = subject.single
        with step.state:
            step.prepare()
            findings = Comparison(step)
            rows += (on_step := report_on(findings)).rows
            if on_step.verdict == "fail" and report.first_wrong_step is None:
                report.verdict, report.first_wrong_step = "fail", name
                report.mistakes = in_numbers(findings, trace, sizes, node)
            elif not on_step and report:
                report.verdict, report.remarks = on_step.verdict, report.remarks + on_step.remarks
    if ignored and trace is not None:
        known = ", ".join([name for name, node in trace.named.items() if node.args][:20]) or "none"
        raise ValueError(f"{', '.join(ignored)}: not an input of f, nor a variable in it. Its variables are: {known}.")

    if report.verdict == "fail" and report.first_wrong_step is None:
        report.mistakes = in_numbers(comparison, trace, sizes)
        if rows and report.mistakes:
            report.first_wrong_step = report.mistakes[0].where[0]
    report.rows = rows + report.rows


def _with_second_order(first: Report, subject: Subject) -> Report:
    inputs = {variable.name: variable.value for variable in subject.variables}
    gradient = Subject(Call(gradient_function(subject), inputs), subject.call)
    gradient.single = subject.single
    with gradient.state:
        second = _check(gradient, same_draws=True)
    second.rows = first.rows + [
        row._replace(name=f"{row.name}, order 2", worst=row.worst.replace("output", "gradient")) for row in second.rows
    ]
    second.remarks = list(dict.fromkeys(first.remarks + second.remarks))
    if second.verdict == "fail":
        second.remarks.append("The first derivatives are right: it is their own derivatives that are wrong.")
    return second
