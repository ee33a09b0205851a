#!/usr/bin/env python3
"""Runs the two builds of sweep.cpp in turns, and prints the cases from the lowest ratio of speeds up.

With --growth it runs Spool's alone, at one size and at ten times that, and prints the cases that grew most.
"""

import argparse
import math
import os
import statistics
import subprocess
import sys

from compare import KEEP_MEMORY


def run(command: list[str], environment: dict[str, str], results: dict[str, tuple[float, float]]) -> None:
    """Keeps each case's least time, and its checksum."""
    for line in subprocess.check_output(command, text=True, env=os.environ | environment).splitlines():
        name, time, checksum = line.split()
        results[name] = min(float(time), results.get(name, (math.inf, 0))[0]), float(checksum)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("spool")
    parser.add_argument("libtorch")
    parser.add_argument("pattern", nargs="?", default=".", help="a regular expression for the cases to run")
    parser.add_argument("--threads", default="2")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--growth", action="store_true")
    options = parser.parse_args()

    threads = {"SPOOL_NUM_THREADS": options.threads, "OMP_NUM_THREADS": options.threads}
    other = [options.spool, options.pattern, "10"] if options.growth else [options.libtorch, options.pattern]
    ours: dict[str, tuple[float, float]] = {}
    theirs: dict[str, tuple[float, float]] = {}
    for turn in range(options.rounds):
        run([options.spool, options.pattern], threads, ours)
        run(other, threads | ({} if turn % 2 else KEEP_MEMORY), theirs)

    ratios = {name: theirs[name][0] / ours[name][0] for name in ours if name in theirs}
    for name in sorted(ratios, key=ratios.__getitem__, reverse=options.growth):
        print(f"{name:48}{ours[name][0]:12.1f}{theirs[name][0]:12.1f}{ratios[name]:9.2f}")
    if options.growth:
        return 0
    slow = sum(ratio < 0.8 for ratio in ratios.values())
    mean = statistics.geometric_mean(ratios.values())
    print(f"{slow} of {len(ratios)} are under 0.8; the geometric mean is {mean:.2f}")
    # LibTorch rounds some running results to bfloat16 as it goes.
    wrong = [n for n in ratios if "bf16" not in n and not math.isclose(ours[n][1], theirs[n][1], rel_tol=1e-3)]
    if wrong:
        print("the results differ in:", *wrong, file=sys.stderr)
    return 1 if wrong else 0


if __name__ == "__main__":
    sys.exit(main())
