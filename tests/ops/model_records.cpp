#include <spool/core/window.h>

#include "ops/structural_record.h"

namespace spool::test {
namespace {

using Reals = std::vector<Array<double>>;

template <class T>
double variance(const std::vector<T>& row, double less) {
  const T centre = total(row) / count(row);
  return series(std::ssize(row), [&](int64_t k) { return std::norm(row[k] - centre); }) /
         (std::real(count(row)) - less);
}

/// Where the k-th least of a row is, with ties in their order.
int64_t ranked(const std::vector<double>& row, int64_t k, double sign = 1) {
  Index order(row.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](int64_t a, int64_t b) { return sign * row[a] < sign * row[b]; });
  return order[k];
}

/// The last of a row of indices that names `place`, or -1.
template <class T>
int64_t last_naming(const std::vector<T>& indices, int64_t place) {
  return indices.rend() - std::find(indices.rbegin(), indices.rend(), T(static_cast<double>(place))) - 1;
}

/// A 2 by 3 window in two groups.
constexpr detail::Window kWindow{{2, 2, 1, 1}, {3, 1, 2, 2}};

/// Calls `visit(x, w, y)` with the indices of each term of that convolution.
template <class Visit>
void for_each_term(const Index& x, const Index& w, const Index& y, const Visit& visit) {
  const auto taps = w[1] * w[2] * w[3];
  for (int64_t tap = 0; tap < taps; ++tap) {
    const Index at{y[1], tap / 6, tap / 3 % 2, tap % 3};
    const int64_t row = y[2] * 2 + at[2] - 1;
    const int64_t column = y[3] + at[3] * 2 - 2;
    if (row >= 0 && row < x[2] && column >= 0 && column < x[3])
      visit(Index{y[0], y[1] / (w[0] / 2) * w[1] + at[1], row, column}, at);
  }
}

double slow_conv(const Reals& in, const Index& at) {
  double sum = in[2]({at[1]});
  for_each_term(in[0].sizes, in[1].sizes, at, [&](const Index& x, const Index& w) { sum += in[0](x) * in[1](w); });
  return sum;
}

/// Of (g, weight) for an input of [N, 2, 3, 2], or of (x, g) for a weight of [2, 1, 2, 3].
template <bool ByWeight>
double slow_conv_grad(const Reals& in, const Index& at) {
  const Array<double>& g = in[ByWeight ? 1 : 0];
  double sum = 0;
  for (int64_t k = 0; k < std::ssize(g.values); ++k) {
    for_each_term({0, 2, 3, 2}, {2, 1, 2, 3}, {k / 8, k / 4 % 2, k / 2 % 2, k % 2},
                  [&](const Index& x, const Index& w) {
                    if ((ByWeight ? w : x) == at) sum += g.values[k] * (ByWeight ? in[0](x) : in[1](w));
                  });
  }
  return sum;
}

Tensor call_conv_grad(const char* name, const Tensors& in, const Shape& shape) {
  if (!in[0].is_floating_point()) throw Error("conv2d refuses these before its gradient sees them");
  return call_registered(name, in, kWindow.attributes(), shape);
}

/// What a 3 by 3 window with a stride of 2 and a padding of 1 meets.
std::vector<double> pooled(const Array<double>& x, const Index& at) {
  std::vector<double> met;
  for (int64_t row = std::max<int64_t>(2 * at[2] - 1, 0); row < std::min(2 * at[2] + 2, x.sizes[2]); ++row) {
    for (int64_t column = std::max<int64_t>(2 * at[3] - 1, 0); column < std::min(2 * at[3] + 2, x.sizes[3]); ++column)
      met.push_back(x({at[0], at[1], row, column}));
  }
  return met;
}

double slow_attention(const Reals& in, const Index& at, bool is_causal) {
  const int64_t keys = is_causal ? std::min(at[1] + 1, in[1].sizes[1]) : in[1].sizes[1];
  const int64_t width = in[0].sizes[2];
  std::vector<double> scores;
  for (int64_t j = 0; j < keys; ++j) {
    const double score = series(width,
                                [&](int64_t e) {
                                  return in[0]({at[0], at[1], e}) * in[1]({at[0], j, e});
                                }) /
                         std::sqrt(width);
    scores.push_back(score + (in.size() > 3 ? in[3]({at[1], j}) : 0));
  }
  const double all = log_total_exp(scores);
  return series(keys, [&](int64_t j) { return std::exp(scores[j] - all) * in[2]({at[0], j, at[2]}); });
}

double slow_batch_norm(const Reals& in, const Index& at) {
  std::vector<double> channel;
  for (int64_t n = 0; n < in[0].sizes[0]; ++n) {
    for (const double x : in[0].row({n, at[1], 0})) channel.push_back(x);
  }
  return (in[0](at) - total(channel) / count(channel)) / std::sqrt(variance(channel, 0) + 0.5) * in[1]({at[1]}) +
         in[2]({at[1]});
}

double huber(double gap) { return std::abs(gap) < 0.5 ? gap * gap / 2 : (std::abs(gap) - 0.25) / 2; }

std::optional<Dtype> to_real_fraction(Dtype d) { return detail::is_integral(d) ? std::nullopt : to_real(d); }

}  // namespace

