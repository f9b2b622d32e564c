"""Times autograd_lite beside its peers, and prints how many times as fast it is."""

import argparse

from .cases import gradients, scalars, training, transforms
from .harness import Bench

SUITES = {"training": training, "scalars": scalars, "gradients": gradients, "transforms": transforms}


def duration(seconds):
    return f"{seconds * 1e6:,.1f} µs" if seconds < 1e-3 else f"{seconds * 1e3:,.2f} ms"


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="suite", help=f"any of: {', '.join(SUITES)} (default: all)")
    parser.add_argument("--only", default="", help="run just the cases whose name contains this")
    options = parser.parse_args()
    if unknown := set(options.suites) - set(SUITES):
        parser.error(f"no such suite: {', '.join(unknown)}")

    for suite in options.suites or SUITES:
        print(f"\n| {suite} | ours | peer | times as fast |\n| --- | --- | --- | --- |")
        with Bench() as bench:
            for case in SUITES[suite].CASES:
                if options.only in case.name:
                    results = bench.measure(case)
                    for ours, peer in case.ratios:
                        (mine, _), (theirs, _) = results[ours], results[peer]
                        cells = [case.name, f"{ours} {duration(mine)}", f"{peer} {duration(theirs)}"]
                        print(f"| {' | '.join(cells)} | {theirs / mine:.1f} |", flush=True)
                    if "jax.jit" in results:
                        (_, mine), (_, theirs) = results["compiled"], results["jax.jit"]
                        cells = [case.name, f"first call {duration(mine)}", f"jax.jit {duration(theirs)}"]
                        print(f"| {' | '.join(cells)} | {theirs / mine:.1f} |", flush=True)


if __name__ == "__main__":
    main()
