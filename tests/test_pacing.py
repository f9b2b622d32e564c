"""The choice between working alone and with helper threads, on made-up timings."""

import numpy as np
import pytest

from autograd_lite.compiler.cpu.pacing import Pacer


def mean_time(pacer, alone, helped, calls=6000):
    noise, total = np.random.default_rng(0).uniform(0.95, 1.05, calls), 0.0
    for factor in noise:
        seconds = factor * (helped if pacer.wants_help[0] else alone)
        pacer.note(seconds)
        total += seconds
    return total / calls


@pytest.mark.parametrize("helped", [0.5, 0.8, 1.3, 3.0])
def test_the_quicker_way_is_taken(helped):
    assert mean_time(Pacer(), 1.0, helped) < 1.03 * min(1.0, helped)


def test_it_follows_a_busy_neighbour_that_comes_and_goes():
    pacer = Pacer()
    for helped in [0.5, 3.0, 0.5, 3.0]:
        mean_time(pacer, 1.0, helped, calls=1500)
        assert mean_time(pacer, 1.0, helped) < 1.03 * min(1.0, helped)
