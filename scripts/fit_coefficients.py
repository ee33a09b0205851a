#!/usr/bin/env python3
"""Writes backends/math/coefficients.h. Needs mpmath and clang-format.

Each polynomial interpolates its function at Chebyshev nodes, which is within a bit of the best
possible. Each ratio of polynomials is a least-squares fit over all x >= 0. Both get the lowest
degree whose error is below their share of an ulp.
"""

import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import mpmath as mp

mp.mp.dps = 120
PRECISIONS = (24, 53)
DIGAMMA_ROOT = mp.findroot(mp.digamma, 1.46)
LGAMMA_SPLIT = mp.mpf(4)
LGAMMA_CENTRE = mp.mpf(1.4375)  # near the geometric mean of the range, and exact in float
ERFCX_CENTRE = mp.mpf(3)
ERFINV_SPLIT = mp.mpf(6)
ERFINV_CENTRE = mp.mpf(3.875)  # near the geometric mean of the range, and exact in float
LEGENDRE_POINTS = 14


@dataclass(frozen=True)
class Fit:
    name: str
    meaning: str
    function: Callable[[mp.mpf], mp.mpf]
    low: mp.mpf
    high: mp.mpf
    weight: float  # the largest share of the final result that the polynomial makes up


@dataclass(frozen=True)
class RatioFit:
    name: str
    meaning: str
    function: Callable[[mp.mpf, int], mp.mpf]  # of x and the precision
    beside: Callable[[mp.mpf], mp.mpf]  # the term that it is added to, which its error is measured against


def of_square(function: Callable[[mp.mpf], mp.mpf]) -> Callable[[mp.mpf], mp.mpf]:
    return lambda z: function(mp.sqrt(z))


def of_inverse_square(function: Callable[[mp.mpf], mp.mpf]) -> Callable[[mp.mpf], mp.mpf]:
    return lambda z: function(1 / mp.sqrt(z))


def digamma_rest(x: mp.mpf, bits: int) -> mp.mpf:
    """It takes up the rounding of log(2) as well."""
    d = x - DIGAMMA_ROOT
    return (mp.digamma(x) - mp.log1p(d / 2)) * x / d - rounded(mp.log(2), bits)


def trigamma_rest(x: mp.mpf, _bits: int) -> mp.mpf:
    return 1 / mp.psi(1, x + 1) - x - 0.5


def lgamma_core(t: mp.mpf) -> mp.mpf:
    x = LGAMMA_CENTRE * (1 + t) / (1 - t)
    return mp.loggamma(x) / ((x - 1) * (x - 2))


def stirling_rest(x: mp.mpf) -> mp.mpf:
    return x * (mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2)


def erfcx_core(t: mp.mpf) -> mp.mpf:
    x = ERFCX_CENTRE * (1 + t) / (1 - t)
    return (x + 0.5) * mp.erfc(x) * mp.exp(x * x)


def erfinv_over_x(w: mp.mpf) -> mp.mpf:
    x = mp.sqrt(-mp.expm1(-w))
    return mp.erfinv(x) / x


def erfinv_tail(t: mp.mpf) -> mp.mpf:
    r = ERFINV_CENTRE * (1 + t) / (1 - t)
    return erfinv_over_x(r * r) / r


