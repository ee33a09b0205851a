#!/usr/bin/env python3
"""Runs gpu_bench, does the same work in PyTorch, and prints a Markdown table of the two."""

import argparse
import statistics
import subprocess
import sys
import time

import torch
from workloads import Work, Workloads

# The fewest float32 arrays of the full size that each must read or write.
ARRAYS = {"digamma": 3, "polygamma": 3, "cumprod": 3, "diagonal": 1, "lerp_grad_broadcast": 5, "lerp": 7, "copy": 2}


def microseconds(work: Work, repeats: int, device: str) -> float:
    """As `report` in kernels.cpp."""

    def seconds_each(count: int) -> float:
        start = time.perf_counter()
        for _ in range(count):
            work()
        if device == "cuda":
            torch.cuda.synchronize()
        return (time.perf_counter() - start) / count

    seconds_each(min(repeats, 3))
    count = max(2, min(repeats, int(0.05 / seconds_each(1))))
    return 1e6 * statistics.median(seconds_each(count) for _ in range(5))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gpu_bench")
    parser.add_argument("--bits", type=int, default=26, help="each of the five kernels gets 2^BITS elements")
    parser.add_argument("--repeats", type=int, default=200)
    parser.add_argument("--only", default="", help="a regular expression for the names of workloads")
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda", help="PyTorch's; cpu is for a rehearsal")
    options = parser.parse_args()

    command = [options.gpu_bench, str(options.bits), str(options.repeats), f"^copy$|{options.only}"]
    run = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)  # a failure leaves the rows before it
    ours = {name: float(figure) for name, figure in map(str.split, run.stdout.splitlines())}
    card = torch.cuda.get_device_name() if options.device == "cuda" else "no GPU: these figures mean nothing"
    bandwidth = 8 * 2**options.bits / ours["copy"] / 1e3
    print(f"{card}; PyTorch {torch.__version__}; 2^{options.bits} elements; a copy moves {bandwidth:,.0f} GB/s\n")
    print("| workload | Spool, µs | of a copy's bandwidth | PyTorch, µs | ratio |\n|---|--:|--:|--:|--:|")
    makers = Workloads(options.bits).all()
    for name, figure in ours.items():
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = name.endswith("tf32")
        with torch.device(options.device):  # for the set-up alone, as it slows each call
            work = makers[name]()
        theirs = microseconds(work, options.repeats, options.device)
        arrays = next((count for prefix, count in ARRAYS.items() if name.startswith(prefix)), 0)
        share = f"{arrays / 2 * ours['copy'] / figure:.0%}" if arrays else ""
        print(f"| `{name}` | {figure:,.1f} | {share} | {theirs:,.1f} | {theirs / figure:.2f} |", flush=True)
    sys.exit(run.returncode)


if __name__ == "__main__":
    main()
