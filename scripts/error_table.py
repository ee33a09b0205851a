#!/usr/bin/env python3
"""Measures the special functions against the exact values, and rewrites the table in docs/accuracy.md.

Usage: error_table.py [TEST_PROGRAM]
"""

import json
import math
import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
DOMAINS = {
    "erf(x)": "any x",
    "erfc(x)": "any x",
    "erfinv(x)": "-1 ≤ x ≤ 1",
    "ndtr(x)": "any x",
    "log_ndtr(x)": "any x",
    "logit(x)": "0 ≤ x ≤ 1",
    "log1mexp(x)": "x ≤ 0",
    "xlogy(x, y)": "y ≥ 0, or x = 0",
    "xlog1py(x, y)": "y ≥ -1, or x = 0",
    "logaddexp(a, b)": "any a, b",
    "zeta(s, q)": "s ≥ 1; q ≥ 0, or any q for a whole s",
    "log_rising_factorial(x, n)": "any x, n",
    "lbeta(a, b)": "any a, b",
    "mvlgamma(x, p)": "x ≥ (p - 1) / 2",
    "igamma(a, x)": "a, x ≥ 0",
    "igammac(a, x)": "a, x ≥ 0",
    "igammainv(a, p)": "a ≥ 0, 0 ≤ p ≤ 1",
    "igammacinv(a, p)": "a ≥ 0, 0 ≤ p ≤ 1",
    "betainc(a, b, x)": "a, b ≥ 0, 0 ≤ x ≤ 1",
    "betaincc(a, b, x)": "a, b ≥ 0, 0 ≤ x ≤ 1",
    "betaincinv(a, b, p)": "a, b ≥ 0, 0 ≤ p ≤ 1",
}


def worst_errors(program: str) -> dict[tuple[str, str, int], float]:
    """By function, dtype and order of the derivative."""
    with tempfile.NamedTemporaryFile() as report:
        command = [program, "--gtest_filter=Accuracy.SpecialFunctions", f"--gtest_output=json:{report.name}"]
        subprocess.run(command, stdout=subprocess.DEVNULL, check=False)
        properties = json.load(report)["testsuites"][0]["testsuite"][0]
    worst: dict[tuple[str, str, int], float] = defaultdict(float)
    for key, error in properties.items():
        if found := re.fullmatch(r"(\w+)-(\d)-\d*_(\w+)", key):
            place = found[1], found[3], int(found[2])
            worst[place] = max(worst[place], float(error))
    return dict(worst)


def main() -> None:
    worst = worst_errors(sys.argv[1] if len(sys.argv) > 1 else str(ROOT / "build/tests/spool_tests"))
    table = "| function | domain | float32 | float64 |\n|---|---|--:|--:|\n"
    for call, domain in DOMAINS.items():
        name = call.partition("(")[0]
        cells = (
            " / ".join(f"{math.ceil(worst[name, dtype, order]):,}" for order in range(3))
            for dtype in ("float32", "float64")
        )
        table += f"| `{call}` | {domain} | {' | '.join(cells)} |\n"
    page = ROOT / "docs/accuracy.md"
    page.write_text(re.sub(r"\| function \| domain .*\n(\|.*\n)*", table, page.read_text()))


if __name__ == "__main__":
    main()
