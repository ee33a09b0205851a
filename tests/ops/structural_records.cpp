// Reductions and scans run along the last axis here. Their own tests go through the other axes.
#include "ops/structural_record.h"

#include <cmath>
#include <numeric>

namespace spool::test {
namespace {

constexpr Range kNearOne{0.9, 1.1};
constexpr Range kFactors{0.5, 1.6};
template <class T>
T product(const std::vector<T>& values, int64_t begin, int64_t end) {
  return std::accumulate(values.begin() + begin, values.begin() + end, T(1), std::multiplies());
}

double greatest(const std::vector<double>& row) { return *std::max_element(row.begin(), row.end()); }
double least(const std::vector<double>& row) { return *std::min_element(row.begin(), row.end()); }
int64_t position(const std::vector<double>& row, double x) {
  return std::find(row.begin(), row.end(), x) - row.begin();
}

template <class T>
T slow_cumprod_grad(const std::vector<T>& x, const std::vector<T>& g, int64_t i) {
  T others = product(x, 0, i);
  return series(std::ssize(x) - i,
                [&](int64_t k) { return g[i + k] * conjugate(k == 0 ? others : others *= x[i + k]); });
}

template <class T>
T slow_linear_scan(const std::vector<T>& a, const std::vector<T>& b, int64_t i) {
  T carry{};
  for (int64_t k = 0; k < i; ++k) carry = a[k] * carry + b[k];
  return carry;
}

/// The outputs of lerp_grad for start [m, n], end [n] and weight [m, 1], laid side by side.
Tensor all_lerp_gradients(const Tensors& in) {
  const auto [start, end, weight] = lerp_grad(in[0], in[1], in[2], in[3]);
  return cat({flatten(start), end, flatten(weight)});
}

template <class T>
T slow_lerp_gradients(const std::vector<Array<T>>& in, int64_t at) {
  const int64_t m = in[0].sizes[0];
  const int64_t n = in[0].sizes[1];
  if (at < m * n) return in[3].values[at] * conjugate(1.0 - in[2].values[at / n]);
  if (const int64_t j = at - m * n; j < n) {
    return series(m, [&](int64_t i) { return in[3]({i, j}) * conjugate(in[2].values[i]); });
  }
  const int64_t i = at - m * n - n;
  return series(n, [&](int64_t j) { return in[3]({i, j}) * conjugate(in[1].values[j] - in[0]({i, j})); });
}

std::optional<Dtype> only_complex(Dtype d) { return detail::is_complex(d) ? to_real(d) : std::nullopt; }
std::optional<Dtype> only_wide_floats(Dtype d) { return d == kFloat32 || d == kFloat64 ? same(d) : std::nullopt; }

}  // namespace

std::vector<OpRecord> structural_records() {
  // clang-format off
  const std::vector<Case> choosing{{{{2, 5}}, {2}}, {{{}}, {}}, {{{0, 3}}, {0}}, {{{2, 3, 1}}, {2, 3}}, {{{300, 131}}, {300}}};
  std::vector<Case> reducing = choosing;
  reducing.push_back({{{3, 0}}, {3}});

  return {
      {CALL("sum", sum(in[0], -1)), numbers(OF_ROW(total(row))), to_total, {kAny}, reducing},
      {CALL("sum__all", sum(in[0])), numbers(AT(total(in[0].values))), to_total, {{-1, 2}},
       {{{{2, 3}}, {}}, {{{}}, {}}, {{{0}}, {}}, {{{300, 131}}, {}}}},
      {CALL("mean", mean(in[0], -1)), numbers(OF_ROW(total(row) / count(row))), no_integers, {kAny}, choosing},
      {CALL("prod", prod(in[0], -1)), numbers(OF_ROW(product(row, 0, std::ssize(row)))), to_total, {kNearOne}, reducing},
      {CALL("amax", amax(in[0], -1)), reals(OF_ROW(greatest(row))), same, {kAny}, choosing},
      {CALL("amin", amin(in[0], -1)), reals(OF_ROW(least(row))), same, {kAny}, choosing},
      {CALL("max", std::get<0>(max(in[0], -1))), reals(OF_ROW(greatest(row))), same, {kAny}, choosing},
      {CALL("min", std::get<0>(min(in[0], -1))), reals(OF_ROW(least(row))), same, {kAny}, choosing},
      {CALL("argmax", argmax(in[0], -1)), reals(OF_ROW(position(row, greatest(row)))), to_int64, {kAny}, choosing},
      {CALL("argmin", argmin(in[0], -1)), reals(OF_ROW(position(row, least(row)))), to_int64, {kAny}, choosing},
      {CALL("logsumexp", logsumexp(in[0], -1)), reals(OF_ROW(log_total_exp(row))), to_floating, {{-2, 3}}, reducing},
      {CALL("softmax", softmax(in[0], -1)), reals(OF_ROW(std::exp(row[last(at)] - log_total_exp(row)))), no_integers,
       {kAny}, keeping_shape(1)},
      {CALL("softmax_grad", call_registered("softmax_grad", {softmax(in[0], -1), in[1]}, detail::OverAxes{1 << std::max<int64_t>(in[0].dim() - 1, 0)})),
       reals(OF_ROW(series(std::ssize(row), [&, g = in[1].row(at), total = log_total_exp(row)](int64_t k) {
         return std::exp(row[last(at)] + row[k] - 2 * total) * (g[last(at)] - g[k]);
       }))),
       no_integers, {kAny, kAny}, keeping_shape(2)},
      {CALL("log_softmax", log_softmax(in[0], -1)), reals(OF_ROW(row[last(at)] - log_total_exp(row))), no_integers,
       {kAny}, keeping_shape(1)},

      {CALL("cumsum", cumsum(in[0], -1)), numbers(OF_ROW(series(last(at) + 1, [&](int64_t k) { return row[k]; }))),
       to_total, {kAny}, keeping_shape(1)},
      {CALL("cumprod", cumprod(in[0], -1)), numbers(OF_ROW(product(row, 0, last(at) + 1))), to_total, {kFactors},
       keeping_shape(1)},
      {CALL("cumprod__exclusive", cumprod(in[0], -1, {.exclusive = true})), numbers(OF_ROW(product(row, 0, last(at)))),
       to_total, {kFactors}, keeping_shape(1)},
      {CALL("cumprod__reverse", cumprod(in[0], -1, {.reverse = true})),
       numbers(OF_ROW(product(row, last(at), std::ssize(row)))), to_total, {kFactors}, keeping_shape(1)},
      {CALL("cumprod__both", cumprod(in[0], -1, {.exclusive = true, .reverse = true})),
       numbers(OF_ROW(product(row, last(at) + 1, std::ssize(row)))), to_total, {kFactors}, keeping_shape(1)},
      {CALL("cumprod_grad", cumprod_grad(in[0], in[1], -1)),
       numbers(OF_ROW(slow_cumprod_grad(row, in[1].row(at), last(at)))), to_total, {kFactors, kAny}, keeping_shape(2)},
      {CALL("linear_scan", call_registered("linear_scan", in, detail::Scanning{{std::max<int64_t>(in[0].dim() - 1, 0)}, true, false})),
       numbers(OF_ROW(slow_linear_scan(row, in[1].row(at), last(at)))), no_integers, {kFactors, kAny}, keeping_shape(2)},

      {CALL("lerp_grad", all_lerp_gradients(in)), numbers(AT(slow_lerp_gradients(in, at[0]))), no_integers,
       {kAny, kAny, {0, 1}, kAny},
       {{{{2, 3}, {3}, {2, 1}, {2, 3}}, {11}}, {{{0, 3}, {3}, {0, 1}, {0, 3}}, {3}},
        {{{70, 300}, {300}, {70, 1}, {70, 300}}, {21370}}, {{{7000, 3}, {3}, {7000, 1}, {7000, 3}}, {28003}}}},

      {CALL("diagonal", diagonal(in[0], 1, 0, -1)), numbers(AT(in[0]({at[1], at[0], at[1] + 1}))), same, {kAny},
       {{{{3, 2, 3}}, {2, 2}}, {{{2, 3, 1}}, {3, 0}}, {{{0, 2, 4}}, {2, 0}}, {{{40, 30, 37}}, {30, 36}}}},
      {CALL("diagonal_grad", diagonal_grad({in[0].size(1) + 1, in[0].size(0), in[0].size(1)}, in[0], -1, 0, 2)),
       numbers(AT(at[0] == at[2] + 1 ? in[0]({at[1], at[2]}) : 0.0)), same, {kAny},
       {{{{2, 3}}, {4, 2, 3}}, {{{2, 0}}, {1, 2, 0}}, {{{0, 2}}, {3, 0, 2}}, {{{30, 40}}, {41, 30, 40}}}},
      {CALL("select", select(in[0], 0, -2)), numbers(AT(in[0]({in[0].sizes[0] - 2, last(at)}))), same, {kAny},
       {{{{3, 4}}, {4}}, {{{2, 0}}, {0}}}},
      {CALL("select_grad", call_registered("select_grad", in, detail::Cut{{1}, 2, 1}, {in[0].size(0), 3})),
       numbers(AT(at[1] == 2 ? in[0]({at[0]}) : 0.0)), same, {kAny}, {{{{4}}, {4, 3}}, {{{0}}, {0, 3}}}},
      {CALL("slice", slice(in[0], 1, 1, -1, 2)), numbers(AT(in[0]({at[0], 1 + 2 * at[1]}))), same, {kAny},
       {{{{2, 7}}, {2, 3}}, {{{2, 2}}, {2, 0}}, {{{200, 300}}, {200, 149}}}},
      {CALL("slice_grad", call_registered("slice_grad", in, detail::Cut{{0}, 1, 2}, {2 * in[0].size(0) + 1})),
       numbers(AT(at[0] % 2 == 1 ? in[0]({at[0] / 2}) : 0.0)), same, {kAny}, {{{{3}}, {7}}, {{{0}}, {1}}}},
      {CALL("narrow", narrow(in[0], 0, 1, 2)), numbers(AT(in[0]({at[0] + 1, at[1]}))), same, {kAny},
       {{{{4, 2}}, {2, 2}}, {{{3, 0}}, {2, 0}}}},

      {CALL("reshape", reshape(in[0], {-1, 2})), numbers(AT(in[0].values[2 * at[0] + at[1]])), same, {kAny},
       {{{{2, 3}}, {3, 2}}, {{{3, 0}}, {0, 2}}, {{{130, 301}}, {19565, 2}}}},
      {CALL("flatten", flatten(in[0])), numbers(AT(in[0].values[at[0]])), same, {kAny},
       {{{{2, 3, 2}}, {12}}, {{{}}, {1}}, {{{3, 0}}, {0}}}},
      {CALL("squeeze", squeeze(in[0])), numbers(AT(in[0].values[last(at)])), same, {kAny},
       {{{{1, 3, 1}}, {3}}, {{{1, 1}}, {}}, {{{}}, {}}, {{{1, 0}}, {0}}}},
      {CALL("unsqueeze", unsqueeze(in[0], 0)), numbers(AT(in[0](at))), same, {kAny},
       {{{{2, 3}}, {1, 2, 3}}, {{{}}, {1}}, {{{0}}, {1, 0}}}},
      {CALL("expand", expand(in[0], {2, -1, 3})), numbers(AT(in[0](at))), same, {kAny},
       {{{{4, 1}}, {2, 4, 3}}, {{{0, 3}}, {2, 0, 3}}, {{{9000, 1}}, {2, 9000, 3}}}},
      {CALL("permute", permute(in[0], {1, 2, 0})), numbers(AT(in[0]({at[2], at[0], at[1]}))), same, {kAny},
       {{{{2, 3, 2}}, {3, 2, 2}}, {{{2, 0, 4}}, {0, 4, 2}}, {{{70, 5, 90}}, {5, 90, 70}}}},
      {CALL("transpose", transpose(in[0], 0, -1)), numbers(AT(in[0](Index(at.rbegin(), at.rend())))), same, {kAny},
       {{{{2, 3}}, {3, 2}}, {{{}}, {}}, {{{0, 4}}, {4, 0}}}},
      {CALL("flip", flip(in[0], -1)), numbers(OF_ROW(row.rbegin()[last(at)])), same, {kAny}, keeping_shape(1)},
      {CALL("view_as_real", view_as_real(in[0])),
       numbers(AT(at[1] == 0 ? std::real(in[0]({at[0]})) : std::imag(in[0]({at[0]})))), only_complex, {kAny},
       {{{{3}}, {3, 2}}, {{{0}}, {0, 2}}}},
      {CALL("view_as_complex", abs(view_as_complex(contiguous(in[0])) + 1)), reals(OF_ROW(std::hypot(row[0] + 1, row[1]))),
       only_wide_floats, {kAny}, {{{{3, 2}}, {3}}, {{{2}}, {}}, {{{0, 2}}, {0}}}},
      {CALL("cat", cat(in, 1)),
       numbers(AT(at[1] < in[0].sizes[1] ? in[0](at) : in[1]({at[0], at[1] - in[0].sizes[1]}))), same, {kAny, kAny},
       {{{{2, 3}, {2, 2}}, {2, 5}}, {{{2, 0}, {2, 2}}, {2, 2}}, {{{0, 1}, {0, 2}}, {0, 3}}, {{{300, 1}, {300, 127}}, {300, 128}}}},
      {CALL("stack", stack(in)), numbers(AT(in[at[0]](at))), same, {kAny, kAny},
       {{{{2, 3}, {2, 3}}, {2, 2, 3}}, {{{}, {}}, {2}}, {{{0}, {0}}, {2, 0}}}},

      {CALL("gather", gather(in[0], -1, in[1])), numbers(OF_ROW(row[integer(in[1](at))])), same, {kAny, kIndices},
       {{{{2, 3}, {2, 4}}, {2, 4}}, {{{3}, {}}, {}}, {{{2, 3}, {2, 0}}, {2, 0}}, {{{900, 3}, {800, 40}}, {800, 40}}}},
      {CALL("gather_grad", call_registered("gather_grad", in, detail::AlongAxis{1}, {in[0].size(0), 3})),
       numbers(AT(series(in[1].sizes[1], [&](int64_t k) {
         return integer(in[1]({at[0], k})) == at[1] ? in[0]({at[0], k}) : 0.0;
       }))),
       same, {kAny, kIndices}, {{{{2, 4}, {2, 4}}, {2, 3}}, {{{2, 0}, {2, 0}}, {2, 3}}}},
      {CALL("index_select", index_select(in[0], 0, in[1])), numbers(AT(in[0]({integer(in[1]({at[0]})), at[1]}))), same,
       {kAny, kIndices}, {{{{3, 2}, {4}}, {4, 2}}, {{{3, 2}, {}}, {1, 2}}, {{{3, 2}, {0}}, {0, 2}}, {{{3, 700}, {50}}, {50, 700}}}},
      {CALL("scatter_add", scatter_add(in[0], -1, in[2], in[1])),
       numbers(AT(in[0](at) + series(in[2].sizes[1], [&](int64_t k) {
         return integer(in[2]({at[0], k})) == at[1] ? in[1]({at[0], k}) : 0.0;
       }))),
       same, {kAny, kAny, kIndices}, {{{{2, 3}, {2, 5}, {2, 4}}, {2, 3}}, {{{2, 3}, {2, 0}, {2, 0}}, {2, 3}}}},
      {CALL("one_hot", one_hot(in[0], 4)), numbers(AT(integer(in[0](Index(at.begin(), at.end() - 1))) == at.back())),
       to_int64, {kIndices}, {{{{2, 3}}, {2, 3, 4}}, {{{}}, {4}}, {{{0}}, {0, 4}}}},

      {CALL("matmul", matmul(in[0], in[1])), numbers(AT(series(in[0].sizes.back(), [&](int64_t k) {
         Index left = at;
         Index right = at;
         left.back() = right.end()[-2] = k;
         return in[0](left) * in[1](right);
       }))),
       no_bool, {kAny, kAny},
       {{{{2, 3}, {3, 2}}, {2, 2}}, {{{2, 1, 1, 2}, {2, 2, 3}}, {2, 2, 1, 3}}, {{{2, 0}, {0, 3}}, {2, 3}},
        {{{0, 2}, {2, 3}}, {0, 3}}, {{{101, 43}, {43, 77}}, {101, 77}}}},
      {CALL("matmul__vectors", matmul(in[0], in[1])),
       numbers(OF_ROW(series(std::ssize(row), [&](int64_t k) { return row[k] * in[1].values[k]; }))), no_bool,
       {kAny, kAny}, {{{{2, 3}, {3}}, {2}}, {{{3}, {3}}, {}}, {{{0}, {0}}, {}}, {{{500, 90}, {90}}, {500}}}},
      {CALL("linear", linear(in[0], in[1], in[2])),
       numbers(OF_ROW(in[2](at) + series(std::ssize(row), [&](int64_t k) { return row[k] * in[1]({at.back(), k}); }))),
       no_bool, {kAny, kAny, kAny},
       {{{{2, 3}, {2, 3}, {2}}, {2, 2}}, {{{3}, {2, 3}, {2}}, {2}}, {{{2, 1, 2}, {3, 2}, {3}}, {2, 1, 3}},
        {{{0, 3}, {2, 3}, {2}}, {0, 2}}, {{{2, 0}, {3, 0}, {3}}, {2, 3}}, {{{130, 50}, {70, 50}, {70}}, {130, 70}}}, 2},

      {CALL("mse_loss", mse_loss(in[0], in[1])), reals(AT(series(std::ssize(in[0].values), [&](int64_t k) {
         return std::pow(in[0].values[k] - in[1].values[k], 2) / count(in[0].values);
       }))),
       no_integers, {kAny, kAny}, {{{{2, 3}, {2, 3}}, {}}, {{{}, {}}, {}}}},
      {CALL("cross_entropy_loss", cross_entropy_loss(in[0], in[1])), reals(AT(series(in[0].sizes[0], [&](int64_t k) {
         return (log_total_exp(in[0].row({k})) - in[0]({k, integer(in[1]({k}))})) / count(in[1].values);
       }))),
       no_integers, {kAny, kIndices}, {{{{4, 3}, {4}}, {}}, {{{3000, 10}, {3000}}, {}}}},
  };
  // clang-format on
}

}  // namespace spool::test
