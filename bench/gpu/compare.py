#!/usr/bin/env python3
"""Runs gpu_bench, does the same work in PyTorch, and prints a Markdown table of the two."""

import argparse
import math
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator

import torch

Work = Callable[[], object]

# The fewest float32 arrays of the full size that each must read or write.
ARRAYS = {"digamma": 3, "polygamma": 3, "cumprod": 3, "diagonal": 1, "lerp_grad_broadcast": 5, "lerp": 7, "copy": 2}


def microseconds(work: Work, repeats: int, device: str) -> float:
    """As `report` in kernels.cpp. Very slow work gets fewer repeats."""

    def batch(count: int) -> float:
        start = time.perf_counter()
        for _ in range(count):
            work()
        if device == "cuda":
            torch.cuda.synchronize()
        return (time.perf_counter() - start) / count

    batch(1)
    count = max(1, min(repeats, int(0.5 / batch(1))))
    return 1e6 * statistics.median(batch(count) for _ in range(5))


def demo_step(device: str) -> Work:
    """examples/evidential.h, in eager mode with PyTorch's default Adam."""
    linear, relu = torch.nn.Linear, torch.nn.ReLU
    network = torch.nn.Sequential(linear(784, 256), relu(), linear(256, 128), relu(), linear(128, 10)).to(device)
    adam = torch.optim.Adam(network.parameters())
    images, label = torch.rand(128, 784, device=device), torch.randint(10, (128, 1), device=device)

    def step() -> None:
        alpha = network(images).clamp(max=12).exp() + 1
        cross_entropy = alpha.sum(1, keepdim=True).digamma() - alpha.gather(1, label).digamma()
        wrong = torch.where(label == torch.arange(10, device=device), 1, alpha)
        total = wrong.sum(1, keepdim=True)
        terms = (wrong - 1) * (wrong.digamma() - total.digamma()) - wrong.lgamma()
        loss = (cross_entropy + 0.01 * (total.lgamma() - math.lgamma(10) + terms.sum(1, keepdim=True))).mean()
        adam.zero_grad()
        loss.backward()
        adam.step()

    return step


def workloads(bits: int, device: str) -> Iterator[tuple[str, Work]]:
    def uniform(sizes: tuple[int, ...], low: float, high: float) -> torch.Tensor:
        return torch.empty(sizes, device=device).uniform_(low, high)

    def backward(op: Callable[..., torch.Tensor], *inputs: torch.Tensor) -> Work:
        result = op(*(x.requires_grad_() for x in inputs))
        seed = uniform(result.shape, 0.5, 1.5)
        return lambda: torch.autograd.grad(result, inputs, seed, retain_graph=True)

    count, side = 2**bits, 2 ** min(bits // 2, 7)
    flat, rows = (count,), (count // 1024, 1024)
    yield "copy", uniform(flat, 0, 1).clone
    yield "digamma_grad", backward(torch.digamma, uniform(flat, 0.05, 20))
    yield "polygamma_grad", backward(lambda x: x.polygamma(2), uniform(flat, 0.05, 20))
    yield "cumprod_grad", backward(lambda x: x.cumprod(1), uniform(rows, 0.98, 1.02))
    with_zeros = uniform(rows, 0.98, 1.02) * (uniform(rows, 0, 1) > 0.002)
    yield "cumprod_grad_zeros", backward(lambda x: x.cumprod(1), with_zeros)
    yield "cumprod_grad_outer", backward(lambda x: x.cumprod(0), uniform(rows[::-1], 0.98, 1.02))
    yield "cumprod_grad_one_row", backward(lambda x: x.cumprod(0), uniform(flat, 0.9999, 1.0001))
    yield "diagonal_grad", backward(lambda x: x.diagonal(1, 1, 2), uniform((count // side**2, side, side), 0, 1))
    for name, weight in (("lerp_grad", rows), ("lerp_grad_broadcast", (1024,))):
        yield name, backward(torch.lerp, uniform(rows, 0, 1), uniform(rows, 1, 2), uniform(weight, 0, 1))
    yield "demo_step", demo_step(device)
    yield "demo_step_captured", demo_step(device)  # PyTorch's is still the eager one


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gpu_bench")
    parser.add_argument("--bits", type=int, default=26, help="each kernel gets 2^BITS elements")
    parser.add_argument("--repeats", type=int, default=50)
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda", help="PyTorch's; cpu is for a rehearsal")
    options = parser.parse_args()

    lines = subprocess.check_output([options.gpu_bench, str(options.bits), str(options.repeats)], text=True)
    ours = {name: float(figure) for name, figure in map(str.split, lines.splitlines())}
    card = torch.cuda.get_device_name() if options.device == "cuda" else "no GPU: these figures mean nothing"
    bandwidth = 8 * 2**options.bits / ours["copy"] / 1e3
    print(f"{card}; PyTorch {torch.__version__}; 2^{options.bits} elements; a copy moves {bandwidth:,.0f} GB/s\n")
    print("| workload | Spool, µs | of a copy's bandwidth | PyTorch, µs | ratio |\n|---|--:|--:|--:|--:|")
    for name, work in workloads(options.bits, options.device):
        theirs = microseconds(work, options.repeats, options.device)
        arrays = next((count for prefix, count in ARRAYS.items() if name.startswith(prefix)), 0)
        share = f"{arrays / 2 * ours['copy'] / ours[name]:.0%}" if arrays else ""
        print(f"| `{name}` | {ours[name]:,.0f} | {share} | {theirs:,.0f} | {theirs / ours[name]:.2f} |", flush=True)


if __name__ == "__main__":
    main()
