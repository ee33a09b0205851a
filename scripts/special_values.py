#!/usr/bin/env python3
"""Writes tests/ops/special_values.txt, which the accuracy test reads. Needs mpmath.

Usage: special_values.py [POINTS_PER_REGION]
"""

import itertools
import random
import struct
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import mpmath as mp

mp.mp.dps = 150
STEP = mp.mpf(10) ** -25
HEADER = """\
# Written by scripts/special_values.py. Columns: function, bits of the format, the arguments, then the exact value,
# first derivatives and the upper triangle of the second. Near a root, a number is followed by a colon and the size
# that an ulp is taken of.
"""

Function = Callable[..., mp.mpf]
Region = Callable[[], Sequence[float]]
Tails = tuple[mp.mpf, mp.mpf]


def series(ratio: Callable[[int], mp.mpf]) -> mp.mpf:
    total, term = mp.mpf(0), mp.mpf(1)
    for k in itertools.count():
        total += term
        term *= ratio(k)
        if term < mp.eps * total:
            break
    return total


def gamma_tails(a: mp.mpf, x: mp.mpf) -> Tails:
    """DLMF 8.7.1. No region has a tail so small that taking it from 1 leaves too few digits."""
    lower = mp.exp(a * mp.log(x) - x - mp.loggamma(a + 1)) * series(lambda k: x / (a + k + 1))
    return lower, 1 - lower


def beta_tails(a: mp.mpf, b: mp.mpf, x: mp.mpf) -> Tails:
    """DLMF 8.17.8."""
    if x > 0.5:
        upper, lower = beta_tails(b, a, 1 - x)
        return lower, upper
    lower = x**a * (1 - x) ** b / (a * mp.beta(a, b)) * series(lambda k: (a + b + k) * x / (a + k + 1))
    return lower, 1 - lower


def zeta(s: mp.mpf, q: mp.mpf) -> mp.mpf:
    """Euler-Maclaurin. mpmath's own aims at an absolute error."""
    w = q + 80
    rest = sum(mp.bernoulli(2 * j) / mp.factorial(2 * j) * mp.rf(s, 2 * j - 1) * w ** (1 - 2 * j) for j in range(1, 12))
    return sum((q + k) ** -s for k in range(80)) + w**-s * (w / (s - 1) + 0.5 + rest)


class Inverse:
    """Newton's method on the log of a tail, by the log of x or of its odds. It starts from the last root."""

    def __init__(self, tail: Function, place: Function) -> None:
        self.tail, self.place, self.root = tail, place, mp.mpf(0)

    def __call__(self, *arguments: mp.mpf) -> mp.mpf:
        def miss(t: mp.mpf) -> mp.mpf:
            return mp.log(self.tail(*arguments[:-1], self.place(t, *arguments[:-1])) / arguments[-1])

        if not abs(miss(self.root)) < 1:
            self.root = mp.mpf(0)
        while abs(gap := miss(self.root)) > STEP**4:
            step = gap * STEP**2 / (miss(self.root + STEP**2) - gap)
            self.root -= max(step, -0.5) if self.root - step > 0 and self.root >= 0 else step
        return self.place(self.root, *arguments[:-1])


