#!/usr/bin/env python3
"""Draws the README's chart from the tables in docs/performance.md."""

import re
from pathlib import Path

from matplotlib import pyplot
from matplotlib.axes import Axes

DOCS = Path(__file__).resolve().parent.parent / "docs"
TENSORS = {
    "polygamma3_f32": "polygamma",
    "digamma_f32": "digamma",
    "cumprod_inner": "cumprod",
    "cumprod_one_row": "cumprod, one long row",
    "diagonal": "diagonal",
    "lerp_full": "lerp",
    "matmul": "matmul",
    "tape": "1000 tiny ops",
    "step_physics": "step: second derivatives",
    "step_evidential": "step: Dirichlet output",
    "step_classifier": "step: classifier",
    "step_convolutional": "step: convolutions",
    "step_transformer_128x64": "step: transformer",
    "step_unet": "step: U-Net",
    "step_lstm_letters": "step: small LSTM",
    "sort/20000x10/f32": "sort, short rows",
    "index_select/300x400/bf16": "index_select, bfloat16",
    "transpose/600x800t/f32": "transpose of a transpose",
}
MODELS = {
    "schools": "eight schools",
    "counts": "count regression",
    "mixture": "Gaussian mixture",
    "predators": "Lotka-Volterra",
    "markov": "hidden Markov",
    "kalman": "Kalman filter",
    "kalman_scan": "Kalman filter, by scan",
    "bundle": "bundle adjustment",
    "hessian_100": "Hessian of 100",
    "hessian_2000": "Hessian of 2,000",
    "per_example": "per-example gradients",
    "robertson": "odeint to 1e-4: stiff",
    "lotka_volterra": "odeint to 1e-4: not stiff",
}


def draw(axes: Axes, tables: str, labels: dict[str, str], pattern: str, caption: str) -> None:
    """`pattern` finds the ratio in the rest of a table's row. Of several rows with one name, the first counts."""
    rows = dict(reversed(re.findall(rf"^\| `([\w/]+)` \|{pattern}", tables, re.MULTILINE)))
    ratios = [float(rows[name]) for name in labels]
    colours = ["#2a6f97" if ratio >= 1 else "#b5482a" for ratio in ratios]
    bars = axes.barh(list(labels.values()), [ratio - 1 for ratio in ratios], left=1, color=colours)
    axes.bar_label(bars, [f"{ratio:g}\N{MULTIPLICATION SIGN}" for ratio in ratios], padding=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xscale="log", xlim=(min(ratios) / max(ratios) ** 0.3, max(ratios) ** 1.3), xlabel=caption)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_formatter("")
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)


def main() -> None:
    tensors, models = (DOCS / "performance.md").read_text().split("## Small models")
    figure, (left, right) = pyplot.subplots(ncols=2, figsize=(10.5, 4.8), layout="constrained")
    draw(left, tensors, TENSORS, r" [\d,.]+ \| ([\d.]+) \|", "speed as a multiple of LibTorch's")
    draw(right, models, MODELS, r".* ([\d.]+) \|$", "a graph's speed, over the fastest peer's")
    figure.savefig(DOCS / "images" / "speed.png", dpi=100)


if __name__ == "__main__":
    main()
