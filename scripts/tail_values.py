#!/usr/bin/env python3
"""Writes tests/nn/tail_values.txt, which the test of the distributions' tails reads. Needs mpmath.

Usage: tail_values.py [CASES_PER_FAMILY]
"""

import itertools
import math
import random
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import mpmath as mp

mp.mp.dps = 110
STEP = mp.mpf(10) ** -25
HEADER = """\
# Written by scripts/tail_values.py. Columns: distribution, function, the number of arguments and those (the parameters,
# then the value or chance), then the exact result, its first derivatives and the upper triangle of the second.
# A derivative by a count is written as 0.
"""

Point = Sequence[mp.mpf]
Tails = tuple[mp.mpf, mp.mpf]  # the lower and the upper


def fraction(first: mp.mpf, parts: Callable[[int], tuple[mp.mpf, mp.mpf]]) -> mp.mpf:
    """first + a1 / (b1 + a2 / ...), by Lentz's method."""
    total, ahead, behind = first, first, mp.mpf(0)
    for m in itertools.count(1):
        above, below = parts(m)
        ahead, behind = below + above / ahead, 1 / (below + above * behind)
        total *= ahead * behind
        if m > 2 and abs(ahead * behind - 1) < 1e-100:
            break
    return total


def gamma_tails(a: mp.mpf, x: mp.mpf) -> Tails:
    """DLMF 8.9.1 and 8.9.2."""
    weight = mp.exp(a * mp.log(x) - x - mp.loggamma(a))
    if x < a + 20:
        lower = weight / fraction(a, lambda m: (-(a + m // 2) * x if m % 2 else m // 2 * x, a + m))
        return lower, 1 - lower
    upper = weight / fraction(x + 1 - a, lambda m: (m * (a - m), x + 2 * m + 1 - a))
    return 1 - upper, upper


def beta_tails(a: mp.mpf, b: mp.mpf, x: mp.mpf, y: mp.mpf) -> Tails:
    """DLMF 8.17.22, where y is 1 - x."""
    if x * (b + 1) > y * (a + 1):
        upper, lower = beta_tails(b, a, y, x)
        return lower, upper

    def parts(m: int) -> tuple[mp.mpf, mp.mpf]:
        k = m // 2
        return (-(a + k) * (a + b + k) if m % 2 else k * (b - k)) * x / ((a + m - 1) * (a + m)), mp.mpf(1)

    lower = x**a * y**b / (a * mp.beta(a, b) * fraction(mp.mpf(1), parts))
    return lower, 1 - lower


def normal_tails(z: mp.mpf) -> Tails:
    return mp.ncdf(z), mp.ncdf(-z)


def hazard_tails(hazard: mp.mpf) -> Tails:
    return -mp.expm1(-hazard), mp.exp(-hazard)


def student_tails(df: mp.mpf, z: mp.mpf) -> Tails:
    tail = beta_tails(df / 2, mp.mpf(0.5), df / (df + z * z), z * z / (df + z * z))[0] / 2
    return (tail, 1 - tail) if z < 0 else (1 - tail, tail)


def trial_tails(successes: mp.mpf, failures: mp.mpf, logit: mp.mpf) -> Tails:
    return beta_tails(failures, successes + 1, mp.sigmoid(-logit), mp.sigmoid(logit))


def beta_binomial_tails(a: mp.mpf, b: mp.mpf, n: mp.mpf, k: mp.mpf) -> Tails:
    masses = [mp.beta(a, b + n) / mp.beta(a, b)]
    for j in range(int(n)):
        masses.append(masses[-1] * ((n - j) * (a + j)) / ((j + 1) * (b + (n - j - 1))))
    return mp.fsum(masses[: int(k) + 1]), mp.fsum(masses[int(k) + 1 :])


def size(low: float, high: float) -> float:
    """Its power of 10 is uniform."""
    return float(f"{10 ** random.uniform(low, high):.7g}")


def signed(low: float, high: float) -> float:
    return random.choice((-1, 1)) * size(low, high)


def around(mean: float, variance: float) -> float:
    """A positive number: in the bulk, up to 100 deviations out, or at quite another scale."""
    near = mean * math.exp(signed(-0.5, 2) * min(math.sqrt(variance) / mean, 1))
    return random.choice((near, near, near, mean * size(-100, 0), mean * size(0, 8)))


def gamma_case() -> list[float]:
    a, rate = size(-6, 8), size(-2, 2)
    return [a, rate, around(max(a, 1), max(a, 1)) / rate]


def beta_case() -> list[float]:
    a, b = size(-6, 8), size(-6, 8)
    odds = around(max(a, 1) / max(b, 1), (max(a, 1) / max(b, 1)) ** 2 / max(min(a, b), 1))
    return [a, b, min(odds / (1 + odds), 1 - 1e-15)]


def poisson_case() -> list[float]:
    k = int(size(-0.3, 8))
    return [around(k + 1, k + 1), k]


def trial_logit(successes: float, failures: float) -> float:
    odds = (successes + 1) / max(failures, 1)
    return math.log(around(odds, odds**2 / max(min(successes, failures), 1))) + random.choice((0, 0, 0, signed(1, 4)))


def binomial_case() -> list[float]:
    k, misses = int(size(-0.3, 8)), int(size(0, 8))
    return [k + misses, trial_logit(k, misses), k]


def negative_binomial_case() -> list[float]:
    k, failures = int(size(-0.3, 8)), size(-6, 8)
    return [failures, trial_logit(k, failures), k]


def beta_binomial_case() -> list[float]:
    a, b, n = size(-4, 7), size(-4, 7), int(size(0, 4))
    k = random.choice((n * random.random(), n * a / (a + b) + signed(-1, 0.7) * math.sqrt(n)))
    return [a, b, n, min(max(int(k), 0), n - 1)]


def weibull_case() -> list[float]:
    scale, k = size(-2, 2), size(-0.5, 2)
    return [scale, k, scale * math.exp(signed(-1, 2) / k)]


@dataclass
class Family:
    tails: Callable[..., Tails]
    case: Callable[[], list[float]]
    counts: tuple[int, ...] = ()  # which arguments are


FAMILIES = {
    "Normal": Family(lambda m, s, x: normal_tails((x - m) / s), lambda: [signed(-1, 0), size(-1, 1), signed(-1, 3)]),
    "LogNormal": Family(
        lambda m, s, x: normal_tails((mp.log(x) - m) / s), lambda: [signed(-1, 0), size(-1, 1), size(-30, 30)]
    ),
    "HalfNormal": Family(
        lambda s, x: (mp.erf(x / s / mp.sqrt(2)), 2 * mp.ncdf(-x / s)), lambda: [size(-1, 1), around(1, 1)]
    ),
    "Exponential": Family(lambda rate, x: hazard_tails(rate * x), lambda: [size(-2, 2), around(1, 1)]),
    "Weibull": Family(lambda s, k, x: hazard_tails((x / s) ** k), weibull_case),
    "Gamma": Family(lambda a, rate, x: gamma_tails(a, rate * x), gamma_case),
    "Beta": Family(lambda a, b, x: beta_tails(a, b, x, 1 - x), beta_case),
    "StudentT": Family(student_tails, lambda: [size(-2, 8), random.choice((signed(-6, 2), signed(0, 100)))]),
    "Cauchy": Family(
        lambda m, s, x: (mp.atan2(s, m - x) / mp.pi, mp.atan2(s, x - m) / mp.pi),
        lambda: [signed(-1, 0), size(-1, 1), random.choice((signed(-1, 2), signed(0, 60)))],
    ),
    "Poisson": Family(lambda rate, k: gamma_tails(k + 1, rate)[::-1], poisson_case, (1,)),
    "Binomial": Family(lambda n, logit, k: trial_tails(k, n - k, logit), binomial_case, (0, 2)),
    "NegativeBinomial": Family(lambda r, logit, k: trial_tails(k, r, logit), negative_binomial_case, (2,)),
    "BetaBinomial": Family(beta_binomial_tails, beta_binomial_case, (2, 3)),
}


def logs_of(tails: Tails) -> list[mp.mpf]:
    return [mp.log(tail) if tail < rest else mp.log1p(-rest) for tail, rest in (tails, tails[::-1])]


def derivatives(function: Callable[[Point], list[mp.mpf]], at: Point, counts: Sequence[int]) -> list[list[mp.mpf]]:
    """For each result of the function, itself and its central differences."""
    steps = [abs(x) * STEP for x in at]
    seen: dict[tuple[int, ...], mp.matrix] = {}

    def moved(*moves: tuple[int, int]) -> mp.matrix:
        key = tuple(sum(by for i, by in moves if i == j and j not in counts) for j in range(len(at)))
        if key not in seen:
            seen[key] = mp.matrix(function([x + by * step for x, by, step in zip(at, key, steps, strict=True)]))
        return seen[key]

    found = [moved()]
    found += [(moved((i, 1)) - moved((i, -1))) / (2 * steps[i] or 1) for i in range(len(at))]
    for i, j in itertools.combinations_with_replacement(range(len(at)), 2):
        rises = [moved((i, 1), (j, by)) - moved((i, -1), (j, by)) for by in (1, -1)]
        found.append((rises[0] - rises[1]) / (4 * steps[i] * steps[j] or 1))
    return [[each[k] for each in found] for k in range(len(found[0]))]


def quantile(family: Family, at: Point, start: mp.mpf) -> mp.mpf:
    def miss(x: mp.mpf) -> mp.mpf:
        lower, upper = family.tails(*at[:-1], x)
        return mp.log(lower / upper) - mp.log(at[-1] / (1 - at[-1]))

    x = start
    for _ in range(30):
        error = miss(x)
        step = error * (x * 1e-45) / (miss(x + x * 1e-45) - error)
        x -= step
        if abs(step) < abs(x) * 1e-48:
            return x
    raise ArithmeticError(f"no quantile at {at}")


def rows(name: str, family: Family) -> Iterator[str]:
    def row(function: str, at: Point, exact: Point) -> str:
        return " ".join([name, function, str(len(at)), *(repr(float(x)) for x in (*at, *exact))])

    at = [mp.mpf(x) for x in family.case()]
    logs = derivatives(lambda point: logs_of(family.tails(*point)), at, family.counts)
    yield row("log_cdf", at, logs[0])
    yield row("log_ccdf", at, logs[1])
    p = float(family.tails(*at)[0])
    if not family.counts and 1e-300 < p < 1 - 1e-13:
        asked = [*at[:-1], mp.mpf(p)]
        start = quantile(family, asked, at[-1])
        yield row("icdf", asked, derivatives(lambda point: [quantile(family, point, start)], asked, ())[0])


def main() -> None:
    cases = int(sys.argv[1]) if len(sys.argv) > 1 else 8
    lines = []
    for name, family in FAMILIES.items():
        random.seed(name)
        lines += [line for _ in range(cases) for line in rows(name, family)]
    path = Path(__file__).resolve().parent.parent / "tests/nn/tail_values.txt"
    path.write_text(HEADER + "\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
