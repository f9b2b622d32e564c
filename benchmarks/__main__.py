"""Times autograd_lite beside its peers, and prints how many times as fast it is."""

import argparse

from .cases import arrays, gradients, scalars, training, transforms
from .harness import Bench

SUITES = {"training": training, "arrays": arrays, "scalars": scalars, "gradients": gradients, "transforms": transforms}


def duration(seconds):
    return f"{seconds * 1e6:,.1f} µs" if seconds < 1e-3 else f"{seconds * 1e3:,.2f} ms"


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="suite", help=f"any of: {', '.join(SUITES)} (default: all)")
    parser.add_argument("--only", default="", help="run just the cases whose name contains this")
    parser.add_argument(
        "--skip", action="append", default=[], metavar="PEER", help="leave out a peer, as torch.compile"
    )
    options = parser.parse_args()
    if unknown := set(options.suites) - set(SUITES):
        parser.error(f"no such suite: {', '.join(unknown)}")

    for suite in options.suites or SUITES:
        print(f"\n| {suite} | ours | peers | times as fast |\n| --- | --- | --- | --- |")
        with Bench() as bench:
            for case in SUITES[suite].CASES:
                if options.only in case.name:
                    peers = {name: forms for name, forms in case.peers.items() if name not in options.skip}
                    report(case, bench.measure(case._replace(peers=peers)))


def report(case, results):
    def row(mine, label, theirs):
        listed = ", ".join(f"{peer} {duration(seconds)}" for peer, seconds in theirs.items())
        ratio = f"{min(theirs.values()) / mine:.2f}" if theirs else ""
        print(f"| {case.name} | {label} {duration(mine)} | {listed} | {ratio} |", flush=True)

    for ours, *peers in case.ratios:
        row(results[ours][0], ours, {peer: results[peer][0] for peer in peers if peer in results})
    if "compiled" in results:
        row(results["compiled"][1], "first call", {peer: results[peer][1] for peer in results if "jax" in peer.lower()})


if __name__ == "__main__":
    main()
