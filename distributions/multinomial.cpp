// Distributions of vectors of counts.
#include <spool/distributions/family.h>
#include <spool/distributions/multivariate.h>
#include <spool/ops/common/rules.h>
#include <spool/ops/ops.h>
#include <spool/ops/random/draws.h>

#include <bit>

namespace spool {
namespace detail::families {
namespace {

Tensor are_not_counts_of(const Tensor& total, const Tensor& x, Dtype stored) {
  const Tensor gap = abs(sum(x, -1) - total);
  const Tensor is_no_count = any((x < 0) | (x > floor(x)) | isinf(x), -1);
  if (!is_floating(stored)) return is_no_count | (gap > 0);
  // A count that is too large for its dtype to hold exactly may have been rounded.
  const double rounding = 1 - limits_of(stored).below_one;
  return is_no_count | (gap > rounding * sum(where(x >= 1 / rounding, x, 0), -1));
}

/// Shares out each total between the halves of the classes by a binomial draw, then between their halves, and so on.
/// So the time does not grow with the totals, and the number of ops grows as the logarithm of the classes.
Tensor draw_counts(const Tensor& total, const Tensor& chances, Shape shape) {
  const int64_t classes = shape.back();
  const auto padded = static_cast<int64_t>(std::bit_ceil<uint64_t>(classes));
  Tensors pairs;
  for (Tensor level = constant_pad_nd(chances, {0, padded - classes}); level.size(-1) > 1;) {
    pairs.push_back(unflatten(level, -1, {level.size(-1) / 2, 2}));
    level = sum(pairs.back(), -1);
  }
  shape[shape.size() - 1] = 1;
  Tensor counts = clone(expand(unsqueeze(total, -1), shape));
  for (; !pairs.empty(); pairs.pop_back()) {
    const Tensor left = select(pairs.back(), -1, 0);
    const Tensor right = select(pairs.back(), -1, 1);
    const Tensor least = minimum(left, right);
    const Tensor rare = draw_binomial(counts, expand(where(least == 0, 0, least / (left + right)), counts.sizes()));
    const Tensor to_left = where(left <= right, rare, counts - rare);
    counts = flatten(stack({to_left, counts - to_left}, -1), -2);
  }
  return contiguous(slice(counts, -1, 0, classes));
}

/// log(a (a + 1) ... (a + n - 1) / n!), which does not cancel where either is large.
Tensor log_ways(const Tensor& a, const Tensor& n) { return where(n == 0, 0, -lbeta(a, n) - log(n)); }

Tensor mean_shares(const Tensor& concentration) { return concentration / sum(concentration, -1, true); }

/// p (1 - p), with the others' sum for 1 - p, which would cancel.
Tensor variance_of_one_draw(const Tensor& p) {
  return p * (cumsum(p, -1, {.exclusive = true}) + cumsum(p, -1, {.exclusive = true, .reverse = true}));
}

constexpr Family kMultinomial{
    .name = "Multinomial",
    .rules = {{{"total_count", Domain::kCount}, {"probs", Domain::kWeights, 1}}},
    .support = Support::kCountVectors,
    .is_outside = [](const Given& d, const Tensor& x, Dtype stored) { return are_not_counts_of(d[0], x, stored); },
    .log_prob =
        [](const Given& d, const Tensor& x) {
          // As Poisson counts, given their sum, it does not cancel for many trials. At a tiny rate nothing does.
          const Tensor total = sum(x, -1, true);
          const Tensor log_p = Odds(d).log_p();
          const Tensor rate = total * Odds(d).p();
          const Tensor plain = times_log(x, log(clamp_min(total, 1)) + log_p) - rate - lgamma(x + 1);
          const Tensor each = where(rate > 1e-10, gamma_log_density(x + 1, rate), plain);
          return sum(each, -1) - squeeze(gamma_log_density(total + 1, total), -1);
        },
    .draw = [](const Given& d, const Shape& shape) { return draw_counts(d[0], Odds(d).p(), shape); },
    .mean = [](const Given& d) { return unsqueeze(d[0], -1) * Odds(d).p(); },
    .variance = [](const Given& d) { return unsqueeze(d[0], -1) * variance_of_one_draw(Odds(d).p()); },
};

constexpr Family kDirichletMultinomial{
    .name = "DirichletMultinomial",
    .rules = {{{"concentration", Domain::kPositive, 1}, {"total_count", Domain::kCount}}},
    .support = Support::kCountVectors,
    .is_outside = [](const Given& d, const Tensor& x, Dtype stored) { return are_not_counts_of(d[1], x, stored); },
    .log_prob = [](const Given& d,
                   const Tensor& x) { return sum(log_ways(d[0], x), -1) - log_ways(sum(d[0], -1), sum(x, -1)); },
    .draw =
        [](const Given& d, const Shape& shape) {
          return draw_counts(d[1], softmax(draw_log_gamma(expand(d[0], shape), d.dtype), -1), shape);
        },
    .mean = [](const Given& d) { return unsqueeze(d[1], -1) * mean_shares(d[0]); },
    .variance =
        [](const Given& d) {
          const Tensor total = sum(d[0], -1);
          return unsqueeze(d[1] * ((d[1] + total) / (1 + total)), -1) * variance_of_one_draw(mean_shares(d[0]));
        },
};

}  // namespace
}  // namespace detail::families

namespace distributions {

Multinomial::Multinomial(const Parameter& total_count, const Tensor& weights, bool has_logits)
    : Distribution(detail::families::kMultinomial, {total_count, weights}, has_logits) {}
DirichletMultinomial::DirichletMultinomial(const Tensor& concentration, const Parameter& total_count)
    : Distribution(detail::families::kDirichletMultinomial, {concentration, total_count}) {}

}  // namespace distributions
}  // namespace spool
