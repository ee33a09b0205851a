#include "ops/elementwise_record.h"

namespace spool::test {
namespace {

constexpr Range kShape{0.6, 6};
constexpr Range kInsideUnit{0.1, 0.9};

double normal_cdf(double x) { return std::erfc(-x / std::sqrt(2.0)) / 2; }
double log_beta(double a, double b) {
  return static_cast<double>(std::lgammal(a) + std::lgammal(b) - std::lgammal(a + b));
}

/// x^a / a times the sum of the terms that `ratio(k)` leads to from 1.
template <class Ratio>
double power_series(double a, double x, const Ratio& ratio) {
  long double total = 0;
  long double term = 1;
  for (int k = 0; term > 1e-19 * total; ++k) {
    total += term;
    term *= ratio(static_cast<long double>(k)) * x;
  }
  return static_cast<double>(std::pow(x, a) / a * total);
}

// DLMF 8.7.1 and 8.17.8.
double slow_igamma(double a, double x) {
  return std::exp(-x) / std::tgamma(a) * power_series(a, x, [&](long double k) { return 1 / (a + k + 1); });
}
double slow_betainc(double a, double b, double x) {
  if (x > 0.5) return 1 - slow_betainc(b, a, 1 - x);
  return std::pow(1 - x, b) * std::exp(-log_beta(a, b)) *
         power_series(a, x, [&](long double k) { return (a + k + b) / (a + k + 1); });
}

/// Euler-Maclaurin, from far enough out that three terms do.
double slow_zeta(double s, double q) {
  const double w = q + 100;
  double total = std::pow(w, -s) *
                 (w / (s - 1) + 0.5 +
                  s / (12 * w) * (1 - (s + 1) * (s + 2) / (60 * w * w) * (1 - (s + 3) * (s + 4) / (42 * w * w))));
  for (int k = 99; k >= 0; --k) total += std::pow(q + k, -s);
  return total;
}

/// Where an increasing function is `target`, by the Illinois form of false position.
template <class Function>
double solve(double target, double low, double high, const Function& function) {
  std::array<double, 2> ends{low, high};
  std::array<double, 2> misses{function(low) - target, function(high) - target};
  for (int round = 0; round < 100 && misses[1] != 0 && std::abs(ends[1] - ends[0]) > 1e-15 * std::abs(ends[1]);
       ++round) {
    const double x = ends[1] - misses[1] * (ends[1] - ends[0]) / (misses[1] - misses[0]);
    const double miss = function(x) - target;
    const bool has_crossed = miss * misses[1] < 0;
    ends = {ends[has_crossed ? 1 : 0], x};
    misses = {has_crossed ? misses[1] : misses[0] / 2, miss};
  }
  return ends[1];
}

std::optional<Dtype> only_double(Dtype d) { return d == kFloat64 ? same(d) : std::nullopt; }

}  // namespace

#define TERNARY(op) #op, [](const Tensors& in) { return op(in[0], in[1], in[2]); }

std::vector<OpRecord> special_records() {
  // clang-format off
  std::vector<OpRecord> records{
      {UNARY(erf), reals(OF_X(std::erf(x))), to_floating, {kAny}},
      {UNARY(erfc), reals(OF_X(std::erfc(x))), to_floating, {kAny}},
      {UNARY(erfinv), reals(OF_X(solve(x, -2, 2, [](double y) { return std::erf(y); }))), to_floating, {kUnit}},
      {UNARY(ndtr), reals(OF_X(normal_cdf(x))), to_floating, {kAny}},
      {UNARY(log_ndtr), reals(OF_X(std::log(normal_cdf(x)))), to_floating, {{-12, 3}}},
      {REGISTERED(ndtr_ratio), reals(OF_X(std::exp(-x * x / 2) / std::sqrt(2 * M_PI) / normal_cdf(x))), to_floating,
       {{-3, 3}}},
      {CALL("gauss_grad", call_registered("gauss_grad", in, detail::Gaussian{3, 0.5})),
       reals(OF_AB(3 * b * std::exp(-a * a / 2))), to_floating, {kAny, kAny}},
      {UNARY(logit), reals(OF_X(std::log(x / (1 - x)))), to_floating, {kInsideUnit}},
      {REGISTERED(logit_grad), reals(OF_AB(b / (a * (1 - a)))), to_floating, {kInsideUnit, kAny}},
      {BINARY(xlogy), reals(OF_AB(a * std::log(b))), to_floating, {kAny, kPositive}},
      {BINARY(xlog1py), reals(OF_AB(a * std::log1p(b))), to_floating, {kAny, {-0.8, 4}}},
      {BINARY(logaddexp), reals(OF_AB(std::log(std::exp(a) + std::exp(b)))), to_floating, {kAny, kAny}},
      {REGISTERED(logaddexp_grad), reals(OF_ABC(c * logistic(a - b))), to_floating, {kAny, kAny, kAny}},
      {UNARY(log1mexp), reals(OF_X(std::log(-std::expm1(x)))), to_floating, {{-4, -0.2}}},

      {BINARY(zeta), reals(OF_AB(slow_zeta(a, b))), to_floating, {{1.5, 5}, {0.8, 4}}},
      {BINARY(log_rising_factorial), reals(OF_AB(std::lgammal(0.0L + a + b) - std::lgammal(a))), to_floating, {kShape, kShape}},
      {BINARY(lbeta), reals(OF_AB(log_beta(a, b))), to_floating, {kShape, kShape}},
      {CALL("mvlgamma", mvlgamma(in[0], 2)), reals(OF_X(std::lgamma(x) + std::lgamma(x - 0.5) + std::log(M_PI) / 2)),
       to_floating, {{0.8, 9}}},
      {BINARY(igamma), reals(OF_AB(slow_igamma(a, b))), to_floating, {kShape, kShape}},
      {CALL("igamma__upper", igammac(in[0], in[1])), reals(OF_AB(1 - slow_igamma(a, b))), to_floating, {kShape, kShape}},
      {BINARY(igammainv), reals(OF_AB(solve(b, 0, 10, [&](double x) { return slow_igamma(a, x); }))), to_floating,
       {kShape, {0.1, 0.7}}},
      {CALL("igammainv__upper", igammacinv(in[0], in[1])),
       reals(OF_AB(solve(1 - b, 0, 10, [&](double x) { return slow_igamma(a, x); }))), to_floating, {kShape, {0.3, 0.9}}},
      {TERNARY(betainc), reals(OF_ABC(slow_betainc(a, b, c))), to_floating, {kShape, kShape, kInsideUnit}},
      {CALL("betainc__upper", betaincc(in[0], in[1], in[2])), reals(OF_ABC(1 - slow_betainc(a, b, c))), to_floating,
       {kShape, kShape, kInsideUnit}},
      {TERNARY(betaincinv), reals(OF_ABC(solve(c, 0, 1, [&](double x) { return slow_betainc(a, b, x); }))), to_floating,
       {{1, 6}, {1, 6}, kInsideUnit}},
      {REGISTERED(gamma_log_density), reals(OF_AB((a - 1) * std::log(b) - b - std::lgamma(a))), only_double,
       {kShape, kShape}},
      {REGISTERED(beta_log_density), reals(OF_ABC((a - 1) * std::log(c) + (b - 1) * std::log1p(-c) - log_beta(a, b))),
       only_double, {kShape, kShape, kInsideUnit}},
  };
  // clang-format on
  for (OpRecord& record : records) record.has_reference_at_integers = false;
  return records;
}

}  // namespace spool::test
