#!/usr/bin/env python3
"""Runs the small models in Spool and in its peers by turns, and prints their times as a Markdown table."""

import argparse
import math
import os
import subprocess
import sys
from pathlib import Path

PEERS = Path(__file__).resolve().parent / "peers"
# With these, glibc keeps the peers' large buffers from call to call, as Spool does its own.
KEEP_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(2**30), "MALLOC_TRIM_THRESHOLD_": str(2**32)}


def compiled(name: str, prefix: Path, folder: Path, flags: list[str]) -> list[str]:
    source, program = PEERS / f"{name}.cpp", folder / f"{name}_models"
    newest = max(path.stat().st_mtime for path in [source, *PEERS.parent.rglob("*.h")])
    if not program.exists() or program.stat().st_mtime < newest:
        paths = [f"-isystem{prefix}/include", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib"]
        command = ["c++", "-std=c++17", "-O3", "-march=native", "-DNDEBUG", str(source), "-o", str(program)]
        subprocess.run([*command, *paths, *flags], check=True)
    return [str(program)]


def stan_flags(prefix: Path) -> list[str]:
    root = next(prefix.rglob("stan/math.hpp")).parents[1]
    folders = [root, *root.glob("lib/eigen_*"), *root.glob("lib/boost_*"), *root.glob("lib/sundials_*/include")]
    return [*(f"-isystem{path}" for path in folders), "-D_REENTRANT", "-DTBB_INTERFACE_NEW", "-ltbb", "-pthread"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("spool", type=Path, help="the program spool_models")
    parser.add_argument("pattern", nargs="?", default=".", help="a regular expression for the models to run")
    parser.add_argument("--rounds", type=int, default=4)
    parser.add_argument("--stan", type=Path, metavar="PREFIX", help="with CmdStan below it, and TBB in its lib/")
    parser.add_argument("--cppad", type=Path, metavar="PREFIX")
    parser.add_argument("--jax", metavar="PYTHON")
    parser.add_argument("--torch", metavar="PYTHON")
    options = parser.parse_args()

    commands = {mode: [str(options.spool), mode] for mode in ("plain", "graph")}
    if options.stan:
        commands["Stan Math"] = compiled("stan", options.stan, options.spool.parent, stan_flags(options.stan))
    if options.cppad:
        commands["CppAD"] = compiled("cppad", options.cppad, options.spool.parent, ["-lcppad_lib"])
    for label, library, python in (("jax.jit", "jax", options.jax), ("torch.func", "torch", options.torch)):
        if python:
            commands[label] = [python, str(PEERS / "arrays.py"), library]

    times: dict[str, dict[str, float]] = {}
    checksums: dict[str, list[float]] = {}
    for turn in range(options.rounds):
        for who, command in commands.items():
            environment = os.environ | (KEEP_MEMORY if turn % 2 else {})
            for line in subprocess.check_output([*command, options.pattern], text=True, env=environment).splitlines():
                name, microseconds, checksum = line.split()
                row = times.setdefault(name, {})
                row[who] = min(row.get(who, math.inf), float(microseconds))  # noise only adds time
                checksums.setdefault(name.removesuffix("_scan"), []).append(float(checksum))

    print("| model |", " | ".join(commands), "| ratio |\n|---|" + "--:|" * (len(commands) + 1))
    for name, row in times.items():
        peers = [
            time for who, time in times.get(name.removesuffix("_scan"), row).items() if who not in ("plain", "graph")
        ]
        cells = [f"{row[who]:,.{0 if row[who] > 10 else 2}f}" if who in row else "" for who in commands]
        print(f"| `{name}` |", " | ".join(cells), f"| {min(peers, default=math.nan) / row['graph']:.1f} |")
    wrong = [name for name, sums in checksums.items() if not math.isclose(min(sums), max(sums), rel_tol=1e-5)]
    if wrong:
        print("the results differ in:", *wrong, file=sys.stderr)
    return 1 if wrong else 0


if __name__ == "__main__":
    sys.exit(main())
