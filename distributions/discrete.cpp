#include <spool/distributions/family.h>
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

/// From each row of `table`, the entries at `index`, which broadcasts with the rows and is brought into range.
Tensor pick(const Tensor& table, const Tensor& index) {
  const int64_t classes = table.size(-1);
  Shape rows = table.sizes();
  rows.erase(rows.rank() - 1);
  const Tensor starts = reshape(arange(0, table.numel(), classes, table.device()), rows);
  const Tensor places = starts + clamp(to(index, kInt64), 0, classes - 1);
  const Tensor found = reshape(index_select(flatten(table), 0, flatten(places)), places.sizes());
  return index.is_floating_point() ? where(isnan(index), std::numeric_limits<double>::quiet_NaN(), found) : found;
}

Tensor class_indices(const Given& d) { return arange(d[0].size(-1), d.options()); }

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
          // A binary search for the number of running totals that a uniform draw has passed.
          const Tensor totals = cumsum(Odds(d).p(), -1, kFloat64);
          const Tensor target = rand(shape, totals.options()) * select(totals, -1, -1);
          Tensor passed = zeros(shape, totals.options().dtype(kInt64));
          for (auto step = std::bit_floor<uint64_t>(totals.size(-1) - 1); step > 0; step /= 2) {
            passed = where(pick(totals, passed + (step - 1)) <= target, passed + step, passed);
          }
          return passed;
        },
    .mean = [](const Given& d) { return sum(Odds(d).p() * class_indices(d), -1); },
    .variance =
        [](const Given& d) {
          const Tensor p = Odds(d).p();
          return sum(p * square(class_indices(d) - sum(p * class_indices(d), -1, true)), -1);
        },
    .entropy = [](const Given& d) { return -sum(times_log(Odds(d).p(), Odds(d).log_p()), -1); },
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
};

constexpr Family kPoisson{
    .name = "Poisson",
    .rules = {{{"rate", Domain::kNotNegative}}},
    .support = Support::kCounts,
    .log_prob = [](const Given& d, const Tensor& x) { return where(x == 0, -d[0], gamma_log_density(x + 1, d[0])); },
    .cdf = [](const Given& d, const Tensor& x) { return igammac(x + 1, d[0]); },
    .draw = [](const Given& d, const Shape& shape) { return draw_poisson(expand(d[0], shape)); },
    .mean = [](const Given& d) { return d[0]; },
    .variance = [](const Given& d) { return d[0]; },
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
    .cdf = [](const Given& d, const Tensor& x) { return beta_above(Odds(d), x + 1, d[0]); },
    .draw =
        [](const Given& d, const Shape& shape) {
          return draw_poisson(exp(draw_log_gamma(expand(d[0], shape), d.dtype) + Odds(d).logits()));
        },
    .mean = [](const Given& d) { return d[0] * Odds(d).p() / Odds(d).q(); },
    .variance = [](const Given& d) { return d[0] * Odds(d).p() / square(Odds(d).q()); },
};

}  // namespace detail::families

namespace distributions {

using namespace detail::families;

Bernoulli::Bernoulli(const Parameter& odds, bool has_logits) : Distribution(kBernoulli, {odds}, has_logits) {}
Categorical::Categorical(const Tensor& weights, bool has_logits) : Distribution(kCategorical, {weights}, has_logits) {}
Binomial::Binomial(const Parameter& total_count, const Parameter& odds, bool has_logits)
    : Distribution(kBinomial, {total_count, odds}, has_logits) {}
Poisson::Poisson(const Parameter& rate) : Distribution(kPoisson, {rate}) {}
NegativeBinomial::NegativeBinomial(const Parameter& total_count, const Parameter& odds, bool has_logits)
    : Distribution(kNegativeBinomial, {total_count, odds}, has_logits) {}

}  // namespace distributions
}  // namespace spool
