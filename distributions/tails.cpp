// A tail of the gamma or the beta is the incomplete function itself until that is tiny. From there on, it is a weight,
// whose logarithm is at hand, over a continued fraction. They are the fractions of backends/math/incomplete.h, but
// that far out a few terms are enough for any shape, so they can be written in ops.
#include <spool/distributions/tails.h>
#include <spool/ops/ops.h>

namespace spool::detail {
namespace {

/// That is eleven deviations of a normal, which is the slowest case. Its fraction is then off by 14! / 11^28.
constexpr double kFarTail = 1e-30;
constexpr int kFractionTerms = 7;

/// Below this, the first term of a power series in x is all of it.
constexpr double kNextToZero = 1e-40;

/// A tail that is small only by the factor of a tiny shape is not far out, and its fraction would be slow.
Tensor is_far_out(const Tensor& tail, const Tensor& shape) { return tail <= kFarTail * clamp_max(shape.detach(), 1); }

/// Legendre's.
Tensor upper_gamma_fraction(const Tensor& a, const Tensor& x) {
  const Tensor gap = x - a;
  Tensor fraction = gap + (2 * kFractionTerms + 1);
  for (int m = kFractionTerms; m > 0; --m) fraction = gap + (2 * m - 1) + (a - m) * m / fraction;
  return fraction;
}

/// DiDonato and Morris's, where `gap` is a - (a + b) x. The gamma's is its limit, with x = 0 and bx for its own x.
Tensor lower_tail_fraction(const Tensor& a, const Tensor& bx, const Tensor& x, const Tensor& gap) {
  const Tensor nx = a * x + bx;
  const auto centre = [&](int m) { return (a + m) / (a + (2 * m + 1)) * (gap + ((1 + 2 * m) - m * x)) + m; };
  Tensor rest;
  for (int m = kFractionTerms; m > 0; --m) {
    const Tensor below = a + (2 * m - 1);
    const Tensor fall = (bx - m * x) / below * m;
    const Tensor fraction = rest.defined() ? fall + centre(m) + rest : fall + centre(m);
    rest = (a + (m - 1)) / below * fall * ((nx + (m - 1) * x) / fraction);
  }
  return centre(0) + rest;
}

/// `tail`, or next to x = 0 what comes of `first_term`, the log of the tail on that side. The other side needs that
/// only where x has lost its digits, and at 0 itself has a slope that no logarithm can give.
template <class FirstTerm>
Tensor with_end(const Tensor& tail, const Logged& x, const Tensor& is_next, const Tensor& is_that_side,
                const FirstTerm& first_term) {
  const Tensor has_underflowed = (x.value < 1e-300) & (x.logarithm > -kEndless);
  const auto at_end = [&] {
    const Tensor near = first_term();
    return where(is_that_side, near, log1mexp(near));
  };
  return where_rarely(is_next & (is_that_side | has_underflowed), at_end, tail);
}

}  // namespace

Tensor log_chance(const Tensor& chance, const Tensor& rest) { return where(chance > 0.5, log1p(-rest), log(chance)); }

Tensor log_gamma_tail(const Tensor& a, const Logged& x, bool is_upper) {
  const Tensor lower = igamma(a, x.value);
  const Tensor upper = igammac(a, x.value);
  const Tensor& tail = is_upper ? upper : lower;
  const auto far = [&] {
    const Tensor fraction = is_upper ? upper_gamma_fraction(a, x.value)
                                     : lower_tail_fraction(a, x.value, zeros({}, a.options()), a - x.value);
    return gamma_log_density(a, x.value) + x.logarithm - log(fraction);
  };
  const Tensor finite = where_rarely(is_far_out(tail, a), far, log_chance(tail, is_upper ? lower : upper));
  const Tensor inside = where(x.value == kEndless, is_upper ? -kEndless : 0, finite);
  return with_end(inside, x, x.value < kNextToZero, full({}, !is_upper, a.options().dtype(kBool)),
                  [&] { return a * x.logarithm - log_rising_factorial(1, a); });
}

Tensor log_beta_divisor(const Tensor& a, const Tensor& b) {
  // The first form keeps the digits of a tiny a.
  return where(a < 1, log_rising_factorial(1, a) - log_rising_factorial(b, a), log(a) + lbeta(a, b));
}

Tensor log_beta_tail(const Tensor& a, const Tensor& b, const Logged& x, const Logged& y) {
  // The incomplete functions are given the smaller of x and y, which has more digits.
  const Tensor is_low = x.value <= 0.5;
  const Tensor first = where(is_low, a, b);
  const Tensor second = where(is_low, b, a);
  const Logged least{where(is_low, x.value, y.value), where(is_low, x.logarithm, y.logarithm)};
  const Tensor lower = betainc(first, second, least.value);
  const Tensor upper = betaincc(first, second, least.value);
  const Tensor tail = where(is_low, lower, upper);
  const auto far = [&] {
    const Tensor bx = b * x.value;
    return beta_log_density(first, second, least.value) + x.logarithm + y.logarithm -
           log(lower_tail_fraction(a, bx, x.value, a * y.value - bx));
  };
  const Tensor inside = where_rarely(is_far_out(tail, b), far, log_chance(tail, where(is_low, upper, lower)));
  return with_end(inside, least, least.value * (second + 1) < kNextToZero, is_low,
                  [&] { return first * least.logarithm - log_beta_divisor(first, second); });
}

Tensor beta_quantile_logit(const Tensor& a, const Tensor& b, const Tensor& p) {
  // It solves for the smaller of x and 1 - x. The other search is given 0, where it has nothing to do.
  const Tensor is_low = p <= betainc(a.detach(), b.detach(), 0.5);
  const Tensor least = where(is_low, beta_tail_inverse(a, b, where(is_low, p, 0), false),
                             beta_tail_inverse(b, a, where(is_low, 0, p), true));
  const Tensor second = where(is_low, b, a);
  const auto at_end = [&] {
    const Tensor first = where(is_low, a, b);
    return (where(is_low, log(p), log1p(-p)) + log_beta_divisor(first, second)) / first;
  };
  const Tensor odds = where_rarely(least * (second + 1) < kNextToZero, at_end, logit(least));
  return where(is_low, odds, -odds);
}

Tensor count_quantile(const Given& given, const Tensor& p, const Tensor& top) {
  // Ten steps bring any two doubles within a factor of 4, and the rest find every bit.
  constexpr int kSteps = 66;
  // By Cantelli's inequality, the cdf is below p at `low`, and has reached it at `high`.
  const Tensor mean = to(given.family.mean(given), kFloat64);
  const Tensor spread = sqrt(to(given.family.variance(given), kFloat64));
  const Tensor chance = to(p, kFloat64);
  const Tensor is_inside = (chance > 0) & (chance < 1);
  Tensor low = floor(mean * (1 - 1e-6) - 2 * spread / sqrt(chance)) - 1;
  Tensor high = ceil(mean * (1 + 1e-6) + 2 * spread / sqrt(1 - chance));
  high = where(is_inside, where(high < top, high, top), where(chance == 1, top, 0));
  low = where(is_inside, where(low > -1, low, -1), high);
  // A tie in exact numbers, such as the median of five coins, must not hang on the last bits of the cdf.
  const Tensor target = chance - 0x1p-46 * minimum(chance, 1 - chance);
  for (int step = 0; step < kSteps; ++step) {
    const Tensor ceiling = clamp_max(high, std::numeric_limits<double>::max());
    const Tensor middle =
        floor(where(ceiling > 4 * (low + 2), sqrt(low + 2) * sqrt(ceiling), low + (ceiling - low) / 2));
    const Tensor is_open = (middle > low) & (middle < high);
    if (is_surely_within(is_open, 0, 0)) break;
    // The cdf is rounded as its caller sees it, so that this is its inverse.
    const Tensor has_reached = to(to(given.family.cdf(given, middle), given.dtype), kFloat64) >= target;
    high = where(is_open & has_reached, middle, high);
    low = where(is_open & ~has_reached, middle, low);
  }
  return where(isnan(mean), mean, high);
}

}  // namespace spool::detail