std::vector<OpRecord> model_records() {
  constexpr Range kSmall{-0.5, 0.5};
  constexpr Range kChance{0.1, 0.9};
  // clang-format off
  const std::vector<Case> rows{{{{2, 5}}, {2}}, {{{0, 3}}, {0}}, {{{30, 131}}, {30}}};
  const std::vector<Case> sorted{{{{2, 4}}, {2, 4}}, {{{}}, {}}, {{{3, 0}}, {3, 0}}, {{{9, 67}}, {9, 67}}};
  const std::vector<Case> matrices{{{{2, 3, 4}}, {2, 3, 4}}, {{{0, 2}}, {0, 2}}};
  const std::vector<Case> pools{{{{1, 2, 4, 3}}, {1, 2, 2, 2}}, {{{0, 1, 2, 2}}, {0, 1, 1, 1}}, {{{3, 2, 9, 40}}, {3, 2, 5, 20}}};
  const std::vector<Case> pairs{{{{2, 3}, {2, 3}}, {2, 3}}, {{{}, {}}, {}}, {{{0}, {0}}, {0}}};

  return {
      {CALL("all", all(in[0] > 0, -1)), reals(OF_ROW(std::ranges::all_of(row, [](double x) { return x > 0; }))), to_bool, {{-0.3, 2}}, rows},
      {CALL("any", any(in[0] > 0, -1)), reals(OF_ROW(std::ranges::any_of(row, [](double x) { return x > 0; }))), to_bool, {{-2, 0.3}}, rows},
      {CALL("var", var(in[0], -1)), numbers(OF_ROW(variance(row, 1))), to_real_fraction, {kAny}, rows},
      {CALL("std", spool::std(in[0], -1, false)), numbers(OF_ROW(std::sqrt(variance(row, 0)))), to_real_fraction, {kAny}, rows},
      {CALL("norm", norm(in[0], 2, -1)), numbers(OF_ROW(std::sqrt(series(std::ssize(row), [&](int64_t k) { return std::norm(row[k]); })))),
       to_real_fraction, {kAny}, rows},
      {CALL("norm__cubic", norm(in[0], 3, -1)),
       numbers(OF_ROW(std::cbrt(series(std::ssize(row), [&](int64_t k) { return std::pow(std::abs(row[k]), 3); })))), to_real_fraction, {kAny}, rows},
      {CALL("sort", std::get<0>(sort(in[0]))), reals(OF_ROW(row[ranked(row, last(at))])), same, {kAny}, {sorted[0], sorted[1], sorted[2]}},
      {CALL("argsort", argsort(in[0], -1, true)), reals(OF_ROW(ranked(row, last(at), -1))), to_int64, {kAny}, sorted},
      {CALL("topk", std::get<0>(topk(in[0], 2))), reals(OF_ROW(row[ranked(row, last(at), -1)])), same, {kAny}, {{{{2, 5}}, {2, 2}}, {{{0, 3}}, {0, 2}}}},
      {CALL("median", std::get<0>(median(in[0], -1))), reals(OF_ROW(row[ranked(row, (std::ssize(row) - 1) / 2)])), same, {kAny}, {rows[0], rows[1]}},

      {CALL("tril", tril(in[0], 1)), numbers(AT(at.back() - at.end()[-2] <= 1 ? in[0](at) : 0.0)), same, {kAny}, matrices},
      {CALL("triu", triu(in[0], -1)), numbers(AT(at.back() - at.end()[-2] >= -1 ? in[0](at) : 0.0)), same, {kAny}, matrices},
      {CALL("diag_embed", diag_embed(in[0], 1)), numbers(AT(at[2] == at[1] + 1 ? in[0]({at[0], at[1]}) : 0.0)), same, {kAny},
       {{{{2, 2}}, {2, 3, 3}}, {{{2, 0}}, {2, 1, 1}}}},
      {CALL("diag", diag(in[0])), numbers(AT(at[0] == at[1] ? in[0]({at[0]}) : 0.0)), same, {kAny}, {{{{3}}, {3, 3}}}},
      {CALL("trace", trace(in[0])), numbers(AT(series(in[0].sizes[0], [&](int64_t k) { return in[0]({k, k}); }))), to_total, {kAny},
       {{{{2, 3}}, {}}, {{{0, 3}}, {}}}},
      {CALL("repeat", repeat(in[0], {2, 1, 3})), numbers(AT(in[0]({at[1], at[2] % in[0].sizes[1]}))), same, {kAny},
       {{{{2, 2}}, {2, 2, 6}}, {{{0, 2}}, {2, 0, 6}}}},
      {CALL("constant_pad_nd", constant_pad_nd(in[0], {1, -1, 0, 1}, 1)),
       numbers(AT(at[1] == 0 || at[0] == in[0].sizes[0] ? 1.0 : in[0]({at[0], at[1] - 1}))), same, {kAny}, {{{{2, 3}}, {3, 3}}, {{{0, 2}}, {1, 2}}}},
      {CALL("split", split(in[0], 2, 1).back()), numbers(AT(in[0]({at[0], 4}))), same, {kAny}, {{{{2, 5}}, {2, 1}}, {{{0, 5}}, {0, 1}}}},
      {CALL("chunk", chunk(in[0], 2).back()), numbers(AT(in[0]({at[0] + 3}))), same, {kAny}, {{{{5}}, {2}}, {{{0}}, {0}}}},
      {CALL("unbind", stack(unbind(in[0], 1))[1]), numbers(AT(in[0]({at[0], 1}))), same, {kAny}, {{{{2, 3}}, {2}}, {{{0, 2}}, {0}}}},

      {CALL("scatter", scatter(in[0], -1, in[2], in[1])),
       numbers(AT(last_naming(in[2].row(at), at[1]) < 0 ? in[0](at) : in[1]({at[0], last_naming(in[2].row(at), at[1])}))),
       same, {kAny, kAny, kIndices}, {{{{2, 4}, {2, 5}, {2, 4}}, {2, 4}}, {{{2, 3}, {2, 0}, {2, 0}}, {2, 3}}, {{{3000, 4}, {3000, 7}, {3000, 7}}, {3000, 4}}}},
      {CALL("index_add", index_add(in[0], 0, in[2], in[1])),
       numbers(AT(in[0](at) + series(in[2].sizes[0], [&](int64_t k) { return integer(in[2].values[k]) == at[0] ? in[1]({k, at[1]}) : 0.0; }))),
       same, {kAny, kAny, kIndices}, {{{{3, 2}, {4, 2}, {4}}, {3, 2}}, {{{3, 2}, {0, 2}, {0}}, {3, 2}}}},
      {CALL("index", index(in[0], {in[1], indexing::Slice(), in[2] - 3})),
       numbers(AT(in[0]({integer(in[1]({at[0]})), at[1], integer(in[2]({at[0]}))}))), same, {kAny, kIndices, kIndices},
       {{{{3, 2, 3}, {4}, {4}}, {4, 2}}, {{{3, 2, 3}, {0}, {1}}, {0, 2}}}},
      {CALL("index_put", index_put(in[0], {in[2]}, in[1])),
       numbers(AT(last_naming(in[2].values, at[0]) < 0 ? in[0](at) : in[1]({last_naming(in[2].values, at[0]), at[1]}))),
       same, {kAny, kAny, kIndices}, {{{{4, 2}, {5, 1}, {5}}, {4, 2}}, {{{3, 2}, {2}, {0}}, {3, 2}}}},
      {CALL("select_scatter", select_scatter(in[0], in[1], 1, -2)), numbers(AT(at[1] == 1 ? in[1]({at[0]}) : in[0](at))), same, {kAny, kAny},
       {{{{2, 3}, {2}}, {2, 3}}, {{{0, 3}, {0}}, {0, 3}}}},
      {CALL("slice_scatter", slice_scatter(in[0], in[1], 0, 1, {}, 2)), numbers(AT(at[0] % 2 == 1 ? in[1]({at[0] / 2}) : in[0](at))), same,
       {kAny, kAny}, {{{{5}, {2}}, {5}}, {{{1}, {0}}, {1}}}},
      {CALL("masked_select", masked_select(in[0], arange(3, in[0].device()) != 1)), numbers(AT(in[0]({at[0] / 2, at[0] % 2 * 2}))), same, {kAny},
       {{{{2, 3}}, {4}}, {{{0, 3}}, {0}}}},
      {CALL("embedding", embedding(in[0], in[1])), numbers(AT(in[0]({integer(in[1]({at[0], at[1]})), at[2]}))), same, {kAny, kIndices},
       {{{{3, 2}, {2, 2}}, {2, 2, 2}}, {{{3, 2}, {0, 2}}, {0, 2, 2}}}},

      {CALL("dot", dot(in[0], in[1])), numbers(AT(series(in[0].sizes[0], [&](int64_t k) { return in[0]({k}) * in[1]({k}); }))), no_bool,
       {kAny, kAny}, {{{{3}, {3}}, {}}, {{{0}, {0}}, {}}}},
      {CALL("addmm", addmm(in[0], in[1], in[2], 2, 3)), numbers(AT(2.0 * in[0](at) + 3.0 * in[1]({at[0], 0}) * in[2]({0, at[1]}))), [](Dtype d) { return d == kBool ? std::nullopt : std::optional(d); }, {kAny, kAny, kAny}, {{{{3}, {2, 1}, {1, 3}}, {2, 3}}}},
      {CALL("max_pool1d", max_pool1d(in[0], 2)), reals(AT(std::max(in[0]({at[0], 2 * at[1]}), in[0]({at[0], 2 * at[1] + 1})))), no_integers, {{-300, 300}}, {{{{2, 5}}, {2, 2}}}},
      {CALL("outer", outer(in[0], in[1])), numbers(AT(in[0]({at[0]}) * in[1]({at[1]}))), same, {kAny, kAny}, {{{{2}, {3}}, {2, 3}}, {{{0}, {3}}, {0, 3}}}},
      {CALL("einsum", einsum("...ij,jkk->k...i", in)),
       numbers(AT(series(in[0].sizes[2], [&](int64_t j) { return in[0]({at[1], at[2], j}) * in[1]({j, at[0], at[0]}); }))), no_bool, {kAny, kAny},
       {{{{2, 2, 3}, {3, 2, 2}}, {2, 2, 2}}, {{{2, 1, 0}, {0, 2, 2}}, {2, 2, 1}}}},

      {CALL("layer_norm", layer_norm(in[0], in[0].size(-1), in[1], in[2], 0.5)),
       reals(OF_ROW((row[last(at)] - total(row) / count(row)) / std::sqrt(variance(row, 0) + 0.5) * in[1](at) + in[2](at))), no_integers,
       {kAny, kAny, kAny}, {{{{2, 3}, {3}, {3}}, {2, 3}}, {{{0, 3}, {3}, {3}}, {0, 3}}, {{{2, 0}, {0}, {0}}, {2, 0}}, {{{130, 37}, {37}, {37}}, {130, 37}}}, 1},
      {CALL("batch_norm", batch_norm(in[0], in[1], in[2], {}, {}, true, 0.1, 0.5)), reals(slow_batch_norm), no_integers, {kAny, kAny, kAny},
       {{{{2, 2, 3}, {2}, {2}}, {2, 2, 3}}, {{{0, 2, 3}, {2}, {2}}, {0, 2, 3}}}, 1},
      {CALL("conv", conv2d(in[0], in[1], in[2], {2, 1}, {1, 2}, {1, 2}, 2)), reals(slow_conv), no_integers, {kAny, kSmall, kAny},
       {{{{1, 2, 3, 2}, {2, 1, 2, 3}, {2}}, {1, 2, 2, 2}}, {{{0, 2, 3, 2}, {2, 1, 2, 3}, {2}}, {0, 2, 2, 2}},
        {{{5, 6, 8, 19}, {14, 3, 2, 3}, {14}}, {5, 14, 5, 19}}}, 2},
      {CALL("conv_input_grad", call_conv_grad("conv_input_grad", in, {in[0].size(0), 2, 3, 2})), reals(slow_conv_grad<false>), no_integers,
       {kAny, kSmall}, {{{{2, 2, 2, 2}, {2, 1, 2, 3}}, {2, 2, 3, 2}}}},
      {CALL("conv_weight_grad", call_conv_grad("conv_weight_grad", in, {2, 1, 2, 3})), reals(slow_conv_grad<true>), no_integers,
       {kAny, kSmall}, {{{{2, 2, 3, 2}, {2, 2, 2, 2}}, {2, 1, 2, 3}}, {{{0, 2, 3, 2}, {0, 2, 2, 2}}, {2, 1, 2, 3}}}},
      {CALL("conv1d", conv1d(in[0], in[1], {}, 2)),
       reals(AT(series(4, [&](int64_t k) { return in[0]({k / 2, 2 * at[1] + k % 2}) * in[1]({at[0], k / 2, k % 2}); }))), no_integers,
       {kAny, kAny}, {{{{2, 5}, {3, 2, 2}}, {3, 2}}}},
      {CALL("max_pool2d", max_pool2d(in[0], 3, 2, 1)), reals(AT(std::ranges::max(pooled(in[0], at)))), no_integers, {{-300, 300}}, pools},
      {CALL("avg_pool2d", avg_pool2d(in[0], 3, 2, 1)), reals(AT(total(pooled(in[0], at)) / 9)), no_integers, {kAny}, pools},
      {CALL("resample", avg_pool2d(in[0], 3, 2, 1)), reals(AT(total(pooled(in[0], at)) / 9)), no_integers, {kAny}, {{{{1, 3, 4, 3}}, {1, 3, 2, 2}}, pools[2]}},
      {CALL("attention", scaled_dot_product_attention(in[0], in[1], in[2], {}, 0, true)), reals(AT(slow_attention(in, at, true))), no_integers,
       {kAny, kAny, kAny},
       {{{{1, 3, 2}, {1, 4, 2}, {1, 4, 3}}, {1, 3, 3}}, {{{0, 3, 2}, {0, 2, 2}, {0, 2, 3}}, {0, 3, 3}}, {{{1, 2, 2}, {1, 0, 2}, {1, 0, 3}}, {1, 2, 3}},
        {{{3, 70, 5}, {1, 53, 5}, {3, 53, 3}}, {3, 70, 3}}}},
      {CALL("attention__masked", scaled_dot_product_attention(in[0], in[1], in[2], in[3])), reals(AT(slow_attention(in, at, false))), no_integers,
       {kAny, kAny, kAny, kAny}, {{{{2, 2, 2}, {2, 3, 2}, {2, 3, 1}, {2, 3}}, {2, 2, 1}}, {{{2, 2, 2}, {2, 3, 2}, {2, 3, 1}, {1}}, {2, 2, 1}}}, 3},

      {CALL("l1_loss", l1_loss(in[0], in[1], kNone)), reals(AT(std::abs(in[0](at) - in[1](at)))), no_integers, {kAny, kAny}, pairs},
      {CALL("huber_loss", huber_loss(in[0], in[1], kNone, 0.5)), reals(AT(huber(in[0](at) - in[1](at)))), no_integers, {kAny, kAny}, pairs},
      {CALL("smooth_l1_loss", smooth_l1_loss(in[0], in[1], kNone, 0.5)), reals(AT(2 * huber(in[0](at) - in[1](at)))), no_integers, {kAny, kAny}, pairs},
      {CALL("kl_div", kl_div(in[0], in[1], kNone)), reals(AT(in[1](at) * (std::log(in[1](at)) - in[0](at)))), no_integers, {kAny, kChance}, pairs},
      {CALL("binary_cross_entropy", binary_cross_entropy(in[0], in[1], {}, kNone)),
       reals(AT(-in[1](at) * std::log(in[0](at)) - (1 - in[1](at)) * std::log1p(-in[0](at)))), no_integers, {kChance, kChance}, pairs},
      {CALL("binary_cross_entropy_with_logits", binary_cross_entropy_with_logits(in[0], in[1], {}, {}, kNone)),
       reals(AT(std::log1p(std::exp(in[0](at))) - in[0](at) * in[1](at))), no_integers, {kAny, kChance}, pairs},
      {CALL("nll_loss", nll_loss(in[0], in[1], in[2], kNone, 1)),
       reals(OF_ROW(in[1](at) == 1 ? 0 : -in[2].values[integer(in[1](at))] * row[integer(in[1](at))])), no_integers, {kAny, kIndices, kChance},
       {{{{4, 3}, {4}, {3}}, {4}}, {{{3}, {}, {3}}, {}}, {{{0, 3}, {0}, {3}}, {0}}}, 2},
  };
  // clang-format on
}

}  // namespace spool::test
