"""Has Graphviz lay out a graph and draw it.

Graphviz is not thread-safe, and its libraries write straight to stderr, so it runs in a process of its own.
"""

from __future__ import annotations

import html
import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

# pygraphviz brings Graphviz's libraries but not its `dot` program. This stands in for it.
_DOT_IN_PYTHON = """
import sys
_, folder, engine, format, *defaults = sys.argv
sys.path.append(folder)
import pygraphviz
graph = pygraphviz.AGraph(string=sys.stdin.buffer.read().decode())
for key, value in (default[2:].split("=") for default in defaults):
    graph.graph_attr[key] = graph.graph_attr.get(key) or value
sys.stdout.buffer.write(graph.draw(format=format[2:], prog=engine[2:]))
"""
_PNG_DEFAULTS = ("-Gdpi=144", "-Gsize=80")  # the size is a limit, in inches
_FONT_SETTINGS = """<fontconfig><dir>{fonts}</dir><cachedir>{cache}</cachedir><match>
<edit name="family" mode="append"><string>DejaVu Sans</string></edit></match></fontconfig>"""

_has_font = False


def draw(source: str, format: str, engine: str) -> bytes:
    """The contents of an SVG, PNG or PDF file, from a graph in the DOT language."""
    options = [f"-K{engine}", f"-T{format}", *(_PNG_DEFAULTS if format == "png" else ())]
    if format == "svg" or _finds_a_font():  # an SVG's text is drawn by the program that shows it
        return _run_dot(source, options)
    if not ((matplotlib := find_spec("matplotlib")) and matplotlib.origin):
        raise RuntimeError(
            f"A {format.upper()} needs a font, and none is installed. Save an .svg, or install a font "
            "(`apt install fonts-dejavu-core`), or `pip install matplotlib`, whose font will then be used."
        )
    fonts = Path(matplotlib.origin).parent / "mpl-data" / "fonts" / "ttf"
    with TemporaryDirectory() as folder:
        settings = Path(folder, "fonts.conf")
        settings.write_text(_FONT_SETTINGS.format(fonts=html.escape(str(fonts)), cache=html.escape(folder)), "utf-8")
        return _run_dot(source, options, FONTCONFIG_FILE=str(settings))


def _finds_a_font() -> bool:
    """With no font, Graphviz draws every letter as the same empty box. Only a yes is remembered."""
    global _has_font
    if not _has_font:
        a, b = (_run_dot(f"graph {{ {letter} }}", ["-Kdot", "-Tpng"]) for letter in "AB")
        _has_font = a != b
    return _has_font


def _dot_command() -> list[str]:
    with suppress(ImportError):
        import pygraphviz

        if sys.executable and not hasattr(sys, "frozen"):  # a frozen program's executable is not Python
            return [sys.executable, "-P", "-S", "-c", _DOT_IN_PYTHON, str(Path(pygraphviz.__file__).parents[1])]
    if program := shutil.which("dot"):
        return [program]
    raise ModuleNotFoundError(
        "Pictures need Graphviz. Install it with `pip install pygraphviz`, or install its `dot` program "
        "(https://graphviz.org/download). Saving a .dot file, and ag.explore, need neither."
    )


def _run_dot(source: str, options: Sequence[str], **environment: str) -> bytes:
    command = [*_dot_command(), *options]
    done = subprocess.run(command, input=source.encode(), capture_output=True, env=os.environ | environment)
    # The font library that comes with pygraphviz is older than many systems' settings, and harmlessly says so.
    lines = done.stderr.decode(errors="replace").splitlines()
    complaints = "\n".join(line for line in lines if line and not line.startswith("Fontconfig"))
    if done.returncode:
        raise ValueError(f"Graphviz could not draw the picture (exit status {done.returncode}).\n{complaints}")
    if complaints:
        print(complaints, file=sys.stderr)
    return done.stdout