def fits() -> list[Fit]:
    half_ln2 = mp.log(2) / 2 * 1.01
    atanh_range = ((mp.sqrt(2) - 1) / (mp.sqrt(2) + 1)) ** 2
    eighth_turn = (mp.pi / 4 * 1.01) ** 2
    zero = mp.mpf(0)
    lgamma_ends = [(x - LGAMMA_CENTRE) / (x + LGAMMA_CENTRE) for x in (0.5, LGAMMA_SPLIT)]
    erfinv_ends = [(r - ERFINV_CENTRE) / (r + ERFINV_CENTRE) for r in (mp.sqrt(ERFINV_SPLIT), 6.01)]
    return [
        Fit("exp_rest", "(exp(r) - 1 - r) / r^2", lambda r: (mp.expm1(r) - r) / r**2, -half_ln2, half_ln2 * 1.001, 0.4),
        Fit("atanh_rest", "(2 atanh(s) - 2s) / s^3, of s^2",
            of_square(lambda s: (2 * mp.atanh(s) - 2 * s) / s**3), zero, atanh_range, 0.01),
        Fit("atanh_fine_rest", "(2 atanh(s) - 2s - 2s^3/3) / s^5, of s^2",
            of_square(lambda s: (2 * mp.atanh(s) - 2 * s - 2 * s**3 / 3) / s**5), zero, atanh_range, 0.1),
        Fit("sin_rest", "(sin(r) - r) / r^3, of r^2",
            of_square(lambda r: (mp.sin(r) - r) / r**3), zero, eighth_turn, 0.12),
        Fit("cos_rest", "(cos(r) - 1 + r^2/2) / r^4, of r^2",
            of_square(lambda r: (mp.cos(r) - 1 + r**2 / 2) / r**4), zero, eighth_turn, 0.03),
        Fit("atan_rest", "(atan(u) - u) / u^3, of u^2",
            of_square(lambda u: (mp.atan(u) - u) / u**3), zero, mp.mpf(0.25), 0.08),
        Fit("sinpi_rest", "(sin(pi a) / pi - a) / a^3, of a^2",
            of_square(lambda a: (mp.sinpi(a) / mp.pi - a) / a**3), zero, mp.mpf(0.25), 0.6),
        Fit("lgamma_core", "lgamma(x) / (x - 1)(x - 2), of (x - kLgammaCentre) / (x + kLgammaCentre)", lgamma_core,
            lgamma_ends[0], lgamma_ends[1], 1),
        Fit("lgamma_rest", "x times the remainder of Stirling's formula, of 1/x^2", of_inverse_square(stirling_rest),
            zero, LGAMMA_SPLIT**-2, 0.012),
        Fit("erf_rest", "erf(x) / x - 1, of x^2", of_square(lambda x: mp.erf(x) / x - 1), zero, mp.mpf(0.4), 0.12),
        Fit("erfcx_core", "(x + 1/2) exp(x^2) erfc(x), of (x - kErfcxCentre) / (x + kErfcxCentre)", erfcx_core,
            mp.mpf(-1), 1 - mp.mpf(2) ** -40, 0.5),
        Fit("erfinv_core", "erfinv(x) / x, of w - kErfinvSplit / 2, where w = -log(1 - x^2)",
            lambda u: erfinv_over_x(u + ERFINV_SPLIT / 2), -ERFINV_SPLIT / 2, ERFINV_SPLIT / 2, 0.5),
        Fit("erfinv_tail", "erfinv(x) / (x r), of (r - kErfinvCentre) / (r + kErfinvCentre), where r^2 = w",
            erfinv_tail, erfinv_ends[0], erfinv_ends[1], 0.5),
    ]  # fmt: skip


RATIO_FITS = (
    RatioFit("digamma_rest", "x (digamma(x) - log(1 + d/2)) / d - kLn2, where d = x - root", digamma_rest,
             lambda _x: mp.log(2)),
    RatioFit("trigamma_rest", "1 / trigamma(x + 1) - x - 1/2", trigamma_rest, lambda x: x + 0.5),
)  # fmt: skip


def ratio_coefficients(fit: RatioFit, bits: int) -> tuple[list[mp.mpf], list[mp.mpf]]:
    """Numerator and denominator, lowest power first. The denominator starts with 1 and has no root for x >= 0.

    Fitting P - yQ is linear, and dividing by the last Q makes that the true error (Sanathanan and Koerner, 1963).
    """
    points = [3 * mp.tan(mp.pi / 2 * (k + 0.5) / 80) ** 2 for k in range(80)]
    exact = [fit.function(x, bits) for x in points]
    for degree in range(2, 12):
        below = [mp.binomial(degree, k) for k in range(degree + 1)]
        for _ in range(5):
            weights = [1 / (fit.beside(x) * mp.polyval(below[::-1], x)) for x in points]
            rows = [
                [w * x**k for k in range(degree + 1)] + [-w * y * x**k for k in range(1, degree + 1)]
                for x, y, w in zip(points, exact, weights, strict=True)
            ]
            found = list(mp.lu_solve(mp.matrix(rows), mp.matrix([w * y for y, w in zip(exact, weights, strict=True)])))
            above, below = found[: degree + 1], [mp.mpf(1), *found[degree + 1 :]]
        error = max(
            abs(mp.polyval(above[::-1], x) / mp.polyval(below[::-1], x) - y) / fit.beside(x)
            for x, y in zip(points, exact, strict=True)
        )
        if error < mp.ldexp(0.3, -bits) and min(below) > 0:
            return above, below
    raise ValueError(f"{fit.name} does not converge")


def coefficients(fit: Fit, bits: int) -> list[mp.mpf]:
    """Lowest power first."""
    points = [fit.low + (fit.high - fit.low) * (k + mp.mpf(0.01)) / 200.02 for k in range(201)]
    exact = [fit.function(x) for x in points]
    for count in range(2, 40):
        found = mp.chebyfit(fit.function, [fit.low, fit.high], count)
        error = max(abs(mp.polyval(found, x) / y - 1) for x, y in zip(points, exact, strict=True))
        if error * fit.weight < mp.ldexp(0.3, -bits):
            return list(reversed(found))
    raise ValueError(f"{fit.name} does not converge")


def rounded(value: mp.mpf, bits: int) -> mp.mpf:
    with mp.workprec(bits):
        return +value


