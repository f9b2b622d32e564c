"""The examples and the README run, and say what is so."""

import re
import runpy
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("name", ["digits", "lotka_volterra", "gaussian_process"])
def test_an_example_reaches_its_result(name, monkeypatch, capsys):
    """Each raises if it does not."""
    monkeypatch.setattr(sys, "argv", [name])
    runpy.run_path(str(ROOT / "examples" / f"{name}.py"))
    printed = capsys.readouterr().out
    assert re.search(r"gradcheck: pass|fitted rates|log likelihood", printed)
    if name == "digits":
        assert "is compiled" in printed
        assert "grad norm" in Path("digits.svg").read_text(encoding="utf-8")


def test_the_readmes_example_prints_what_it_says(capsys):
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(encoding="utf-8"), re.DOTALL)
    exec(code, {})
    assert capsys.readouterr().out.splitlines() == re.findall(r"print.*# (.*)", code)
    assert Path("neuron.svg").exists()


def test_the_table_of_numpy_functions_is_current():
    script = runpy.run_path(str(ROOT / "docs" / "make_numpy_table.py"))
    assert script["PAGE"].read_text(encoding="utf-8") == script["page"]()
