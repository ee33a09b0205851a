#!/usr/bin/env python3
"""Runs the two builds of workloads.cpp in turns, and prints their times and ratios as a Markdown table."""

import argparse
import json
import math
import os
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

# With these, glibc keeps LibTorch's large buffers from step to step. It is tried both ways.
KEEP_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(2**30), "MALLOC_TRIM_THRESHOLD_": str(2**32)}
CHECKSUM_TOLERANCE = 2e-3


@dataclass
class Best:
    microseconds: float = math.inf
    checksum: float = math.nan
    megabytes: float = math.nan
    work: dict[str, float] = field(default_factory=dict)  # in bytes and flops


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
        best.work = {unit: row.get(unit, 0) for unit in ("bytes", "flops")}


def share_of_limit(name: str, best: Best, limits: dict[str, float]) -> str:
    """`limits` has the machine's rates, and for some workloads the least seconds that their arithmetic takes."""
    moving = best.work["bytes"] / limits["bytes"]
    computing = max(best.work["flops"] / limits["flops"], limits.get(name, 0))
    share = max(moving, computing) * 1e6 / best.microseconds
    return f"{share:.0%} of {'bandwidth' if moving > computing else 'arithmetic'}" if share > 0 else ""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("spool")
    parser.add_argument("libtorch")
    parser.add_argument("pattern", nargs="?", default=".", help="a regular expression for the workloads to run")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=6)
    parser.add_argument("--jax", metavar="PYTHON", help="a Python with JAX, to time the kernels and replays there too")
    parser.add_argument("--paddle", metavar="PYTHON", help="a Python with PaddlePaddle, for the five kernels")
    options = parser.parse_args()

    threads = {"SPOOL_NUM_THREADS": str(options.threads), "OMP_NUM_THREADS": str(options.threads)}
    ours: dict[str, Best] = {}
    theirs: dict[str, Best] = {}
    peers: dict[str, dict[str, Best]] = {"LibTorch": theirs}
    here = Path(__file__).parent
    scripts = [
        ("jax.jit", options.jax, [str(here / "jax_steps.py")]),
        ("jax.jit", options.jax, [str(here / "peer_kernels.py"), "jax"]),
        ("Paddle", options.paddle, [str(here / "peer_kernels.py"), "paddle"]),
    ]
    for turn in range(options.rounds):
        run([options.spool], options.pattern, threads, ours)
        run([options.libtorch], options.pattern, threads | (KEEP_MEMORY if turn % 2 else {}), theirs)
        for peer, python, script in scripts:
            if python:
                run([python, *script], options.pattern, threads, peers.setdefault(peer, {}))
    limits = json.loads(
        subprocess.check_output([Path(options.spool).with_name("machine_limits"), str(options.threads)])
    )

    print(f"The limits are {limits['bytes'] / 1e9:.0f} GB/s and {limits['flops'] / 1e9:.0f} GFLOP/s.\n")
    print("| workload | Spool, µs |", " | ".join(peers), "| of the limit |\n|---|" + "--:|" * (len(peers) + 2))
    for name, best in ours.items():
        ratios = [
            f"{each[name].microseconds / best.microseconds:.1f}" if name in each else "" for each in peers.values()
        ]
        time = f"{best.microseconds:,.{0 if best.microseconds > 10 else 1}f}"
        print(f"| `{name}` | {time} |", " | ".join(ratios), f"| {share_of_limit(name, best, limits)} |")
    print("\n| workload | Spool, MB | LibTorch, MB |\n|---|--:|--:|")
    for name in (name for name in ours if name.startswith(("step_", "replay_", "graph_"))):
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
