// Hurwitz's zeta function for any real s > 1. polygamma.h has a faster one for an integer s that all elements share.
#pragma once

#include <spool/backends/math/dual.h>

namespace spool::detail::math {

/// For s > 1 and q > 0, by Euler-Maclaurin with the counts of Zeta in polygamma.h, which hold for every s and q.
/// The terms are taken over the first, and that is applied in two halves, so only the result can leave the range.
template <class N>
SPOOL_RARE N zeta_right(N s, LaneIn<N> q, bool for_single) {
  constexpr double kBernoulli[] = {1.0 / 6,       -1.0 / 30, 1.0 / 42,      -1.0 / 30,    5.0 / 66,
                                   -691.0 / 2730, 7.0 / 6,   -3617.0 / 510, 43867.0 / 798};
  const int terms = for_single ? 5 : 8;
  const auto power = [&](int k) { return exp(s * -log1p(k / q)); };
  const LaneIn<N> w = q + terms;
  const LaneIn<N> step = 1 / w;
  N factor = s * (step / 2);  // s (s + 1) ... (s + 2j) / (w^(2j + 1) (2j + 2)!)
  N tail = constant<N>(0.5);
  for (int j = 0; j <= terms; ++j) {
    tail = tail + factor * kBernoulli[j];
    factor = factor * ((s + (2 * j + 1)) * step) * ((s + (2 * j + 2)) * (step * (1.0 / ((2 * j + 3) * (2 * j + 4)))));
  }
  const N last = power(terms);
  const N half = pow(q, s * -0.5);
  N sum = select(value_of(last) == 0, N{}, last * tail);
  for (int k = terms - 1; k > 0; --k) sum = sum + power(k);
  const N integral = select(value_of(last) == 0, N{}, last * (half * w) * inverse(s - 1));
  return half * (half * (sum + 1) + integral);
}

/// For q < 0 and an integer s, given zeta(s, 1 - q): the sum over all integers, less the terms that lie before q.
template <Real L>
SPOOL_INLINE L zeta_left(L s, L q, L mirror, bool for_single) {
  const L offset = q - round(q);
  const L near = zeta_right(s, abs(offset), for_single);
  const L far = select(is_finite(near), zeta_right(s, 1 - abs(offset), for_single), L{});
  const L odd = select(abs(offset) == 0.5, L{}, times_sign(near - far, offset)) + mirror;
  return select(round(s / 2) == s / 2, near + (far - mirror), odd);
}

}  // namespace spool::detail::math
