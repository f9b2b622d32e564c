"""Writes the table in numpy.md from the registries. Run `python docs/make_numpy_table.py`."""

import inspect
from collections import defaultdict
from pathlib import Path

from autograd_lite.ops.functions import FUNCTIONS
from autograd_lite.ops.op import UFUNCS
from autograd_lite.ops.special import SCIPY_UFUNCS

PAGE = Path(__file__).with_name("numpy.md")
HEADING = "## What is supported\n"


def listed(names):
    return ", ".join(f"`{name}`" for name in sorted(names))


def parameters(function):
    stars = {inspect.Parameter.VAR_POSITIONAL: "*", inspect.Parameter.VAR_KEYWORD: "**"}
    return ", ".join(stars.get(p.kind, "") + p.name for p in inspect.signature(function).parameters.values())


def table():
    with_gradient = {ufunc.__name__ for ufunc, op in UFUNCS.items() if getattr(op, "differentiable", True)}
    lines = [
        "| Ufuncs (keywords: `dtype`; `out` and `where` with a Value as `out`) | |",
        "| --- | --- |",
        f"| With a gradient | {listed(with_gradient)} |",
        f"| With plain results | {listed({ufunc.__name__ for ufunc in UFUNCS} - with_gradient)} |",
        "| Methods | `outer`, `reduce`, `accumulate`, `reduceat`; `at` of `add`, `subtract`, `maximum` and `minimum` |",
        f"| From `scipy.special` | {listed(SCIPY_UFUNCS)} |",
    ]
    topics = defaultdict(lambda: defaultdict(list))
    for lowering in FUNCTIONS.values():
        topic = lowering.function.__module__.rpartition(".")[2]
        topics[topic][parameters(lowering.function)].append(lowering.name.removeprefix("np."))
    for topic, groups in sorted(topics.items()):
        lines += ["", f"| {topic.capitalize()} | Parameters |", "| --- | --- |"]
        lines += sorted(f"| {listed(names)} | `{signature}` |" for signature, names in groups.items())
    return "\n".join(lines) + "\n"


def page():
    return PAGE.read_text(encoding="utf-8").partition(HEADING)[0] + HEADING + "\n" + table()


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
