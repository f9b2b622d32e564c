"""Each floor of the project imports only from the floors below it."""

import ast
import importlib.util
import inspect
from pathlib import Path

import pytest

import autograd_lite as ag
import nn

ROOT = Path(__file__).parents[1]
BELOW = {
    "ops": set(),
    "support": set(),
    "engine": {"ops"},
    "functions": {"engine", "ops"},
    "transforms": {"engine", "ops"},
    "compiler": {"engine", "ops"},
    "render": set(),
    "inspection": {"render", "transforms", "compiler", "engine", "ops"},
    "check": {"render", "transforms", "compiler", "engine", "ops"},
    "exercises": {"check", "inspection", "render"},
}


def imports(path):
    package = ".".join(path.relative_to(ROOT).parts[:-1])
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def sources(package):
    paths = sorted(set((ROOT / package).rglob("*.py")) - {ROOT / "autograd_lite" / "__init__.py"})
    return pytest.mark.parametrize("path", paths, ids=[str(path.relative_to(ROOT)) for path in paths])


@sources("autograd_lite")
def test_a_floor_imports_only_from_below(path):
    floor = path.relative_to(ROOT).parts[1].removesuffix(".py")
    used = [[*name.split("."), ""] for name in imports(path)]
    assert {parts[1] for parts in used if parts[0] == "autograd_lite"} <= BELOW[floor] | {floor, "support"}
    assert "nn" not in {parts[0] for parts in used}


@sources("nn")
def test_nn_uses_only_public_names(path):
    assert not [name for name in imports(path) if name.startswith("autograd_lite.")]
    private = {name for name in dir(ag.Value) if name.startswith("_") and not name.startswith("__")}
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Attribute):
            assert node.attr in ag.__all__ if getattr(node.value, "id", None) == "ag" else node.attr not in private


@pytest.mark.parametrize("package", [ag, nn])
def test_each_public_name_has_an_example(package):
    assert not [name for name in package.__all__ if ">>>" not in (inspect.getdoc(getattr(package, name)) or "")]
