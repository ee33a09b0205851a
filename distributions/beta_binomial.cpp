// Its tails have no closed form. They are sums of its mass, with a bounded number of terms for any total_count.
#include <spool/distributions/tails.h>
#include <spool/ops/ops.h>
#include <spool/ops/random/draws.h>

namespace spool {
namespace detail::families {
namespace {

constexpr int64_t kMostTerms = 256;

/// The log of Gamma(a + k) / (Gamma(a) k!).
Tensor log_multisets(const Tensor& a, const Tensor& k) { return where(k == 0, 0, -lbeta(a, k) - log(k)); }

/// The counts need not be whole. They add up to n.
Tensor log_urn_mass(const Tensor& a, const Tensor& b, const Tensor& n, const Tensor& hits, const Tensor& misses) {
  const Tensor plain = log_multisets(a, hits) + log_multisets(b, misses) - log_multisets(a + b, n);
  // Where both the shapes and the counts are large, that cancels, though its gradient does not. Bayes's rule at any one
  // chance gives the value from three densities, and at the posterior's mean they are no larger than it.
  const auto by_bayes = [&] {
    const Tensor is_low = a + hits <= b + misses;
    const auto density = [&, chance = minimum(a + hits, b + misses) / (a + b + n)](const Tensor& x, const Tensor& y) {
      return beta_log_density(where(is_low, x, y), where(is_low, y, x), chance);
    };
    const Tensor exact = density(hits + 1, misses + 1) - log1p(n) + density(a, b) - density(a + hits, b + misses);
    return plain + (exact - plain).detach();
  };
  return where_rarely(minimum(a + b, n) > 100, by_bayes, plain);
}

/// The log of the chance of at most k hits, where the mass has no narrow peak far from both 0 and k.
///
/// The counts that are more than the terms go into a gap in their middle, which opens smoothly. So the sum has the
/// first and last counts themselves, and between them is the trapezoid rule on a logarithmic scale. That equals the sum
/// over whole numbers, since by Poisson's summation formula both are the integral.
Tensor log_urn_sum(const Tensor& a, const Tensor& b, const Tensor& n, const Tensor& k) {
  int64_t terms = 8;
  while (terms < kMostTerms && !is_surely_within(k, 0, terms - 1)) terms *= 2;
  const auto last = static_cast<double>(terms - 1);
  const Tensor u = arange(terms, k.options());
  const Tensor end = unsqueeze(k, -1);
  const Tensor total = unsqueeze(n, -1);
  const Tensor gap = clamp_min(end - last, 0);
  // The logit of the share of the gap that is open. It is straight, but for a plunge at each end.
  const Tensor rate = (log1p(gap) + 2) / (last / 2 - 11);
  const Tensor early = exp((11 - u) / 3);
  const Tensor late = flip(early, 0);
  const Tensor opening = rate * (u - last / 2) - early + late;
  const Tensor open = sigmoid(opening);
  const Tensor shut = sigmoid(-opening);
  const Tensor hits = minimum(u, end) + gap * open;
  const Tensor misses = (total - end) + (clamp_min(end - gap - u, 0) + gap * shut);
  const Tensor log_width = where(u > end, -kEndless, log1p(gap * open * shut * (rate + (early + late) / 3)));
  return logsumexp(log_urn_mass(unsqueeze(a, -1), unsqueeze(b, -1), total, hits, misses) + log_width, -1);
}

Tensor beta_binomial_log_tail(const Given& d, const Tensor& x, bool is_upper) {
  // It sums the tail that is about the smaller.
  const Tensor n = d[2].detach();
  const Tensor k = clamp_min(minimum(x.detach(), n - 1), 0);
  const Tensor is_low = betainc(d[0].detach(), d[1].detach(), (k + 1) / (n + 1)) <= 0.5;
  const Tensor summed =
      log_urn_sum(where(is_low, d[0], d[1]), where(is_low, d[1], d[0]), n, where(is_low, k, clamp_min(n - k - 1, 0)));
  return where(is_upper ? ~is_low : is_low, summed, log1mexp(summed));
}

}  // namespace

constexpr Family kBetaBinomial{
    .name = "BetaBinomial",
    .rules = {{{"concentration1", Domain::kPositive},
               {"concentration0", Domain::kPositive},
               {"total_count", Domain::kCount}}},
    .support = Support::kUpToTotal,
    .log_prob = [](const Given& d, const Tensor& x) { return log_urn_mass(d[0], d[1], d[2], x, d[2] - x); },
    .cdf = [](const Given& d, const Tensor& x) { return exp(beta_binomial_log_tail(d, x, false)); },
    .draw =
        [](const Given& d, const Shape& shape) {
          const Tensor first = draw_log_gamma(expand(d[0], shape), d.dtype);
          const Tensor logits = first - draw_log_gamma(expand(d[1], shape), d.dtype);
          const Tensor rare = draw_binomial(expand(d[2], shape), sigmoid(-abs(logits)));
          return where(logits <= 0, rare, d[2] - rare);
        },
    .mean = [](const Given& d) { return d[2] * (d[0] / (d[0] + d[1])); },
    .variance =
        [](const Given& d) {
          const Tensor total = d[0] + d[1];
          return d[2] * (d[0] / total) * (d[1] / total) * ((total + d[2]) / (total + 1));
        },
    .mode =
        [](const Given& d) {
          const Tensor excess = d[0] + d[1] - 2;
          const Tensor peak = minimum(clamp_min(floor((d[2] + 1) * (d[0] - 1) / excess), 0), d[2]);
          return where(excess > 0, peak, where(d[0] < d[1], 0, d[2]));
        },
    .log_tail = beta_binomial_log_tail,
    .icdf = [](const Given& d, const Tensor& p) { return count_quantile(d, p, d[2]); },
};

}  // namespace detail::families

distributions::BetaBinomial::BetaBinomial(const Parameter& concentration1, const Parameter& concentration0,
                                          const Parameter& total_count)
    : Distribution(detail::families::kBetaBinomial, {concentration1, concentration0, total_count}) {}

}  // namespace spool
