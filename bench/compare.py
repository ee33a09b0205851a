#!/usr/bin/env python3
"""Runs the two builds of workloads.cpp in turns, and prints their times and ratios as a Markdown table."""

import argparse
import json
import math
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

# With these, glibc keeps LibTorch's large buffers from step to step. It is tried both ways.
KEEP_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(2**30), "MALLOC_TRIM_THRESHOLD_": str(2**32)}
CHECKSUM_TOLERANCE = 2e-3


@dataclass
class Best:
    microseconds: float = math.inf
    checksum: float = math.nan
    megabytes: float = math.nan


def run(
    program: list[str], pattern: str, environment: dict[str, str], results: dict[str, Best], seconds: float = 0.15
) -> None:
    command = [*program, f"--benchmark_filter={pattern}", "--benchmark_format=json", f"--benchmark_min_time={seconds}"]
    report = subprocess.run(command, env=os.environ | environment, check=True, stdout=subprocess.PIPE).stdout
    if not report:
        sys.exit(f"no workload matches '{pattern}'")
    for row in json.loads(report)["benchmarks"]:
        best = results.setdefault(row["name"].split("/")[0], Best())
        best.microseconds = min(best.microseconds, row["real_time"])  # noise only adds time
        best.checksum = row.get("checksum", math.nan)
        best.megabytes = row.get("megabytes", math.nan)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("spool")
    parser.add_argument("libtorch")
    parser.add_argument("pattern", nargs="?", default=".", help="a regular expression for the workloads to run")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=6)
    parser.add_argument("--jax", metavar="PYTHON", help="a Python with JAX, to time the replays' twins as well")
    options = parser.parse_args()

    threads = {"SPOOL_NUM_THREADS": str(options.threads), "OMP_NUM_THREADS": str(options.threads)}
    ours: dict[str, Best] = {}
    theirs: dict[str, Best] = {}
    jitted: dict[str, Best] = {}
    for turn in range(options.rounds):
        run([options.spool], options.pattern, threads, ours)
        run([options.libtorch], options.pattern, threads | (KEEP_MEMORY if turn % 2 else {}), theirs)
        if options.jax:
            run([options.jax, str(Path(__file__).with_name("jax_steps.py"))], options.pattern, threads, jitted)

    print("| workload | Spool, µs | LibTorch, µs | ratio |\n|---|--:|--:|--:|")
    for name, best in ours.items():
        peer = theirs[name].microseconds
        print(f"| `{name}` | {best.microseconds:,.0f} | {peer:,.0f} | {peer / best.microseconds:.1f} |")
    if jitted:
        print("\n| workload | Spool, µs | jax.jit, µs | ratio |\n|---|--:|--:|--:|")
    for name, best in jitted.items():
        own = ours[name].microseconds
        print(f"| `{name}` | {own:,.0f} | {best.microseconds:,.0f} | {best.microseconds / own:.1f} |")
    print("\n| workload | Spool, MB | LibTorch, MB |\n|---|--:|--:|")
    for name in (name for name in ours if name.startswith(("step_", "replay_"))):
        # In a process of its own, and so briefly that the workload is set up only once.
        peaks: list[dict[str, Best]] = [{}, {}]
        for program, results in zip((options.spool, options.libtorch), peaks, strict=True):
            run([program], f"^{name}/", threads, results, seconds=1e-9)
        print(f"| `{name}` | {peaks[0][name].megabytes:.1f} | {peaks[1][name].megabytes:.1f} |")
    wrong = [name for name, best in ours.items() if not abs(best.checksum - theirs[name].checksum) < CHECKSUM_TOLERANCE]
    if wrong:
        print("the results differ in:", *wrong, file=sys.stderr)
    return 1 if wrong else 0


if __name__ == "__main__":
    sys.exit(main())
