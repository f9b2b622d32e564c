"""The first call of each program in cases/loops.py, and the peak memory of its process, with no cache of machine code.

Run `python -m benchmarks.first_calls`.
"""

import resource
import time
from functools import partial

from .cases.loops import PROGRAMS, jax_jit, ours
from .harness import in_new_process

WAYS = {
    "`ag.scan`": ours,
    "JAX's scan": jax_jit,
    "Python loop": partial(ours, in_python=True),
    "uncompiled": partial(ours, in_python=True, compiled=False),
}


def measure(way, name):
    work = WAYS[way](*PROGRAMS[name])
    start = time.perf_counter()
    work.call()
    return time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000


if __name__ == "__main__":
    print(f"| Program | {' | '.join(WAYS)} |\n| --- |{' --- |' * len(WAYS)}")
    for name in PROGRAMS:
        found = (min(in_new_process(measure, way, name) for _ in range(2)) for way in WAYS)
        print(f"| {name} | {' | '.join(f'{seconds:.2f} s, {peak:.0f} MB' for seconds, peak in found)} |", flush=True)
