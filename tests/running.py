"""Runs an example as `python examples/name.py` would, but in this process."""

import contextlib
import io
import runpy
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

EXAMPLES = Path(__file__).parents[1] / "examples"


@contextlib.contextmanager
def examples_on_the_path():
    with mock.patch.object(sys, "path", [str(EXAMPLES), *sys.path]):
        yield


def run_example(name, *arguments, folder):
    """Its variables, and what it `printed`. An example raises SystemExit if it misses its figure."""
    with (
        examples_on_the_path(),
        mock.patch.object(sys, "argv", [name, *map(str, arguments)]),
        contextlib.chdir(folder),
        contextlib.redirect_stdout(io.StringIO()) as printed,
    ):
        variables = runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
    return SimpleNamespace(**variables, printed=printed.getvalue())
