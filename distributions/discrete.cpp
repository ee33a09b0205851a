#include <spool/distributions/tails.h>
#include <spool/ops/ops.h>
#include <spool/ops/random/draws.h>

#include <bit>

namespace spool {
namespace detail::families {
namespace {

/// The chance that a Beta(a, b) draw is above p, from whichever of p and q has more digits.
Tensor beta_above(const Odds& odds, const Tensor& a, const Tensor& b) {
  const Tensor p = odds.p();
  return where(p <= 0.5, betaincc(a, b, p), betainc(b, a, odds.q()));
}

/// The log of that chance, or of the rest.
Tensor log_beta_above(const Odds& odds, const Tensor& a, const Tensor& b, bool is_rest) {
  const Logged p{odds.p(), odds.log_p()};
  const Logged q{odds.q(), odds.log_q()};
  return is_rest ? log_beta_tail(a, b, p, q) : log_beta_tail(b, a, q, p);
}

/// `top`, unless no trial can succeed.
Tensor top_if_possible(const Given& d, const TensorOrScalar& top) {
  return where(Odds(d).log_p() == -kEndless, d.constant(0), top);
}

/// From each row of `table`, the entries at `index`, which broadcasts with the rows and is brought into range.
Tensor pick(const Tensor& table, const Tensor& index) {
  const int64_t classes = table.size(-1);
  Shape rows = table.sizes();
  rows.erase(rows.rank() - 1);
  const Tensor starts = reshape(arange(0, table.numel(), classes, table.device()), rows);
  const Tensor places = starts + clamp(to(index, kInt64), 0, classes - 1);
  const Tensor found = reshape(index_select(flatten(table), 0, flatten(places)), places.sizes());
  return index.is_floating_point() ? where(isnan(index), kNoValue, found) : found;
}

Tensor class_indices(const Given& d) { return arange(d[0].size(-1), d.options()); }

/// The chance of each class and those before it, or of those after it. From logits, it is the logarithm.
Tensor running_totals(const Given& d, bool is_upper) {
  if (!d.has_logits) return cumsum(Odds(d).p(), -1, {.exclusive = is_upper, .reverse = is_upper});
  const Tensor log_p = Odds(d).log_p();
  if (!is_upper) return logcumsumexp(log_p, -1);
  const Tensor from_each = flip(logcumsumexp(flip(log_p, -1), -1), -1);
  return where(class_indices(d) == d[0].size(-1) - 1, -kEndless, roll(from_each, -1, -1));
}

/// A binary search for the number of running totals that `has_passed`.
template <class HasPassed>
Tensor count_passed(const Tensor& totals, const Shape& shape, const HasPassed& has_passed) {
  Tensor passed = zeros(shape, totals.options().dtype(kInt64));
  for (auto step = std::bit_floor<uint64_t>(totals.size(-1) - 1); step > 0; step /= 2) {
    passed = where(has_passed(pick(totals, passed + (step - 1))), passed + step, passed);
  }
  return passed;
}

}  // namespace

constexpr Family kBernoulli{
    .name = "Bernoulli",
    .rules = {{{"probs", Domain::kProbability}}},
    .support = Support::kBinary,
    .needs_double = false,
    .log_prob = [](const Given& d,
                   const Tensor& x) { return times_log(x, Odds(d).log_p()) + times_log(1 - x, Odds(d).log_q()); },
    .cdf = [](const Given& d, const Tensor& x) { return where(isnan(x), x, Odds(d).q()); },
    .draw =
        [](const Given& d, const Shape& shape) {
          const Tensor u = rand(shape, d.options().dtype(kFloat64));
          return u < to(Odds(d).p(), kFloat64);
        },
    .mean = [](const Given& d) { return Odds(d).p(); },
    .variance = [](const Given& d) { return Odds(d).p() * Odds(d).q(); },
    .entropy =
        [](const Given& d) {
          const Odds odds(d);
          return -times_log(odds.p(), odds.log_p()) - times_log(odds.q(), odds.log_q());
        },
    .mode =
        [](const Given& d) { return where(Odds(d).logits() == 0, kNoValue, to(Odds(d).logits() > 0, d[0].dtype())); },
    .log_tail = [](const Given& d, const Tensor& x,
                   bool is_upper) { return where(isnan(x), x, is_upper ? Odds(d).log_p() : Odds(d).log_q()); },
    .icdf = [](const Given& d,
               const Tensor& p) { return where((p == 1) | (to(Odds(d).q(), d.dtype) < p), top_if_possible(d, 1), 0); },
};

constexpr Family kCategorical{
    .name = "Categorical",
    .rules = {{{"probs", Domain::kWeights, 1}}},
    .support = Support::kClasses,
    .needs_double = false,
    .log_prob = [](const Given& d, const Tensor& x) { return pick(Odds(d).log_p(), x); },
    .cdf = [](const Given& d, const Tensor& x) { return pick(cumsum(Odds(d).p(), -1), x); },
    .draw =
        [](const Given& d, const Shape& shape) {
          const Tensor totals = cumsum(Odds(d).p(), -1, kFloat64);
          const Tensor target = rand(shape, totals.options()) * select(totals, -1, -1);
          return count_passed(totals, shape, [&](const Tensor& total) { return total <= target; });
        },
    .mean = [](const Given& d) { return sum(Odds(d).p() * class_indices(d), -1); },
    .variance =
        [](const Given& d) {
          const Tensor p = Odds(d).p();
          return sum(p * square(class_indices(d) - sum(p * class_indices(d), -1, true)), -1);
        },
    .entropy = [](const Given& d) { return -sum(times_log(Odds(d).p(), Odds(d).log_p()), -1); },
    .mode = [](const Given& d) { return argmax(d[0], -1); },
    .log_tail =
        [](const Given& d, const Tensor& x, bool is_upper) {
          const Tensor tail = pick(running_totals(d, is_upper), x);
          const Tensor rest = pick(running_totals(d, !is_upper), x);
          return d.has_logits ? where(rest < tail, log1mexp(rest), tail) : log_chance(tail, rest);
        },
    .icdf =
        [](const Given& d, const Tensor& p) {
          // Rounding may keep the totals below p to the end, or bring them to 1 before it.
          const Tensor classes = arange(d[0].size(-1), d.options().dtype(kInt64));
          const Tensor top = amax(where(Odds(d).log_p() == -kEndless, 0, classes), -1);
          const Tensor totals = to(to(cumsum(Odds(d).p(), -1), d.dtype), kFloat64);
          const Tensor found = count_passed(totals, {}, [&](const Tensor& total) { return total < p; });
          return where(p == 1, top, minimum(found, top));
        },
};

constexpr Family kBinomial{
    .name = "Binomial",
    .rules = {{{"total_count", Domain::kCount}, {"probs", Domain::kProbability}}},
    .support = Support::kUpToTotal,
    .log_prob =
        [](const Given& d, const Tensor& x) {
          // As a Beta density in the rarer chance, it does not cancel for many trials. At a tiny chance nothing does.
          const Odds odds(d);
          const Tensor misses = d[0] - x;
          const Tensor is_rare = odds.p() <= 0.5;
          const Tensor chance = where(is_rare, odds.p(), odds.q());
          const Tensor density = beta_log_density(where(is_rare, x, misses) + 1, where(is_rare, misses, x) + 1, chance);
          const Tensor plain = times_log(x, odds.log_p()) + times_log(misses, odds.log_q());
          const Tensor inside = where(chance > 1e-10, density, plain - lbeta(x + 1, misses + 1)) - log1p(d[0]);
          return where((x == 0) | (misses == 0), plain, inside);
        },
    .cdf = [](const Given& d, const Tensor& x) { return beta_above(Odds(d), x + 1, d[0] - x); },
    .draw =
        [](const Given& d, const Shape& shape) {
          const Odds odds(d);
          const Tensor rare = draw_binomial(expand(d[0], shape), expand(minimum(odds.p(), odds.q()), shape));
          return where(odds.p() <= 0.5, rare, d[0] - rare);
        },
    .mean = [](const Given& d) { return d[0] * Odds(d).p(); },
    .variance = [](const Given& d) { return d[0] * Odds(d).p() * Odds(d).q(); },
    .mode = [](const Given& d) { return minimum(floor((d[0] + 1) * Odds(d).p()), d[0]); },
    .log_tail = [](const Given& d, const Tensor& x,
                   bool is_upper) { return log_beta_above(Odds(d), x + 1, d[0] - x, is_upper); },
    .icdf = [](const Given& d, const Tensor& p) { return count_quantile(d, p, top_if_possible(d, d[0])); },
};

constexpr Family kPoisson{
    .name = "Poisson",
    .rules = {{{"rate", Domain::kRate}}},
    .support = Support::kCounts,
    .log_prob =
        [](const Given& d, const Tensor& x) {
          // The textbook's form cancels only near a large mean.
          const Tensor rate = rate_of(d);
          const Tensor density = gamma_log_density(x + 1, rate);
          return where(x == 0, -rate,
                       d.has_logits ? where(rate < 1, x * d[0] - rate - lgamma(x + 1), density) : density);
        },
    .cdf = [](const Given& d, const Tensor& x) { return igammac(x + 1, rate_of(d)); },
    .draw = [](const Given& d, const Shape& shape) { return draw_poisson(expand(rate_of(d), shape)); },
    .mean = rate_of,
    .variance = rate_of,
    .mode = [](const Given& d) { return floor(rate_of(d)); },
    .log_tail =
        [](const Given& d, const Tensor& x, bool is_upper) {
          return log_gamma_tail(x + 1, {rate_of(d), log_rate_of(d)}, !is_upper);
        },
    .icdf =
        [](const Given& d, const Tensor& p) {
          return count_quantile(d, p, where(log_rate_of(d) == -kEndless, d.constant(0), kEndless));
        },
};

constexpr Family kNegativeBinomial{
    .name = "NegativeBinomial",
    .rules = {{{"total_count", Domain::kNotNegative}, {"probs", Domain::kBelowOne}}},
    .support = Support::kCounts,
    .log_prob =
        [](const Given& d, const Tensor& x) {
          const Odds odds(d);
          return where(x == 0, 0, x * odds.log_p() - lbeta(d[0], x) - log(x)) + d[0] * odds.log_q();
        },
    .cdf =
        [](const Given& d, const Tensor& x) {
          // A small power of q is in range where q itself is not.
          const Odds odds(d);
          const auto first_term = [&] { return exp(d[0] * odds.log_q() - log_beta_divisor(d[0], x + 1)); };
          const Tensor usual = beta_above(odds, x + 1, d[0]);
          return d.has_logits ? where_rarely(odds.q() < 1e-300, first_term, usual) : usual;
        },
    .draw =
        [](const Given& d, const Shape& shape) {
          return draw_poisson(exp(draw_log_gamma(expand(d[0], shape), d.dtype) + Odds(d).logits()));
        },
    .mean = [](const Given& d) { return d[0] * Odds(d).p() / Odds(d).q(); },
    .variance = [](const Given& d) { return d[0] * Odds(d).p() / square(Odds(d).q()); },
    .mode = [](const Given& d) { return where(d[0] <= 1, 0, floor((d[0] - 1) * Odds(d).p() / Odds(d).q())); },
    .log_tail = [](const Given& d, const Tensor& x,
                   bool is_upper) { return log_beta_above(Odds(d), x + 1, d[0], is_upper); },
    .icdf = [](const Given& d,
               const Tensor& p) { return count_quantile(d, p, where(d[0] == 0, 0, top_if_possible(d, kEndless))); },
};

}  // namespace detail::families

namespace distributions {

using namespace detail::families;

Bernoulli::Bernoulli(const Parameter& odds, bool has_logits) : Distribution(kBernoulli, {odds}, has_logits) {}
Categorical::Categorical(const Tensor& weights, bool has_logits) : Distribution(kCategorical, {weights}, has_logits) {}
Binomial::Binomial(const Parameter& total_count, const Parameter& odds, bool has_logits)
    : Distribution(kBinomial, {total_count, odds}, has_logits) {}
Poisson::Poisson(const Parameter& rate, bool is_logarithm) : Distribution(kPoisson, {rate}, is_logarithm) {}
Tensor Poisson::log_rate() const {
  const detail::Given given(*this);
  return to(log_rate_of(given), given.dtype);
}
NegativeBinomial::NegativeBinomial(const Parameter& total_count, const Parameter& odds, bool has_logits)
    : Distribution(kNegativeBinomial, {total_count, odds}, has_logits) {}

}  // namespace distributions
}  // namespace spool
