#!/usr/bin/env python3
"""Prints the reference values in tests/nn/multivariate_test.cpp. Needs scipy, torch and mpmath."""

import mpmath
import torch
from scipy import stats


def main() -> None:
    covariance = [[2, 0.5, -0.3], [0.5, 1, 0.2], [-0.3, 0.2, 1.5]]
    matrix = [[7, 1, -2], [1, 4, 0.5], [-2, 0.5, 9]]
    factor = torch.tensor([[1, 0, 0], [0.6, 0.8, 0], [-0.6, 0.48, 0.64]], dtype=torch.float64)
    wishart = stats.wishart(5.5, covariance)
    print("Multinomial", stats.multinomial(9, [0.1, 0.2, 0.7]).logpmf([2, 0, 7]))
    print("DirichletMultinomial", stats.dirichlet_multinomial([0.5, 2, 3], 9).logpmf([2, 0, 7]))
    lkj = torch.distributions.LKJCholesky(3, torch.tensor(2.5, dtype=torch.float64))
    print("LKJCholesky", lkj.log_prob(factor).item())
    print("Wishart", wishart.logpdf(matrix), "entropy", wishart.entropy())

    mpmath.mp.dps = 40
    counts = [250_000_100_000, 249_999_700_000, 500_000_200_000]
    terms = (n * mpmath.log(p) - mpmath.loggamma(n + 1) for n, p in zip(counts, [0.25, 0.25, 0.5], strict=True))
    print("Multinomial of many", mpmath.nstr(mpmath.loggamma(sum(counts) + 1) + sum(terms), 17))


if __name__ == "__main__":
    main()