def functions(bits: int, rng: random.Random) -> dict[str, tuple[Function, list[Region]]]:
    decades, digits, tail = (15, 7, 8.5) if bits == 32 else (100, 15, 26)
    span = rng.uniform

    def power(low: float, high: float) -> float:
        return float(10 ** span(low, high))

    def signed(x: float) -> float:
        return rng.choice((-1, 1)) * x

    def near_gamma_mean(a: float) -> tuple[float, float]:
        return a, a + span(-6, 6) * a**0.5

    def near_beta_mean(a: float, b: float) -> tuple[float, float, float]:
        return a, b, (a + span(-5, 5) * (a * b / (a + b)) ** 0.5) / (a + b)

    def inverse_gamma(side: int) -> Function:
        return Inverse(lambda a, x: gamma_tails(a, x)[side], lambda t, a: a * mp.exp(t))

    line: list[Region] = [lambda: [span(-2, 2)], lambda: [span(-tail, tail)], lambda: [signed(power(-decades, 0))]]
    pairs: list[Region] = [lambda: [span(0, 10), span(0, 10)], lambda: [power(-6, 12), power(-6, 12)]]
    gamma: list[Region] = [
        lambda: [span(0, 20), span(0, 25)],
        lambda: [power(-20, 0), power(-10, 1)],
        lambda: near_gamma_mean(power(2, 5)),
    ]
    beta: list[Region] = [
        lambda: [span(0, 20), span(0, 20), span(0, 1)],
        lambda: [power(-10, 1), power(-10, 1), rng.choice((power(-6, 0), 1 - power(-6, 0)))],
        lambda: near_beta_mean(power(2, 4), power(2, 4)),
    ]
    quantile: list[Region] = [lambda: [span(0.1, 20), span(0, 1)], lambda: [power(0, 3), power(-8, 0)]]
    return {
        "erf": (mp.erf, line),
        "erfc": (mp.erfc, line),
        "erfinv": (lambda x: mp.erfinv(x) if abs(x) < 1 else mp.nan,
                   [lambda: [span(-1, 1)], lambda: [1 - power(-digits, 0)], line[2]]),
        "ndtr": (mp.ncdf, line),
        "log_ndtr": (lambda x: mp.log(mp.ncdf(x)), [*line[:2], lambda: [-power(0, decades / 2)]]),
        "logit": (lambda x: mp.log(x / (1 - x)), [lambda: [span(0, 1)], lambda: [power(-decades, 0)],
                                                  lambda: [rng.choice((0.5, 1)) - power(-digits, -1)]]),
        "log1mexp": (lambda x: mp.log(-mp.expm1(x)), [lambda: [span(-3, 0)], lambda: [-power(-decades, 1.9)]]),
        "xlogy": (lambda x, y: x * mp.log(y), pairs),
        "xlog1py": (lambda x, y: x * mp.log1p(y), [*pairs, lambda: [span(-9, 9), span(-1, 0)]]),
        "logaddexp": (lambda a, b: mp.log(mp.exp(a) + mp.exp(b)),
                      [lambda: [span(-3, 3), span(-3, 3)], lambda: [span(-810, -790), span(-810, -790)]]),
        "zeta": (zeta, [lambda: [span(1, 12), span(0, 20)], lambda: [1 + power(-5, 0.5), power(-3, 6)]]),
        "log_rising_factorial": (lambda x, n: mp.loggamma(x + n) - mp.loggamma(x), pairs),
        "lbeta": (lambda a, b: mp.loggamma(a) + mp.loggamma(b) - mp.loggamma(a + b), pairs),
        "mvlgamma": (lambda x: sum(mp.loggamma(x - j / 2) for j in range(3)) + 1.5 * mp.log(mp.pi),
                     [lambda: [span(1, 10)], lambda: [1 + power(-5, 9)]]),
        "igamma": (lambda a, x: gamma_tails(a, x)[0], gamma),
        "igammac": (lambda a, x: gamma_tails(a, x)[1], gamma),
        "igammainv": (inverse_gamma(0), quantile),
        "igammacinv": (inverse_gamma(1), quantile),
        "betainc": (lambda a, b, x: beta_tails(a, b, x)[0], beta),
        "betaincc": (lambda a, b, x: beta_tails(a, b, x)[1], beta),
        "betaincinv": (Inverse(lambda a, b, x: beta_tails(a, b, x)[0], lambda t, a, b: 1 / (1 + b / a * mp.exp(-t))),
                       [lambda: [span(0.3, 20), span(0.3, 20), span(0, 1)],
                        lambda: [power(0, 2.5), power(0, 2.5), power(-8, 0)]]),
    }  # fmt: skip


def derivatives(function: Function, point: Sequence[mp.mpf]) -> list[mp.mpf]:
    """The value, the gradient and the Hessian's upper triangle, by central differences."""
    steps = [STEP * abs(x) for x in point]

    def at(*moves: tuple[int, int]) -> mp.mpf:
        return function(*(x + steps[i] * sum(side for j, side in moves if j == i) for i, x in enumerate(point)))

    axes = range(len(point))
    value = at()
    sides = [(at((i, 1)), at((i, -1))) for i in axes]
    found = [value, *((up - down) / (2 * step) for (up, down), step in zip(sides, steps, strict=True))]
    for i, j in itertools.combinations_with_replacement(axes, 2):
        if i == j:
            change = sum(sides[i]) - 2 * value
        else:
            change = (at((i, 1), (j, 1)) + at((i, -1), (j, -1)) - sum(sides[i]) - sum(sides[j]) + 2 * value) / 2
        found.append(mp.chop(change, abs(value) * 1000 * mp.eps) / (steps[i] * steps[j]))
    return found


def columns(function: Function, point: Sequence[mp.mpf]) -> Iterator[str]:
    """Near a root, an error counts against the lesser size at the points where the first argument is 5% away."""
    beside = [derivatives(function, [point[0] * factor, *point[1:]]) for factor in (0.95, 1.05)]
    for value, below, above in zip(derivatives(function, point), *beside, strict=True):
        is_near_root = isinstance(below * above, mp.mpf) and below * above < 0
        size = min(abs(below), abs(above)) if is_near_root else 0
        yield mp.nstr(value, 19) + (f":{mp.nstr(size, 3)}" if size > abs(value) else "")


def lines(points: int) -> Iterator[str]:
    for bits in (32, 64):
        for name, (function, regions) in functions(bits, random.Random(bits)).items():
            for region, _ in itertools.product(regions, range(points)):
                point = [struct.unpack("f", struct.pack("f", x))[0] if bits == 32 else x for x in region()]
                with mp.workdps(500 if len(point) == 1 else mp.mp.dps):
                    exact = " ".join(columns(function, [mp.mpf(x) for x in point]))
                yield f"{name} {bits} {' '.join(map(repr, point))} {exact}\n"


def main() -> None:
    path = Path(__file__).resolve().parent.parent / "tests/ops/special_values.txt"
    path.write_text(HEADER + "".join(lines(int(sys.argv[1]) if len(sys.argv) > 1 else 12)))


if __name__ == "__main__":
    main()
