import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pytest

import autograd_lite as ag
from autograd_lite import Value


def texts(picture):
    return [each.text for each in ElementTree.fromstring(picture.render()).iter("{http://www.w3.org/2000/svg}text")]


def test_each_node_shows_op_name_value_and_gradient():
    a, w = Value(3.0, "a"), Value(np.ones((2, 3)), "w")
    y = (w * a).sum() - 1
    y.label = "y"
    assert texts(ag.draw(y)).count("no grad") == 5
    y.backward()
    a.data = 100
    assert texts(ag.draw(y)) == [
        *("a", "3", "grad 6"),
        *("×", "shape (2, 3)", "grad norm 2.45"),
        *("w", "shape (2, 3)", "grad norm 7.35"),
        *("sum", "18", "grad 1"),
        *("y", "− 1", "17", "grad 1"),
    ]


@pytest.mark.parametrize("label", ["a\\", "<f> <g>", "a:b", "</script>", "größe", '\\N "x" &amp; & ]]> |{}', "<b>x"])
def test_labels_are_shown_as_typed(label):
    with ag.scope(label):
        y = Value(1.0, label) * Value(2.0, label, requires_grad=False)
    assert texts(ag.draw(y)).count(label) == 3


def test_all_formats_without_graphviz_on_the_path(tmp_path):
    code = (
        "import autograd_lite as ag\nfor end in 'svg', 'png', 'pdf', 'dot': ag.draw(ag.Value(1.0) * 2).save('y.' + end)"
    )
    subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, env={"PATH": "", "PYTHONPATH": ag.__path__[0] + "/.."}, check=True
    )
    for suffix, start in {"svg": b"<?xml", "png": b"\x89PNG", "pdf": b"%PDF", "dot": b"digraph"}.items():
        assert (tmp_path / f"y.{suffix}").read_bytes().startswith(start)


def test_a_restyled_picture_is_rendered_so():
    picture = ag.draw(Value(1.0) * 2)
    picture.graph.graph_attr["label"] = "my title"
    assert "my title" in texts(picture)
    assert "my title" in picture._repr_svg_()


def test_a_large_tangle_is_cut_and_drawn_the_same_each_time():
    def tangle():
        rng, values = np.random.default_rng(0), [Value(1.0)]
        for _ in range(5000):
            values.append(values[-1] * values[rng.integers(len(values))])
        return ag.draw(values[-1])

    shown = texts(tangle())
    assert shown.count("no grad") + int(next(t for t in shown if "earlier" in t).split()[0].replace(",", "")) == 5001
    assert shown.count("no grad") <= 200
    assert tangle().source == tangle().source


def test_one_op_with_very_many_arguments():
    assert "5,000 earlier values" in texts(ag.draw(np.stack([Value(1.0) for _ in range(5000)]).sum()))


def test_errors_name_the_cause(tmp_path):
    with pytest.raises(TypeError, match="ndarray"):
        ag.draw(np.ones(2))
    (tmp_path / "y.txt").write_text("kept")
    with pytest.raises(ValueError, match="svg, png, pdf, dot"):
        ag.draw(Value(1.0)).save(tmp_path / "y.txt")
    assert (tmp_path / "y.txt").read_text() == "kept"
