#!/usr/bin/env python3
"""Writes tests/ops/gamma_values.txt, which the accuracy test reads. Needs mpmath.

Usage: exact_values.py [POINTS_PER_REGION]
"""

import random
import struct
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import mpmath as mp

mp.mp.dps = 50
LGAMMA = -1  # stands among the orders
ORDERS = (LGAMMA, 0, 1, 2, 3, 4, 7, 20, 21, 60, 170, 400)
HEADER = """\
# Written by scripts/exact_values.py. Columns: order (-1 is lgamma), bits of the format, x, exact value, and the
# size that an ulp is taken of. On the negative axis that is the size of the terms that cancel at the roots.
"""


def exact(order: int, x: mp.mpf) -> tuple[mp.mpf, mp.mpf]:
    """The value, and the size to measure its error against."""
    if x > 0:
        value = mp.loggamma(x) if order == LGAMMA else mp.psi(order, x)
        return value, abs(value)
    if order == LGAMMA:
        value = mp.re(mp.loggamma(x))
        return value, max(abs(value), abs(mp.loggamma(1 - x)), 1)
    offset = x - mp.floor(x)
    mirror = (-1) ** order * mp.psi(order, 1 - x)
    value = mirror + mp.psi(order, offset) - (-1) ** order * mp.psi(order, 1 - offset)  # DLMF 5.15.6
    return value, max(abs(value), abs(mirror), 1 if order == 0 else 0)


def regions(order: int, bits: int, rng: random.Random) -> list[Callable[[], float]]:
    decades = 37 if bits == 32 else 307

    def near(centre: float) -> float:
        return float(centre + rng.choice((-1, 1)) * 10 ** rng.uniform(-7 if bits == 32 else -15, -0.5))

    found: list[Callable[[], float]] = [
        lambda: rng.uniform(0, 3),
        lambda: rng.uniform(0, 12 + order),
        lambda: 10 ** rng.uniform(-decades / max(order, 1), decades / max(order, 1)),
        lambda: rng.uniform(-12, 0),
        lambda: -(10 ** rng.uniform(-6, 6 if bits == 32 else 15)),
        lambda: near(-rng.randrange(20) / 2),
    ]
    if order <= 0:
        found.append(lambda: near(rng.choice((1, 2)) if order == LGAMMA else 1.4616321449683623))
    return found


def lines(points: int) -> Iterator[str]:
    rng = random.Random(1)
    for order in ORDERS:
        for bits in (32, 64):
            largest = mp.mpf(2) ** (126 if bits == 32 else 1022)
            for draw in regions(order, bits, rng):
                for _ in range(points):
                    x = struct.unpack("f", struct.pack("f", draw()))[0] if bits == 32 else draw()
                    if x == int(x) and x <= 2:
                        continue
                    value, size = exact(order, mp.mpf(x))
                    if 1 / largest < size < largest:
                        yield f"{order} {bits} {x!r} {mp.nstr(value, 20)} {mp.nstr(size, 4)}\n"


def main() -> None:
    path = Path(__file__).resolve().parent.parent / "tests/ops/gamma_values.txt"
    path.write_text(HEADER + "".join(lines(int(sys.argv[1]) if len(sys.argv) > 1 else 10)))


if __name__ == "__main__":
    main()
