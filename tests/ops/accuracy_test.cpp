#include "support/ulps.h"

#include <cmath>
#include <fstream>
#include <map>
#include <sstream>

namespace spool::test {
namespace {

using detail::concat;

TEST(Accuracy, GammaFamily) {
  struct Group {
    Values x;
    std::vector<Exact> points;
  };
  std::map<std::tuple<int, int, bool>, Group> groups;
  std::ifstream file(SPOOL_TESTS_DIR "/ops/gamma_values.txt");
  for (std::string line; std::getline(file, line);) {
    int order = 0;
    int bits = 0;
    double x = 0;
    Exact point{};
    if (!(std::istringstream(line) >> order >> bits >> x >> point.value >> point.size)) continue;
    Group& group = groups[{order, bits, x < 0}];
    group.x.push_back(x);
    group.points.push_back(point);
  }
  ASSERT_GE(groups.size(), 36);

  for (const Device device : devices()) {
    for (const auto& [key, group] : groups) {
      const auto [order, bits, negative] = key;
      const Tensor x = vec(group.x, bits == 32 ? kFloat32 : kFloat64).to(device);
      const std::string name = concat("order", order, negative ? "_negative" : "");
      const double limit = order <= 0 ? (negative ? 8 : 5) : (negative ? 4 * order + 12 : 2 * order + 4);
      expect_within(name, limit, x, order < 0 ? lgamma(x) : polygamma(order, x), group.points);
      if (order < 0) continue;
      const Tensor variable = leaf(x);
      const Tensor slope = gradient(order == 0 ? lgamma(variable) : polygamma(order - 1, variable), variable);
      expect_within(name + "_as_gradient", limit, x, slope, group.points);
    }
  }
}

/// Every magnitude and both signs, a dense stretch round zero, and the special values.
Tensor arguments(Dtype dtype) {
  constexpr int64_t kCount = 10000;
  const double range = dtype == kFloat32 ? 104 : 745;
  const Tensor spread = exp(empty({kCount}, kFloat64).uniform_(-range, range)) * sign(randn({kCount}, kFloat64));
  const Tensor special = vec({0, -0.0, 1, -1, 2, -2, 0.5, -0.5, 3, -3, kInf, -kInf, kNan, 1e-320, 1e-44, 88.7, 709.7});
  const auto within = [&](double size) { return empty({kCount}, kFloat64).uniform_(-size, size); };
  return cat({special.cpu(), spread, within(1), within(10), within(range), arange(2000, kFloat64) * (M_PI / 2)})
      .to(dtype);
}

struct Unary {
  const char* name;
  Tensor (*op)(const Tensor&);
  long double (*exact)(long double);
  double limit;
};

#define UNARY(op, limit)                                     \
  Unary {                                                    \
#op, op, [](long double x) { return std::op(x); }, limit \
  }

long double exact_softplus(long double x) { return std::max(x, 0.0L) + std::log1p(std::exp(-std::abs(x))); }

TEST(Accuracy, ElementaryFunctions) {
  const std::vector<Unary> functions{
      UNARY(sqrt, 0.501),
      UNARY(exp, 1.5),
      UNARY(exp2, 1.5),
      UNARY(expm1, 2.5),
      UNARY(log, 1.5),
      UNARY(log1p, 1.5),
      UNARY(log2, 2.5),
      UNARY(log10, 2.5),
      UNARY(sin, 2.5),
      UNARY(cos, 2.5),
      UNARY(tan, 4),
      UNARY(asin, 3),
      UNARY(acos, 3),
      UNARY(atan, 2.5),
      UNARY(sinh, 3),
      UNARY(cosh, 2.5),
      UNARY(tanh, 3),
      UNARY(asinh, 2.5),
      UNARY(acosh, 2.5),
      UNARY(atanh, 2.5),
      UNARY(trunc, 0),
      UNARY(floor, 0),
      UNARY(ceil, 0),
      {"round", round, [](long double x) { return std::nearbyint(x); }, 0},
      {"rsqrt", rsqrt, [](long double x) { return 1 / std::sqrt(x); }, 1.5},
      {"sigmoid", sigmoid, [](long double x) { return std::exp(-exact_softplus(-x)); }, 3},
      {"softplus", [](const Tensor& x) { return softplus(x); }, exact_softplus, 3}};
  for (const Dtype dtype : {kFloat32, kFloat64}) {
    const Tensor x = arguments(dtype);
    for (const Unary& function : functions) {
      std::vector<Exact> points;
      for (const double value : values_of(x)) points.push_back({function.exact(value), function.exact(value)});
      for (const Device device : devices()) {
        expect_within(function.name, function.limit, x, function.op(x.to(device)), points);
      }
    }
  }
}

TEST(Accuracy, FunctionsOfTwoArguments) {
  struct Binary {
    const char* name;
    Tensor (*op)(const Tensor&, const Tensor&);
    long double (*exact)(long double, long double);
    double limit;
  };
  const std::vector<Binary> functions{
      {"pow", [](const Tensor& a, const Tensor& b) { return pow(a, b); },
       [](long double a, long double b) { return std::pow(a, b); }, 2},
      {"fmod", [](const Tensor& a, const Tensor& b) { return fmod(a, b); },
       [](long double a, long double b) { return std::fmod(a, b); }, 0},
      {"atan2", atan2, [](long double a, long double b) { return std::atan2(a, b); }, 3},
      {"hypot", hypot, [](long double a, long double b) { return std::hypot(a, b); }, 1.5}};
  for (const Dtype dtype : {kFloat32, kFloat64}) {
    const Tensor x = arguments(dtype);
    const Tensor special = expand(slice(x, 0, 0, 17), {17, 17});
    const Tensor a = cat({flatten(special), x, abs(x)});
    const Tensor b = cat({flatten(t(special)), index_select(x, 0, randperm(x.numel())), flip(x, 0)});
    const Values first = values_of(a);
    const Values second = values_of(b);
    for (const Binary& function : functions) {
      std::vector<Exact> points;
      for (size_t i = 0; i < first.size(); ++i) {
        points.push_back({function.exact(first[i], second[i]), function.exact(first[i], second[i])});
      }
      for (const Device device : devices()) {
        expect_within(function.name, function.limit, a, function.op(a.to(device), b.to(device)), points);
      }
    }
  }
}

TEST(Accuracy, SmallIntegerPowersAreExact) {
  for (const Dtype dtype : {kFloat32, kFloat64}) {
    const Tensor base = unsqueeze(arange(-15, 16), 1);
    EXPECT_TRUE(is_near(pow(base.to(dtype), arange(7, dtype)), pow(base, arange(7)), 0));
    EXPECT_TRUE(has_values(log2(pow(2, vec({-100, -3, 0, 10, 100}, dtype))), {-100, -3, 0, 10, 100}));
  }
}

}  // namespace
}  // namespace spool::test
