#!/usr/bin/env python3
"""Prints what the CUDA kernels of some workloads cost, with no GPU.

The emulator runs each workload of bench/gpu/kernels.cpp, and counts the PTX instructions that its threads take. ptxas
gives the registers and spills. It fails if a kernel spills or if a thread computes in float64.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from collections import Counter
from dataclasses import dataclass
from functools import cache
from pathlib import Path

BITS = 16
FIVE_KERNELS = "digamma_grad polygamma_grad cumprod_grad cumprod_grad_zeros diagonal_grad lerp_grad lerp_grad_broadcast"
LOAD = re.compile(r"ld(?!\.(?:param|shared|local|const))\S*?(?:\.v(\d))?\.[a-z](\d+)")


@dataclass
class Launch:
    symbol: str
    ptx: Path
    threads_by_opcode: Counter[str]


def timed_launches(bench: str, workload: str, folder: Path) -> list[Launch]:
    """Those that were queued after the last wait. The earlier ones set the workload up."""
    log = folder / "launches.txt"
    log.unlink(missing_ok=True)
    environment = os.environ | {"SPOOL_EMULATOR_PROFILE": str(folder)}
    subprocess.run([bench, str(BITS), "1", f"^{workload}$"], env=environment, stdout=subprocess.DEVNULL, check=True)
    lines = [line.split() for line in log.read_text().splitlines()]
    launches = []
    for run_before, symbol, ptx, *counts in lines:
        if run_before == lines[-1][0]:
            launches.append(Launch(symbol, folder / ptx, Counter()))
            for opcode, threads in (count.split("=") for count in counts):
                launches[-1].threads_by_opcode[opcode] += int(threads)
    return launches


@cache
def registers_and_spills(ptxas: str, symbol: str, ptx: Path) -> tuple[int, int]:
    """Spills are in bytes, and leave out those of the rare paths that the kernel calls."""
    target = re.findall(r"\.target (\w+)", ptx.read_text())[0]
    command = [ptxas, "-v", "--fmad=false", f"-arch={target}", f"--entry={symbol}", "-o", os.devnull, str(ptx)]
    report = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    figures = rf"properties for {symbol}\n.* (\d+) bytes spill stores.*\n.*Used (\d+) registers"
    spills, registers = re.findall(figures, report)[0]
    return int(registers), int(spills)


def widest_load_share(threads_by_opcode: Counter[str]) -> float:
    """Of the bytes that are loaded from global memory, those that come 16 at a time."""
    bytes_by_width: Counter[int] = Counter()
    for opcode, threads in threads_by_opcode.items():
        if load := LOAD.fullmatch(opcode):
            width = int(load[1] or 1) * int(load[2]) // 8
            bytes_by_width[width] += width * threads
    return bytes_by_width[16] / max(bytes_by_width.total(), 1)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("emulated_gpu_bench")
    parser.add_argument("workloads", nargs="*", default=FIVE_KERNELS.split())
    parser.add_argument("--ptxas", default="ptxas")
    options = parser.parse_args()

    print("| workload | launches | registers | spilled bytes | instructions an element | in float64 | 16-byte loads |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    is_lean = True
    with tempfile.TemporaryDirectory() as folder:
        for workload in options.workloads:
            launches = timed_launches(options.emulated_gpu_bench, workload, Path(folder))
            # A scan's later tries load a flag and return.
            busy = [each for each in launches if any(name.startswith("st.") for name in each.threads_by_opcode)]
            costs = [registers_and_spills(options.ptxas, each.symbol, each.ptx) for each in busy]
            registers, spills = map(max, zip(*costs, strict=True))
            ran: Counter[str] = sum((each.threads_by_opcode for each in launches), Counter())
            doubles = sum(threads for name, threads in ran.items() if ".f64" in name and not name.startswith("ld."))
            row = (len(launches), registers, spills, round(ran.total() / 2**BITS), doubles)
            print(f"| `{workload}` |", *(f"{figure} |" for figure in row), f"{widest_load_share(ran):.0%} |")
            is_lean = is_lean and spills == 0 and doubles == 0
    return 0 if is_lean else 1


if __name__ == "__main__":
    sys.exit(main())
