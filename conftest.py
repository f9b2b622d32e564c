"""Gives the examples in docstrings the names that the README imports."""

import numpy as np
import pytest

import autograd_lite as ag
import nn


@pytest.fixture(autouse=True)
def _doctest_names(doctest_namespace):
    doctest_namespace.update(np=np, ag=ag, nn=nn, Value=ag.Value)


@pytest.fixture(autouse=True)
def _in_a_temporary_folder(request, monkeypatch):
    """Examples save pictures where they run."""
    if request.path.suffix == ".md" or request.path.name == "test_examples.py":
        monkeypatch.chdir(request.getfixturevalue("tmp_path"))