def literal(value: mp.mpf, bits: int) -> str:
    return repr(float(rounded(value, bits)))


def split(value: mp.mpf, widths: list[int]) -> list[mp.mpf]:
    """Parts of so many bits each that add up to the value. Short parts multiply an integer exactly."""
    parts: list[mp.mpf] = []
    for width in widths:
        parts.append(rounded(value - sum(parts), width))
    return parts


def constants(name: str, value: mp.mpf, single: list[int], double: list[int]) -> str:
    suffixes = {1: [""], 2: ["High", "Low"]}.get(len(single)) or [str(k + 1) for k in range(len(single))]
    rows = zip(suffixes, split(value, single), split(value, double), strict=True)
    text = ""
    for suffix, narrow, wide in rows:
        choice = "" if narrow == wide else f"sizeof(T) == 4 ? {literal(narrow, 24)} : "
        text += f"template <class T>\ninline constexpr T k{name}{suffix} = T({choice}{literal(wide, 53)});\n"
    return text


def polynomial_call(values: list[mp.mpf], bits: int) -> str:
    return f"polynomial(x, {', '.join(literal(c, bits) for c in values)})"


def function_text(name: str, meaning: str, result: str, narrow: str, wide: str) -> str:
    return (
        f"\n/// {meaning}\ntemplate <Real L>\nSPOOL_INLINE {result} {name}(L x) {{\n"
        f"if constexpr (kIsSingle<L>) {{ return {narrow}; }}\nelse {{ return {wide}; }}\n}}\n"
    )


def polynomial(fit: Fit) -> str:
    narrow, wide = (polynomial_call(coefficients(fit, bits), bits) for bits in PRECISIONS)
    return function_text(fit.name, fit.meaning, "L", narrow, wide)


def ratio(fit: RatioFit) -> str:
    narrow, wide = (
        "{" + ", ".join(polynomial_call(part, bits) for part in ratio_coefficients(fit, bits)) + "}"
        for bits in PRECISIONS
    )
    return function_text(fit.name, fit.meaning, "Ratio<L>", narrow, wide)


def gauss_legendre() -> str:
    count = LEGENDRE_POINTS
    guesses = [mp.cos(mp.pi * (k + 0.75) / (count + 0.5)) for k in range(count)]
    roots = [mp.findroot(lambda x: mp.legendre(count, x), (guess, guess + 1e-4)) for guess in guesses]
    weights = [(1 - x * x) / (count * mp.legendre(count - 1, x)) ** 2 for x in roots]
    rows = ", ".join(f"{{{literal((1 + x) / 2, 53)}, {literal(w, 53)}}}" for x, w in zip(roots, weights, strict=True))
    return (
        f"\nstruct Node {{ double place, weight; }};\ninline constexpr int kLegendreNodes = {count};\n\n"
        "/// Gauss-Legendre quadrature from 0 to 1.\nSPOOL_INLINE Node legendre_node(int i) {\n"
        f"constexpr Node kNodes[] = {{{rows}}};\nreturn kNodes[i];\n}}\n"
    )


def main() -> None:
    text = (
        "// Written by scripts/fit_coefficients.py. Change that, not this.\n#pragma once\n\n"
        "#include <spool/backends/math/lane.h>\n\nnamespace spool::detail::math {\n\n"
        + constants("Ln2", mp.log(2), [15, 24], [42, 53])
        + constants("Ln2", mp.log(2), [24], [53])
        + constants("Log2E", 1 / mp.log(2), [24], [53])
        + constants("TwoThirds", mp.mpf(2) / 3, [24, 24], [53, 53])
        + constants("Pi", mp.pi, [24, 24], [53, 53])
        + constants("HalfPi", mp.pi / 2, [12, 12, 12, 24], [30, 30, 30, 53])
        + constants("StirlingOffset", (mp.log(2 * mp.pi) - 1) / 2, [24], [53])
        + constants("DigammaRoot", DIGAMMA_ROOT, [24, 24], [53, 53])
        + constants("LgammaSplit", LGAMMA_SPLIT, [24], [53])
        + constants("LgammaCentre", LGAMMA_CENTRE, [24], [53])
        + constants("ErfcxCentre", ERFCX_CENTRE, [24], [53])
        + constants("ErfinvSplit", ERFINV_SPLIT, [24], [53])
        + constants("ErfinvCentre", ERFINV_CENTRE, [24], [53])
        + "".join(map(polynomial, fits()))
        + "".join(map(ratio, RATIO_FITS))
        + gauss_legendre()
        + "\n}  // namespace spool::detail::math\n"
    )
    path = Path(__file__).resolve().parent.parent / "backends/math/coefficients.h"
    path.write_text(text)
    subprocess.run(["clang-format", "-i", path], check=True)


if __name__ == "__main__":
    main()
