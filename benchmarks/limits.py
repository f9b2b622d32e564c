"""Import time, peak memory, a busy neighbour, and how near the machine's limits we come. It needs Linux."""

import ctypes
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import pairwise

import numpy as np

import autograd_lite as ag
from autograd_lite.compiler.cpu.emit.builder import Code, Module
from autograd_lite.compiler.cpu.llvm import MachineCode, host
from autograd_lite.compiler.passes.buffers import Axis

from .cases import arrays, gradients, training

CORES = len(os.sched_getaffinity(0))
STEPS = {case.name: case for case in training.CASES}
WIDE = ["MLP 784-256-128-10, batch 128", "MLP 1024-1024-1024-10, batch 512", "CNN 1-16-32 on 28×28, batch 64"]


def in_a_new_process(code):
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}  # an installed package has its bytecode
    return float(subprocess.check_output([sys.executable, "-c", code], stderr=subprocess.DEVNULL, env=environment))


def seconds_for(call, seconds=1.0):
    """The mean, so that stalls count."""
    call()
    calls, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < seconds:
        call()
        calls += 1
    return elapsed / calls


def import_times():
    for modules in ("autograd_lite, nn", "numpy", "torch", "jax"):
        code = f"import time; start = time.perf_counter(); import {modules}; print(time.perf_counter() - start)"
        print(f"import {modules}: {statistics.median(in_a_new_process(code) for _ in range(7)) * 1e3:.0f} ms")


def first_calls_with_a_cache():
    """In a new process, so that each includes loading LLVM."""
    for module, case in [
        (training, training.CASES[0]),
        (training, STEPS[WIDE[2]]),
        *((arrays, x) for x in arrays.CASES),
    ]:
        times = []
        for _ in range(7):
            with tempfile.TemporaryDirectory() as folder:
                code = (
                    f"import os, time; from {module.__name__} import CASES\n"
                    f"os.environ['AUTOGRAD_LITE_CACHE'] = {folder!r}\n"
                    f"call = CASES[{module.CASES.index(case)}].ours['compiled']().call\n"
                    "start = time.perf_counter(); call(); print(time.perf_counter() - start)"
                )
                times.append([in_a_new_process(code), in_a_new_process(code)])
        empty, warm = np.min(times, 0) * 1e3
        print(f"first call of {case.name}: {empty:.0f} ms, or {warm:.0f} with a warm cache ({warm / empty:.2f})")


def peak_memory():
    for name in WIDE:
        peaks = []
        for engine in ("ours['compiled']", "ours['plain']", "peers['PyTorch'][1]", "peers['jax.jit'][0]"):
            code = (
                f"from benchmarks.cases.training import CASES; work = CASES[{list(STEPS).index(name)}].{engine}()\n"
                "for _ in range(50): work.numbers(work.call())\n"
                "print(next(line.split()[1] for line in open('/proc/self/status') if 'VmHWM' in line))"
            )
            peaks.append(in_a_new_process(code) / 1024)
        print("peak memory of {}: compiled {:.0f} MB, plain {:.0f}, PyTorch {:.0f}, JAX {:.0f}".format(name, *peaks))


def memory_over_a_million_calls():
    def resident():
        with open("/proc/self/statm") as file:
            return int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")

    step = training.CASES[0].ours["compiled"]().call
    seconds_for(step, 0.5)
    before = resident()
    for _ in range(1_000_000):
        step()
    print(f"growth over a million compiled steps: {(resident() - before) / 1024:.0f} kB")


def beside_a_busy_process():
    for name, case in STEPS.items():
        step = case.ours["compiled"]().call
        alone = seconds_for(step)
        with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as neighbour:
            beside = seconds_for(step, 2.0)
            neighbour.kill()
        print(f"{name}: {beside / alone:.2f} times as long beside a busy process")


def once_settled(call):
    time.sleep(0.2)  # BLAS's threads spin for a while before they sleep
    return seconds_for(call, 0.05)


def compiled_beside_plain():
    """For the gradients of every family of ops that take over 20 µs."""
    ratios = {}
    for case in gradients.CASES:
        plain = case.ours["plain"]().call
        compiled = partial(ag.jit(plain.func), *plain.args)
        before, after = np.median([[once_settled(plain), once_settled(compiled)] for _ in range(3)], 0)
        if before > 20e-6:
            ratios[case.name] = before / after
    least = ", ".join(f"{name}: {ratios[name]:.2f}" for name in sorted(ratios, key=ratios.get)[:6])
    print(
        f"compiled is {np.median([*ratios.values()]):.1f} times as fast in the median of {len(ratios)}; least {least}"
    )


def peak_flops():
    """Of float32 multiply-adds that wait for nothing, on all cores."""
    machine, rounds, chains = host().machine, 20_000_000, 12
    module, single = Module(machine, "peak"), np.dtype(np.float32)
    code, lanes = Code(module), machine.lanes(single)
    starts = [code.constant(chain, single, lanes) for chain in range(chains)]
    for total in code.loop([Axis(rounds, ())], [], lambda _, sums: [x.multiply_add(0.5, 1.0) for x in sums], starts):
        code.lines.append(f"store volatile {total}, ptr %out, align 1")
    code.lines.append("ret void")
    name = module.define(code, "void", ["ptr %out"])
    compiled = MachineCode(host(), [module.source()])
    run, outputs = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(compiled.address(name)), np.empty((CORES, 64), single)
    with ThreadPoolExecutor(CORES) as threads:
        seconds = seconds_for(lambda: list(threads.map(run, [row.ctypes.data for row in outputs])))
    return 2 * lanes * chains * rounds * CORES / seconds


def copying_rate(array):
    """The bytes read and written in a second, when each core copies its part over and over."""

    def rate(part):
        target = part.copy()
        return 2 * part.nbytes / seconds_for(lambda: np.copyto(target, part))

    with ThreadPoolExecutor(CORES) as threads:
        return sum(threads.map(rate, np.array_split(array, CORES)))


def shares_of_the_peak():
    peak, (problem, _) = peak_flops(), STEPS[WIDE[1]].ours["compiled"].args
    weights = [inputs * outputs for inputs, outputs in pairwise(problem.widths)]
    flops = 2 * problem.batch * (3 * sum(weights) - weights[0]) / seconds_for(STEPS[WIDE[1]].ours["compiled"]().call)
    print(f"{WIDE[1]}: {flops / 1e9:.0f} of {peak / 1e9:.0f} GFLOP/s, or {flops / peak:.0%}")

    case = next(case for case in arrays.CASES if "100,000" in case.name)
    call = case.ours["compiled"]().call
    data = call.args[1].ravel()
    rate, limit = 2 * data.nbytes / seconds_for(call), data.nbytes / seconds_for(lambda: data @ data)
    print(f"{case.name}: reads {rate / 1e9:.0f} GB/s, where BLAS's dot reads {limit / 1e9:.0f}, or {rate / limit:.0%}")

    case = next(case for case in arrays.CASES if "Rosenbrock" in case.name)
    call = case.ours["compiled"]().call
    rate, limit = 2 * call.args[0].nbytes / seconds_for(call), copying_rate(call.args[0])
    print(f"{case.name}: moves {rate / 1e9:.0f} GB/s, where a copy moves {limit / 1e9:.0f}, or {rate / limit:.0%}")


if __name__ == "__main__":
    import_times()
    first_calls_with_a_cache()
    peak_memory()
    memory_over_a_million_calls()
    beside_a_busy_process()
    compiled_beside_plain()
    shares_of_the_peak()
