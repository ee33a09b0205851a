// Far tails and quantiles: against the exact values of scripts/tail_values.py, and at their edges against closed forms.
#include "support/check.h"

#include <cmath>
#include <fstream>
#include <map>
#include <sstream>

namespace spool::test {
namespace {

using namespace distributions;

struct TailFamily {
  Distribution (*make)(const Tensors& in);
  std::vector<size_t> counts = {};  // the arguments that have no derivative
};

#define OF(...) [](const Tensors& in) -> Distribution { return __VA_ARGS__; }

const std::map<std::string, TailFamily> kTailFamilies{
    {"Normal", {OF(Normal(in[0], in[1]))}},
    {"LogNormal", {OF(LogNormal(in[0], in[1]))}},
    {"HalfNormal", {OF(HalfNormal(in[0]))}},
    {"Exponential", {OF(Exponential(in[0]))}},
    {"Weibull", {OF(Weibull(in[0], in[1]))}},
    {"Gamma", {OF(Gamma(in[0], in[1]))}},
    {"Beta", {OF(Beta(in[0], in[1]))}},
    {"StudentT", {OF(StudentT(in[0]))}},
    {"Cauchy", {OF(Cauchy(in[0], in[1]))}},
    {"Poisson", {OF(Poisson(in[0])), {1}}},
    {"Binomial", {OF(Binomial::from_logits(in[0], in[1])), {0, 2}}},
    {"NegativeBinomial", {OF(NegativeBinomial::from_logits(in[0], in[1])), {2}}},
    {"BetaBinomial", {OF(BetaBinomial(in[0], in[1], in[2])), {2, 3}}},
};

#undef OF

/// The columns of the arguments, and of the exact value, first derivatives and upper triangle of the second.
struct TailTable {
  Tensors arguments, exact;
};

std::map<std::pair<std::string, std::string>, TailTable> read_tail_tables() {
  std::map<std::pair<std::string, std::string>, std::pair<int64_t, Tensors>> rows;
  std::ifstream file(SPOOL_TESTS_DIR "/nn/tail_values.txt");
  for (std::string line; std::getline(file, line);) {
    std::istringstream fields(line);
    std::pair<std::string, std::string> key;
    int64_t arguments = 0;
    if (!(fields >> key.first >> key.second >> arguments)) continue;
    Values numbers;
    for (std::string field; fields >> field;) numbers.push_back(std::strtod(field.c_str(), nullptr));
    rows[key].first = arguments;
    rows[key].second.push_back(vec(numbers));
  }
  std::map<std::pair<std::string, std::string>, TailTable> tables;
  for (const auto& [key, found] : rows) {
    const Tensor columns = stack(found.second, 1).to(devices().back());
    for (int64_t k = 0; k < columns.size(0); ++k)
      (k < found.first ? tables[key].arguments : tables[key].exact).push_back(leaf(columns[k]));
  }
  return tables;
}

/// Relative to the exact number and `floor`. One that overflows need only not be finite.
double worst_error(const Tensor& found, const Tensor& exact, const Tensor& floor) {
  const Tensor error = abs(found - exact) / (abs(exact) + floor + 1e-250);
  return max(where(abs(exact) > 1e250, where(abs(found) < 1e240, 1.0, 0.0), error)).item<double>();
}

/// The worst of the value, and of the first and second derivatives. A second derivative may be what is left of much
/// larger terms, so it counts against the first over the argument too, and a mixed one against the two that are not.
std::array<double, 3> worst_errors(const Tensor& y, const TailTable& table, const std::vector<size_t>& counts) {
  const auto& [in, exact] = table;
  const size_t n = in.size();
  const auto is_count = [&](size_t k) { return std::ranges::find(counts, k) != counts.end(); };
  const auto slope = [](const Tensor& of, const Tensor& by) { return gradient(of + 0 * square(by), by); };
  const auto column = [&](size_t i, size_t j) { return 1 + n + i * (2 * n - i - 1) / 2 + j; };
  const Tensor noise = 1e-30 * abs(exact[0]);  // of the differences that the exact derivatives are
  std::array<double, 3> worst{worst_error(y, exact[0], noise)};
  const auto note = [&](size_t order, double error) {
    worst[order] = std::isnan(error) ? kInf : std::max(worst[order], error);
  };
  for (size_t i = 0; i < n; ++i) {
    if (is_count(i)) continue;
    const Tensor first = slope(y, in[i]);
    note(1, worst_error(first, exact[1 + i], noise / abs(in[i])));
    for (size_t j = i; j < n; ++j) {
      if (is_count(j)) continue;
      Tensor floor = noise / abs(in[i] * in[j]) + minimum(abs(exact[1 + i] / in[j]), abs(exact[1 + j] / in[i]));
      const Tensor unmixed = sqrt(abs(table.exact[column(i, i)])) * sqrt(abs(table.exact[column(j, j)]));
      if (i != j) floor = floor + where(isfinite(unmixed), unmixed, 0);
      note(2, worst_error(slope(first, in[j]), exact[column(i, j)], floor));
    }
  }
  return worst;
}

TEST(DistributionTails, MatchExactValuesToTheSecondDerivative) {
  const auto tables = read_tail_tables();
  EXPECT_EQ(tables.size(), 35);
  for (const auto& [key, table] : tables) {
    const auto& [name, function] = key;
    const TailFamily& family = kTailFamilies.at(name);
    const Distribution d = family.make(table.arguments);
    const Tensor& x = table.arguments.back();
    const Tensor y = function == "icdf" ? d.icdf(x) : (function == "log_cdf" ? d.log_cdf(x) : d.log_ccdf(x));
    const auto [value, first, second] = worst_errors(y, table, family.counts);
    const std::string label = detail::concat(name, ".", function);
    RecordProperty(label, detail::concat(value, " ", first, " ", second));
    EXPECT_LT(value, 3e-11) << label;
    EXPECT_LT(first, name == "StudentT" ? 3e-7 : 3e-11) << label;  // its slope by df is of the order 1 / df^2
    EXPECT_LT(second, name == "StudentT" || function == "icdf" ? 1e-6 : 1e-9) << label;
  }
}

TEST(DistributionTails, GoOnWhereTheChanceUnderflows) {
  for (const Dtype dtype : {kFloat32, kFloat64}) {
    const double tolerance = dtype == kFloat32 ? 1e-7 : 1e-14;
    const Tensor two = vec({2}, dtype);
    EXPECT_TRUE(has_values(Gamma(two, 1).log_ccdf(800), {std::log(801) - 800}, tolerance));
    EXPECT_TRUE(has_values(Gamma(two, 1).log_cdf(64), {-65 * std::exp(-64)}, tolerance));
    EXPECT_TRUE(has_values(Binomial(1e4, 1 / two).log_cdf(1), {std::log(10001) - 1e4 * M_LN2}, tolerance));
    EXPECT_TRUE(has_values(Bernoulli::from_logits(400 * two).log_cdf(0), {-800}, tolerance));
    EXPECT_TRUE(has_values(Exponential(two).icdf(1 - 0x1p-40), {20 * M_LN2}, tolerance));
    EXPECT_EQ(Exponential(two).icdf(0.1).dtype(), dtype);
  }
  EXPECT_TRUE(has_values(Gamma(2, 1e-200).log_cdf(vec({1e-200})), {-800 * M_LN10 - M_LN2}, 1e-14));
  EXPECT_TRUE(has_values(StudentT(1).log_ccdf(vec({1e300})), {-std::log(M_PI * 1e300)}, 1e-14));
  EXPECT_TRUE(has_values(StudentT(1).icdf(vec({1e-300})), {-M_1_PI * 1e300}, 1e-12));
  EXPECT_TRUE(has_values(NegativeBinomial::from_logits(1e-3, 800).cdf(vec({0})), {std::exp(-0.8)}, 1e-14));
  const Categorical masked = Categorical::from_logits(vec({-kInf, -900, 0, -90, -kInf}));
  EXPECT_TRUE(has_values(masked.log_cdf(arange(3)), {-kInf, -900, -std::exp(-90)}, 1e-14));
  EXPECT_TRUE(has_values(masked.log_ccdf(arange(2, 5)), {-90, -kInf, -kInf}, 1e-14));
}

TEST(DistributionTails, HaveSlopesAtTheEndsOfTheSupport) {
  const Tensor zero = leaf(vec({0}));
  const Tensor two = leaf(vec({2}));
  // The first three are Exponential(2). None has a slope by its parameter, even where the density is infinite.
  const std::vector<Distribution> from_zero{Exponential(two),  Gamma(1, two),  Weibull(1 / two, 1), Gamma(0.5, two),
                                            Weibull(two, 0.5), Beta(0.5, two), LogNormal(two, 1),   HalfNormal(two)};
  for (const Distribution& d : from_zero) {
    EXPECT_TRUE(has_values(cat({d.log_cdf(zero), abs(d.log_ccdf(zero)), d.icdf(zero)}), {-kInf, 0, 0})) << d.name();
    const Tensor all = d.log_cdf(zero) + d.log_ccdf(zero) + d.icdf(zero) + d.icdf(1);
    EXPECT_EQ(gradient(all, two).item<double>(), 0) << d.name();
  }
  for (const Distribution& d : std::span(from_zero).first(3)) {
    EXPECT_TRUE(has_values(gradient(d.log_ccdf(zero), zero), {-2}, 1e-15)) << d.name();
    EXPECT_TRUE(has_values(gradient(gradient(d.icdf(zero), zero), zero), {0.5}, 1e-15)) << d.name();
  }
  EXPECT_TRUE(has_values(gradient(Poisson(zero).log_cdf(0), zero), {-1}));
  EXPECT_TRUE(has_values(gradient(Binomial(5, zero).log_cdf(0), zero), {-5}, 1e-15));
  EXPECT_TRUE(has_values(gradient(StudentT(1).icdf(zero + 0.5), zero), {M_PI}, 1e-15));
  EXPECT_TRUE(has_values(Normal(0, two).icdf(vec({0, 1})), {-kInf, kInf}));
  EXPECT_EQ(gradient(Weibull(two, 100).log_cdf(1e10), two).item<double>(), 0);
  EXPECT_FAILS(Dirichlet(ones({2})).icdf(0.5), "Dirichlet", "not one number");
}

TEST(DistributionTails, ABranchThatIsNotTakenLeavesSecondDerivativesAlone) {
  const Tensor shape = leaf(vec({200}));
  const Tensor x = vec({-1, 0, 150, kInf});
  for (const Distribution& d : std::vector<Distribution>{Gamma(shape, 1), Weibull(150, shape)}) {
    const auto curvature = [&](const Tensor& at) {
      return gradient(gradient(d.cdf(at) + d.log_cdf(at) + d.log_ccdf(at), shape), shape);
    };
    EXPECT_TRUE(is_near(curvature(x), curvature(x[2]), 1e-15)) << d.name();
  }
}

TEST(DistributionTails, AQuantileOfCountsIsTheLeastThatReachesTheChance) {
  const Tensor p = vec({0, 0.5, 1});
  EXPECT_TRUE(has_values(Binomial(1001, 0.5).icdf(p), {0, 500, 1001}));
  EXPECT_TRUE(has_values(Binomial(7, 1).icdf(p), {0, 7, 7}));
  EXPECT_TRUE(has_values(Poisson(1e15).icdf(p), {0, 1e15, kInf}));
  EXPECT_TRUE(has_values(BetaBinomial(2, 2, 11).icdf(p), {0, 5, 11}));
  EXPECT_TRUE(has_values(Categorical(vec({0, 1, 1, 0})).icdf(p), {0, 1, 2}));
  for (const Distribution& d :
       std::vector<Distribution>{Poisson(0), Binomial(3, 0), NegativeBinomial(0, 0.5), Bernoulli(0)})
    EXPECT_TRUE(has_values(d.icdf(p), {0, 0, 0})) << d.name();
  // The geometric's cdf is 1 - p^(k + 1).
  EXPECT_TRUE(has_values(NegativeBinomial::from_logits(1, 400).icdf(vec({0.5})), {M_LN2 * std::exp(400)}, 1e-12));
  const Poisson narrow(3);
  for (int k = 0; k < 10; ++k) EXPECT_EQ(narrow.icdf(narrow.cdf(k).item<double>()).item<double>(), k);
}

TEST(DistributionTails, ABetaBinomialSumsAnyNumberOfTrials) {
  EXPECT_TRUE(has_values(BetaBinomial(1, 1, 1e12 - 1).cdf(vec({99, 3e11 - 1})), {1e-10, 0.3}, 1e-12));
  const Tensor shapes = vec({0.01, 30, 1e9, 1e14});
  EXPECT_TRUE(has_values(BetaBinomial(shapes, shapes, 1e9 + 1).cdf(5e8), Values(4, 0.5), 1e-10));
}

TEST(DistributionTails, APoissonKeepsItsLogRate) {
  const Tensor log_rate = leaf(vec({-1000}));
  const Poisson d = Poisson::from_log_rate(log_rate);
  for (const Tensor& each : {d.log_prob(3), d.log_ccdf(2)}) {
    EXPECT_TRUE(has_values(each, {-3000 - std::log(6)}, 1e-15));
    EXPECT_TRUE(has_values(gradient(each, log_rate), {3}, 1e-15));
  }
  EXPECT_TRUE(has_values(d.log_rate(), {-1000}));
  EXPECT_TRUE(has_values(kl_divergence(Poisson(1), d), {999}));
  EXPECT_TRUE(has_values(exp(Poisson::from_log_rate(-kInf).log_prob(vec({0, 1}))), {1, 0}));
  EXPECT_FAILS(Poisson::from_log_rate(kInf), "Poisson", "log_rate must be below inf");
}

TEST(DistributionTails, AModeMayBeAtAnEndOrNotBeOne) {
  EXPECT_TRUE(has_values(Beta(vec({0.5, 0.5, 2, 1, 0.5}), vec({1, 3, 1, 1, 0.5})).mode(), {0, 0, 1, kNan, kNan}));
  EXPECT_TRUE(has_values(Dirichlet(vec({2, 4, 0.5})).mode(), {0.25, 0.75, 0}));
  EXPECT_TRUE(
      has_values(stack({Gamma(0.5, 1).mode(), Weibull(1, 0.5).mode(), NegativeBinomial(0.5, 0.9).mode()}), {0, 0, 0}));
  EXPECT_EQ(Categorical(vec({1, 3, 2})).mode().dtype(), kInt64);
}

}  // namespace
}  // namespace spool::test
