#!/usr/bin/env python3
"""Draws the README's chart from the tables in docs/performance.md."""

import re
from pathlib import Path

from matplotlib import pyplot

DOCS = Path(__file__).resolve().parent.parent / "docs"
LABELS = {
    "polygamma3_f32": "polygamma",
    "digamma_f32": "digamma",
    "cumprod_inner": "cumprod",
    "diagonal": "diagonal",
    "lerp_full": "lerp",
    "matmul": "matmul",
    "tape": "1000 tiny ops",
    "replay_physics": "captured step: second derivatives",
    "replay_evidential": "captured step: Dirichlet output",
    "replay_classifier": "captured step: classifier",
    "step_convolutional": "plain step: convolutions",
    "step_transformer_128x64": "plain step: transformer",
}


def main() -> None:
    rows = re.findall(r"^\| `(\w+)` \| [\d,.]+ \| ([\d.]+) \|", (DOCS / "performance.md").read_text(), re.MULTILINE)
    ratios = [float(dict(rows)[name]) for name in LABELS]
    figure, axes = pyplot.subplots(figsize=(7.5, 3.8), layout="constrained")
    bars = axes.barh(list(LABELS.values()), [ratio - 1 for ratio in ratios], left=1, color="#2a6f97")
    axes.bar_label(bars, [f"{ratio:g}\N{MULTIPLICATION SIGN}" for ratio in ratios], padding=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(
        xscale="log", xlim=(0.5, 3 * max(ratios)), xlabel="speed as a multiple of LibTorch's, forward and backward"
    )
    axes.xaxis.set_major_formatter("{x:g}")
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(DOCS / "images" / "speed.png", dpi=100)


if __name__ == "__main__":
    main()
