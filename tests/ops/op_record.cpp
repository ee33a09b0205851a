#include "ops/op_record.h"

#include <spool/ops/registry.h>

#include <cmath>

namespace spool::test {

Tensor call_registered(const std::string& name, const Tensors& in, const std::vector<int64_t>& ints, const Shape& shape,
                       const std::vector<double>& reals) {
  static const detail::OpList ops = detail::all_ops();
  const auto op = std::find_if(ops.begin(), ops.end(), [&](const detail::Op* each) { return each->name == name; });
  if (op == ops.end()) throw std::logic_error("no op is registered as " + name);
  const std::vector<detail::Input> inputs(in.begin(), in.end());
  detail::Attributes attributes;
  std::copy(ints.begin(), ints.end(), attributes.ints.begin());
  std::copy(reals.begin(), reals.end(), attributes.reals.begin());
  return detail::call_op({**op, inputs, attributes, &shape});
}

double slow_polygamma(int n, double x) {
  constexpr int kTerms = 200;
  const auto power = [](double base, int exponent) {
    double product = 1;
    for (int k = 0; k < exponent; ++k) product *= base;
    return 1 / product;
  };
  const double s = n + 1;
  const double w = x + kTerms;
  double sum = n == 0 ? -std::log(w) : power(w, n) / n;
  sum += power(w, n + 1) / 2 + s * power(w, n + 2) / 12 - s * (s + 1) * (s + 2) * power(w, n + 4) / 720;
  for (int k = kTerms - 1; k >= 0; --k) sum += power(x + k, n + 1);
  return (n % 2 == 0 ? -1 : 1) * std::tgamma(s) * sum;
}

}  // namespace spool::test
