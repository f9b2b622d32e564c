"""Exercises in backpropagation, marked by the gradient checker. `course` lists them, and each is an attribute.

>>> ag.exercises.square
Exercise 1: One scalar op
Differentiate the function by x.
  1  def forward(x):
  2      return 3 * x**2
Write backward(x) in NumPy, to return dx.
>>> ag.exercises.square.check(lambda x: 6 * x)
One scalar op: right
It passed on 5 sets of random inputs.
"""

from __future__ import annotations

import tomllib
from importlib.resources import files
from typing import Any

from ..inspection.worksheet import worksheet
from ..render.table import html_table, text_table
from .exercise import Exercise, Mark
from .puzzles import Puzzle

__all__ = ["Exercise", "Mark", "Puzzle", "course", "find_the_bug", "get", "worksheet"]


class Course(tuple[Exercise, ...]):
    """The exercises, easiest first."""

    def _table(self) -> list[list[str]]:
        return [["number", "name", "topic"], *([str(each.number), each.name, each.title] for each in self)]

    def __repr__(self) -> str:
        return text_table(self._table())

    def _repr_html_(self) -> str:
        return html_table(self._table())


_RECORDS = tomllib.loads(files(__name__).joinpath("course.toml").read_text(encoding="utf-8"))
course = Course(Exercise(number, *record) for number, record in enumerate(_RECORDS.items(), 1))


def get(which: int | str) -> Exercise:
    """The exercise with this number or name.

    >>> ag.exercises.get(7) is ag.exercises.get("matmul") is ag.exercises.matmul
    True
    """
    for exercise in course:
        if which in (exercise.number, exercise.name):
            return exercise
    raise ValueError(f"There is no exercise {which!r}. Give a number up to {len(course)}, or one of {list(_RECORDS)}.")


def find_the_bug(seed: Any = None, exercise: int | str | Exercise | None = None) -> Puzzle:
    """A backward pass with one wrong line, from one exercise or from any. The same seed gives the same puzzle.

    >>> puzzle = ag.exercises.find_the_bug(0, "relu")
    >>> bool(puzzle.guess(3)), bool(puzzle.guess(2))
    (False, True)
    """
    if exercise is None:
        return Puzzle(course, seed)
    return Puzzle([exercise if isinstance(exercise, Exercise) else get(exercise)], seed)


def __getattr__(name: str) -> Exercise:
    if name not in _RECORDS:
        raise AttributeError(f"There is no exercise {name!r}. Print ag.exercises.course for the list.")
    return get(name)


def __dir__() -> list[str]:
    return [*__all__, *_RECORDS]
