// What the records of ops that are not elementwise are written in.
#pragma once

#include "ops/op_record.h"

#include <cmath>
#include <numeric>

namespace spool::test {

inline constexpr Range kIndices{0, 3, kInt64};

template <class T>
T total(const std::vector<T>& values) {
  return std::accumulate(values.begin(), values.end(), T{});
}

template <class T>
T count(const std::vector<T>& values) {
  return static_cast<double>(values.size());
}

inline int64_t last(const Index& at) { return at.empty() ? 0 : at.back(); }

inline double log_total_exp(const std::vector<double>& row) {
  return std::log(std::accumulate(row.begin(), row.end(), 0.0, [](double sum, double x) { return sum + std::exp(x); }));
}

template <class T>
int64_t integer(T value) {
  return static_cast<int64_t>(std::real(value));
}

/// The sum over `k` below `count` of `term(k)`.
template <class Term>
auto series(int64_t count, const Term& term) {
  decltype(term(0)) sum{};
  for (int64_t k = 0; k < count; ++k) sum += term(k);
  return sum;
}

inline std::vector<Case> keeping_shape(size_t inputs) {
  std::vector<Case> cases;
  for (const Index& shape :
       {Index{2, 4}, Index{}, Index{1}, Index{0, 3}, Index{3, 0}, Index{2, 1, 3}, Index{530, 37}}) {
    cases.push_back({std::vector(inputs, shape), shape});
  }
  return cases;
}

}  // namespace spool::test

// The reference formula, of the inputs `in` and the index `at`, or of the first input's row there.
#define AT(...) [](const auto& in, [[maybe_unused]] const Index& at) { return __VA_ARGS__; }
#define OF_ROW(...)                     \
  [](const auto& in, const Index& at) { \
    const auto row = in[0].row(at);     \
    return __VA_ARGS__;                 \
  }
