#include "support/ulps.h"

#include <cmath>

namespace spool::test {
namespace {

/// Where long double is no wider than double, the references have an error of their own.
constexpr double kReferenceError = sizeof(long double) > sizeof(double) ? 0 : 1;

double ulps(double found, const Exact& exact, Dtype dtype) {
  const double rounded = dtype == kFloat32 ? static_cast<float>(exact.value) : static_cast<double>(exact.value);
  if (std::isnan(rounded) || std::isnan(found)) return std::isnan(rounded) == std::isnan(found) ? 0 : kInf;
  if (std::isinf(rounded)) return found == rounded ? 0 : kInf;
  const int exponent = std::max(exact.size == 0 ? INT32_MIN : std::ilogb(exact.size), dtype == kFloat32 ? -126 : -1022);
  return static_cast<double>(std::ldexp(std::abs(found - exact.value), (dtype == kFloat32 ? 23 : 52) - exponent));
}

}  // namespace

void expect_within(const std::string& name, double limit, const Tensor& arguments, const Tensor& result,
                   const std::vector<Exact>& exact) {
  using detail::concat;
  const Values found = values_of(result);
  double worst = 0;
  size_t at = 0;
  for (size_t i = 0; i < found.size(); ++i) {
    const double error = ulps(found[i], exact.at(i), result.dtype());
    if (error > worst) at = i;
    worst = std::max(worst, error);
  }
  ::testing::Test::RecordProperty(concat(name, "_", result.dtype()), concat(worst));
  EXPECT_LE(worst, limit + kReferenceError)
      << concat(name, " in ", result.dtype(), " on ", result.device(), " at ",
                ::testing::PrintToString(values_of(arguments[static_cast<int64_t>(at)])), " is ", found[at], ", not ",
                exact[at].value);
}

}  // namespace spool::test
