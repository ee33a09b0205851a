// Draws by rejection. Each element has a counter of its own, and each attempt a block of that, so no split of the work
// changes the numbers. After 200 attempts, which have a chance far below 1e-40, the last one stands.
#pragma once

#include <spool/backends/math/formula.h>
#include <spool/backends/math/incomplete.h>
#include <spool/backends/math/philox.h>

namespace spool::detail::math {

inline constexpr uint32_t kMostAttempts = 200;

struct Dice {
  uint64_t seed, counter;

  /// Three numbers strictly between 0 and 1, of 42 bits each.
  template <Real L>
  SPOOL_INLINE Several<L, 3> roll(L index, uint32_t attempt) const {
    // A plain loop over arrays, which the compiler turns into vector code.
    double indices[kWidth<L>];
    double numbers[3][kWidth<L>];
    memcpy(indices, &index, sizeof(L));
    for (int lane = 0; lane < kWidth<L>; ++lane) {
      const RandomBlock block = philox(seed, counter + static_cast<int64_t>(indices[lane]), attempt);
      for (int k = 0; k < 3; ++k) {
        const auto low = static_cast<int32_t>(block.words[3] >> (10 * k) & 0x3ff);
        numbers[k][lane] = (static_cast<int32_t>(block.words[k]) + 0x1p31) * 0x1p10 + low;
      }
    }
    Several<L, 3> rolled{};
    memcpy(&rolled, numbers, sizeof(rolled));
    for (L& value : rolled.values) value = (value + 0.5) * 0x1p-42;
    return rolled;
  }
};

/// The log of a Gamma(a, 1) draw, which a small shape would send far below the range. Marsaglia and Tsang, "A simple
/// method for generating gamma variables", 2000.
template <Real L>
SPOOL_INLINE L draw_log_gamma(const Dice& dice, L index, L a) {
  const L d = select(a < 1, a + 1, a) - 1.0 / 3;
  const L spread = 1 / (3 * sqrt(d));
  const L log_d = log(d);  // here, it fills the waits of the first attempt
  L log_cube{};
  L slack{};  // by which the draw was accepted: the log of a fresh uniform number
  auto active = a > 0 && is_finite(a);
  for (uint32_t attempt = 0; attempt < kMostAttempts && any(active); ++attempt) {
    const Several<L, 3> u = dice.roll(index, attempt);
    const L normal = normal_pair(u.values[0], u.values[1]).first;
    const L t = spread * normal;
    const L log_root = log1p(t);
    // z^2 / 2 + d (1 - v + log v) for v = (1 + t)^3. It is of the order d t^4, so for a tiny t it is nothing.
    const L bound = select(abs(t) < 0x1p-20, L{}, d * (3 * (log_root - t) + t * t * (1.5 - t)));
    log_cube = select(active, 3 * log_root, log_cube);
    slack = select(active, log(u.values[2]) - bound, slack);
    active = active && !(slack < 0);
  }
  const L limit = select(a == 0, splat<L>(-Format<L>::kInfinity), splat<L>(Format<L>::kNan));
  return select(a > 0, log_d + log_cube + select(a < 1, slack / a, L{}), limit);
}

/// Walks up from 0, for a small mean. Each probability is the last times (rise - fall k) / (k + 1).
template <Real L, class Mask>
SPOOL_INLINE L count_by_inversion(L u, L probability, L rise, L fall, Mask active) {
  L count{};
  for (int k = 0; k < 100; ++k) {
    active = active && u > probability && rise - fall * k > 0;
    if (!any(active)) break;
    u = u - probability;
    count = select(active, count + 1, count);
    probability = probability * (rise - fall * k) / (k + 1);
  }
  return count;
}

/// The hat of Hoermann's transformed rejection ("The transformed rejection method for generating Poisson random
/// variables" and "The generation of binomial random variates", both 1993), for a mean of 10 or more.
template <Real L>
struct Hat {
  L a, b, centre, log_height, most;

  template <class Mask, class LogProbability>
  SPOOL_INLINE L draw(const Dice& dice, L index, Mask active, const LogProbability& log_probability) const {
    L count{};
    for (uint32_t attempt = 0; attempt < kMostAttempts && any(active); ++attempt) {
      const Several<L, 3> rolled = dice.roll(index, attempt);
      const L u = rolled.values[0] - 0.5;
      const L margin = 0.5 - abs(u);
      const L k = floor((2 * a / margin + b) * u + centre);
      count = select(active, min(most, max(L{}, k)), count);
      active = active && !(count == k &&
                           log(rolled.values[1] / (a / (margin * margin) + b)) + log_height <= log_probability(count));
    }
    return count;
  }
};

template <Real L>
SPOOL_INLINE L draw_poisson(const Dice& dice, L index, L rate) {
  const L b = 0.931 + 2.53 * sqrt(rate);
  const Hat<L> hat{-0.059 + 0.02483 * b, b, rate + 0.43, log(1.1239 + 1.1328 / (b - 3.4)),
                   splat<L>(Format<L>::kInfinity)};
  const L many = hat.draw(dice, index, rate >= 10 && rate < 0x1p100, [&](L k) {
    return GammaPoint<L>{k + 1, rate}.weight().logarithm() - log(rate);
  });
  const L few = count_by_inversion(dice.roll(index, 0).values[2], exp(-rate), rate, L{}, rate < 10);
  return select(rate < 10, few, select(rate < 0x1p100, many, rate));
}

/// `p` is at most 1/2.
template <Real L>
SPOOL_INLINE L draw_binomial(const Dice& dice, L index, L n, L p) {
  const auto log_probability = [&](L k) { return BetaPoint<L>{k + 1, n - k + 1, p, 1 - p}.weight().logarithm(); };
  const L mean = n * p;
  const L deviation = sqrt(mean * (1 - p));
  const L b = 1.15 + 2.53 * deviation;
  L many{};
  if (any(mean >= 10)) {
    const Hat<L> hat{-0.0873 + 0.0248 * b + 0.01 * p, b, mean + 0.5,
                     log((2.83 + 5.1 / b) * deviation) + log_probability(floor(mean + p)), n};
    many = hat.draw(dice, index, mean >= 10, log_probability);
  }
  const L odds = p / (1 - p);
  return select(mean < 10,
                count_by_inversion(dice.roll(index, 0).values[2], exp(n * log1p(-p)), n * odds, odds, mean < 10), many);
}

}  // namespace spool::detail::math
