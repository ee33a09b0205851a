#include <spool/ops/common/registry.h>

#include "ops/op_table.h"

#include <cmath>

namespace spool::test {
namespace {

/// Small, 0-d, empty, broadcast, large enough for threads and ragged ends, and either side of a warp and a block.
std::vector<Case> elementwise_cases(size_t inputs) {
  const auto with = [&](const Index& first, const Index& second, const Index& third, const Index& output) {
    std::vector<Index> shapes{first, second, third};
    shapes.resize(inputs);
    return Case{shapes, inputs == 1 ? first : output};
  };
  std::vector<Case> cases{with({2, 3}, {2, 3}, {2, 3}, {2, 3}),     with({}, {}, {}, {}),
                          with({0, 3}, {3}, {1}, {0, 3}),           with({2, 1, 2}, {3, 1}, {}, {2, 3, 2}),
                          with({17011}, {17011}, {17011}, {17011}), with({67, 259}, {67, 1}, {259}, {67, 259})};
  for (const int64_t size : {31, 33, 255, 257, 1023, 1025}) cases.push_back(with({size}, {size}, {size}, {size}));
  return cases;
}

std::vector<OpRecord> make_records() {
  std::vector<OpRecord> records = elementwise_records();
  for (OpRecord& record : special_records()) records.push_back(std::move(record));
  for (OpRecord& record : records) {
    record.cases = elementwise_cases(record.ranges.size());
    record.is_elementwise = true;
  }
  for (const auto family : {structural_records, model_records, composed_records, linalg_records}) {
    for (OpRecord& record : family()) records.push_back(std::move(record));
  }
  return records;
}

}  // namespace

INSTANTIATE_OP_TESTS(OpTable, true);

const std::vector<OpRecord>& all_records() {
  static const std::vector<OpRecord> records = make_records();
  return records;
}

Tensor call_registered(const std::string& name, const Tensors& in, const detail::Attributes& attributes,
                       const Shape& shape) {
  ++registered_calls;
  static const detail::OpList ops = detail::all_ops();
  const auto op = std::find_if(ops.begin(), ops.end(), [&](const detail::Op* each) { return each->name == name; });
  if (op == ops.end()) throw std::logic_error("no op is registered as " + name);
  return detail::call_many(**op, in, attributes, &shape)[0];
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
