// Ops on images, and the others that are composed of structural ones.
#include "ops/structural_record.h"

namespace spool::test {
namespace {

using RealArrays = std::vector<Array<double>>;

/// With a stride of 2, a padding of 1 and two groups, for a weight of [C, filters / 2, 2, 3].
double slow_conv_transpose(const RealArrays& in, const Index& at) {
  const Index& x = in[0].sizes;
  const int64_t channels = x[1] / 2;
  const int64_t filters = in[1].sizes[1];
  return in[2]({at[1]}) + series(channels * 6, [&](int64_t k) {
           const int64_t channel = at[1] / filters * channels + k / 6;
           const int64_t row = at[2] + 1 - k / 3 % 2;
           const int64_t column = at[3] + 1 - k % 3;
           if (row % 2 != 0 || column % 2 != 0 || column < 0 || row / 2 >= x[2] || column / 2 >= x[3]) return 0.0;
           return in[0]({at[0], channel, row / 2, column / 2}) * in[1]({channel, at[1] % filters, k / 3 % 2, k % 3});
         });
}

/// What the window at `at` meets, of 3 along the last axis and `rows` along the one before.
std::vector<double> adaptively_pooled(const Array<double>& x, const Index& at, int64_t rows) {
  const int64_t height = x.sizes.end()[-2];
  const int64_t width = x.sizes.back();
  std::vector<double> met;
  Index from = at;
  for (from.end()[-2] = at.end()[-2] * height / rows; from.end()[-2] * rows < (at.end()[-2] + 1) * height;
       ++from.end()[-2]) {
    for (from.back() = at.back() * width / 3; from.back() * 3 < (at.back() + 1) * width; ++from.back())
      met.push_back(x(from));
  }
  return met;
}

double mean_of_row(const std::vector<double>& row) { return total(row) / count(row); }

/// Every pixel, weighed by a tent around that place, in the last two axes.
double under_tent(const Array<double>& x, Index at, double row, double column) {
  const int64_t width = x.sizes.back();
  return series(x.sizes.end()[-2] * width, [&](int64_t k) {
    at.end()[-2] = k / width;
    at.back() = k % width;
    return x(at) * std::max(1 - std::abs(at.end()[-2] - row), 0.0) * std::max(1 - std::abs(at.back() - column), 0.0);
  });
}

/// Where sample `k` of `size` lies among `length` pixels, when their edges align.
double place_among(int64_t length, double k, double size) {
  return std::clamp((k + 0.5) * length / size - 0.5, 0.0, length - 1.0);
}

double slow_grid_sample(const RealArrays& in, const Index& at) {
  const auto place = [&](int64_t k) { return ((in[1]({at[0], at[2], at[3], k}) + 1) * in[0].sizes[3 - k] - 1) / 2; };
  return under_tent(in[0], at, place(1), place(0));
}

/// Of [N, C, L], with so many channels in a group, and an eps of 0.5.
double slow_group_norm(const RealArrays& in, const Index& at, int64_t each) {
  std::vector<double> group;
  for (int64_t k = 0; k < each; ++k) {
    for (const double x : in[0].row({at[0], at[1] / each * each + k})) group.push_back(x);
  }
  const double centre = mean_of_row(group);
  const double spread =
      series(std::ssize(group), [&](int64_t k) { return std::pow(group[k] - centre, 2); }) / count(group);
  return (in[0](at) - centre) / std::sqrt(spread + 0.5) * in[1]({at[1]}) + in[2]({at[1]});
}

double row_product(const std::vector<double>& a, const std::vector<double>& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

double slow_cosine(const std::vector<double>& a, const std::vector<double>& b) {
  const auto length = [](const std::vector<double>& x) { return std::max(std::sqrt(row_product(x, x)), 1e-8); };
  return row_product(a, b) / length(a) / length(b);
}

double slow_distance(const RealArrays& in, const Index& at, double p) {
  const auto term = [&](int64_t k) { return std::pow(std::abs(in[0]({at[0], at[1], k}) - in[1]({at[2], k})), p); };
  return std::pow(series(in[1].sizes[1], term), 1 / p);
}

double slow_covariance(const RealArrays& in, const Index& at) {
  const std::vector<double> a = in[0].row({at[0]});
  const std::vector<double> b = in[0].row({at[1]});
  return (row_product(a, b) - total(a) * total(b) / count(a)) / (count(a) - 1);
}

/// At 0.3.
double slow_quantile(std::vector<double> row) {
  std::ranges::sort(row);
  const double rank = 0.3 * (count(row) - 1);
  const auto below = static_cast<size_t>(rank);
  return std::lerp(row[below], row[below + 1], rank - std::floor(rank));
}

/// Of a 2 by 2 matrix: exp(m) (cosh(r) I + sinh(r) / r (A - m I)), where its eigenvalues are m + r and m - r.
double slow_matrix_exp(const RealArrays& in, const Index& at) {
  const auto a = [&](int64_t i, int64_t j) { return in[0]({at[0], i, j}); };
  const double m = (a(0, 0) + a(1, 1)) / 2;
  const Complex r = std::sqrt(Complex(std::pow(a(0, 0) - m, 2) + a(0, 1) * a(1, 0)));
  const double identity = at[1] == at[2] ? 1 : 0;
  return std::exp(m) * std::real(std::cosh(r) * identity + std::sinh(r) / r * (in[0](at) - m * identity));
}

/// Four heads of queries, over two of keys.
double slow_grouped_attention(const RealArrays& in, const Index& at) {
  std::vector<double> scores(in[1].sizes[1]);
  for (int64_t j = 0; j < std::ssize(scores); ++j) scores[j] = row_product(in[0].row(at), in[1].row({at[0] / 2, j}));
  return series(std::ssize(scores), [&](int64_t j) {
    return std::exp(scores[j] - log_total_exp(scores)) * in[2]({at[0] / 2, j, at[2]});
  });
}

int64_t reflected(int64_t place, int64_t length) { return length - 1 - std::abs(length - 1 - std::abs(place)); }
int64_t clamped(int64_t place, int64_t length) { return std::clamp<int64_t>(place, 0, length - 1); }

std::vector<double> so_far(std::vector<double> row, const Index& at) {
  row.resize(last(at) + 1);
  return row;
}

double last_greatest(const std::vector<double>& row) {
  return static_cast<double>(row.rend() - std::max_element(row.rbegin(), row.rend()) - 1);
}

}  // namespace

std::vector<OpRecord> composed_records() {
  constexpr Range kSmall{-0.5, 0.5};
  constexpr Range kApart{-300, 300};
  // clang-format off
  const std::vector<Case> pooled_lines{{{{1, 2, 5}}, {1, 2, 3}}, {{{2, 6}}, {2, 3}}, {{{2, 2}}, {2, 3}}};
  const std::vector<Case> pooled_images{{{{1, 2, 3, 5}}, {1, 2, 2, 3}}, {{{0, 1, 4, 4}}, {0, 1, 2, 3}}, {{{1, 4, 6}}, {1, 2, 3}}, {{{3, 2, 9, 40}}, {3, 2, 2, 3}}};
  const std::vector<Case> upsampled_lines{{{{1, 2, 4}}, {1, 2, 6}}, {{{1, 1, 1}}, {1, 1, 6}}, {{{0, 1, 3}}, {0, 1, 6}}};
  const std::vector<Case> upsampled_images{{{{1, 2, 2, 3}}, {1, 2, 4, 6}}, {{{0, 1, 3, 4}}, {0, 1, 4, 6}}, {{{1, 1, 5, 4}}, {1, 1, 4, 6}}, {{{9, 7, 3, 13}}, {9, 7, 4, 6}}};
  const std::vector<Case> padded_lines{{{{2, 3}}, {2, 6}}, {{{0, 4}}, {0, 7}}};
  const std::vector<Case> padded_images{{{{1, 3, 3}}, {1, 3, 6}}, {{{0, 2, 3}}, {0, 2, 6}}};
  const std::vector<Case> channels{{{{2, 4, 3}, {4}, {4}}, {2, 4, 3}}, {{{0, 2, 3}, {2}, {2}}, {0, 2, 3}}, {{{5, 6, 37}, {6}, {6}}, {5, 6, 37}}};
  const std::vector<Case> scanned{{{{2, 5}}, {2, 5}}, {{{}}, {}}, {{{3, 0}}, {3, 0}}, {{{3, 38}}, {3, 38}}};
  const std::vector<Case> pairs_of_rows{{{{2, 2, 3}, {4, 3}}, {2, 2, 4}}, {{{1, 0, 3}, {2, 3}}, {1, 0, 2}}, {{{1, 2, 0}, {2, 0}}, {1, 2, 2}}};

  return {
      {CALL("conv_transpose2d", conv_transpose2d(in[0], in[1], in[2], 2, 1, {1, 0}, 2)), reals(slow_conv_transpose), no_integers, {kAny, kSmall, kAny},
       {{{{1, 2, 2, 2}, {2, 1, 2, 3}, {2}}, {1, 2, 3, 3}}, {{{0, 2, 2, 2}, {2, 1, 2, 3}, {2}}, {0, 2, 3, 3}}, {{{3, 6, 4, 9}, {6, 2, 2, 3}, {4}}, {3, 4, 7, 17}}}, 2},
      {CALL("conv_transpose1d", conv_transpose1d(in[0], in[1], {}, 2)),
       reals(AT(series(2, [&](int64_t k) { return in[0]({k, at[1] / 2}) * in[1]({k, at[0], at[1] % 2}); }))), no_integers, {kAny, kAny}, {{{{2, 3}, {2, 3, 2}}, {3, 6}}}},
      {CALL("avg_pool1d", avg_pool1d(in[0], 2)), reals(AT((in[0]({at[0], 2 * at[1]}) + in[0]({at[0], 2 * at[1] + 1})) / 2)), no_integers, {kAny}, {{{{2, 5}}, {2, 2}}}},
      {CALL("adaptive_avg_pool1d", adaptive_avg_pool1d(in[0], 3)), reals(AT(mean_of_row(adaptively_pooled(in[0], at, 2)))), no_integers, {kAny}, pooled_lines},
      {CALL("adaptive_avg_pool2d", adaptive_avg_pool2d(in[0], {2, 3})), reals(AT(mean_of_row(adaptively_pooled(in[0], at, 2)))), no_integers, {kAny}, pooled_images},
      {CALL("adaptive_max_pool1d", std::get<0>(adaptive_max_pool1d(in[0], 3))), reals(AT(std::ranges::max(adaptively_pooled(in[0], at, 2)))), no_integers, {kApart}, pooled_lines},
      {CALL("adaptive_max_pool2d", std::get<0>(adaptive_max_pool2d(in[0], {2, 3}))), reals(AT(std::ranges::max(adaptively_pooled(in[0], at, 2)))), no_integers, {kApart}, pooled_images},
      {CALL("upsample_nearest1d", upsample_nearest1d(in[0], 6)), numbers(AT(in[0]({at[0], at[1], at[2] * in[0].sizes[2] / 6}))), same, {kAny}, upsampled_lines},
      {CALL("upsample_nearest2d", upsample_nearest2d(in[0], {4, 6})), numbers(AT(in[0]({at[0], at[1], at[2] * in[0].sizes[2] / 4, at[3] * in[0].sizes[3] / 6}))),
       same, {kAny}, upsampled_images},
      {CALL("upsample_linear1d", upsample_linear1d(in[0], 6, true)), reals(AT(under_tent(in[0], at, at[1], at[2] * (in[0].sizes[2] - 1) / 5.0))), no_integers, {kAny}, upsampled_lines},
      {CALL("upsample_bilinear2d", upsample_bilinear2d(in[0], {4, 6}, false)),
       reals(AT(under_tent(in[0], at, place_among(in[0].sizes[2], at[2], 4), place_among(in[0].sizes[3], at[3], 6)))), no_integers, {kAny}, upsampled_images},
      {CALL("grid_sampler", grid_sampler(in[0], in[1], 0, 0, false)), reals(slow_grid_sample), no_integers, {kAny, {-1.3, 1.3}},
       {{{{2, 2, 2, 3}, {2, 1, 3, 2}}, {2, 2, 1, 3}}, {{{0, 1, 2, 2}, {0, 1, 1, 2}}, {0, 1, 1, 1}}}},
      {CALL("pixel_shuffle", pixel_shuffle(in[0], 2)), numbers(AT(in[0]({at[0] * 4 + at[1] % 2 * 2 + at[2] % 2, at[1] / 2, at[2] / 2}))), same, {kAny},
       {{{{8, 1, 2}}, {2, 2, 4}}, {{{0, 1, 2}}, {0, 2, 4}}}},
      {CALL("pixel_unshuffle", pixel_unshuffle(in[0], 2)), numbers(AT(in[0]({at[0] / 4, at[1] * 2 + at[0] / 2 % 2, at[2] * 2 + at[0] % 2}))), same, {kAny},
       {{{{2, 2, 4}}, {8, 1, 2}}, {{{0, 2, 4}}, {0, 1, 2}}}},
      {CALL("pad", pad(in[0], {2, 1}, "circular")), numbers(AT(in[0]({at[0], (at[1] + 1) % 3}))), same, {kAny}, padded_lines},
      {CALL("reflection_pad1d", reflection_pad1d(in[0], {2, 1})), numbers(AT(in[0]({at[0], reflected(at[1] - 2, 3)}))), same, {kAny}, padded_lines},
      {CALL("replication_pad1d", replication_pad1d(in[0], {2, 1})), numbers(AT(in[0]({at[0], clamped(at[1] - 2, 3)}))), same, {kAny}, padded_lines},
      {CALL("reflection_pad2d", reflection_pad2d(in[0], {2, 1, -1, 1})), numbers(AT(in[0]({at[0], reflected(at[1] + 1, 3), reflected(at[2] - 2, 3)}))), same, {kAny}, padded_images},
      {CALL("replication_pad2d", replication_pad2d(in[0], {2, 1, -1, 1})), numbers(AT(in[0]({at[0], clamped(at[1] + 1, 3), clamped(at[2] - 2, 3)}))), same, {kAny}, padded_images},

      {CALL("group_norm", group_norm(in[0], 2, in[1], in[2], 0.5)), reals(AT(slow_group_norm(in, at, in[0].sizes[1] / 2))), no_integers, {kAny, kAny, kAny}, channels, 1},
      {CALL("instance_norm", instance_norm(in[0], in[1], in[2], {}, {}, true, 0.1, 0.5)), reals(AT(slow_group_norm(in, at, 1))), no_integers, {kAny, kAny, kAny}, {channels[0], channels[1]}, 1},
      {CALL("rms_norm", rms_norm(in[0], in[0].size(-1), in[1], 0.5)), reals(OF_ROW(in[0](at) * in[1](at) / std::sqrt(row_product(row, row) / count(row) + 0.5))), no_integers,
       {kAny, kAny}, {{{{2, 3}, {3}}, {2, 3}}, {{{2, 0}, {0}}, {2, 0}}, {{{13, 37}, {37}}, {13, 37}}}, 1},
      {CALL("prelu", prelu(in[0], in[1])), reals(AT(in[0](at) * (in[0](at) > 0 ? 1 : in[1]({at.empty() ? 0 : at[1]})))), no_integers, {kAny, kAny},
       {{{{2, 3, 2}, {3}}, {2, 3, 2}}, {{{}, {1}}, {}}, {{{0, 2}, {}}, {0, 2}}}},
      {CALL("glu", glu(in[0])), reals(OF_ROW(row[at[1]] / (1 + std::exp(-row[at[1] + 2])))), to_floating, {kAny}, {{{{2, 4}}, {2, 2}}, {{{2, 0}}, {2, 0}}}},
      {CALL("attention__grouped", scaled_dot_product_attention(in[0], in[1], in[2], {}, 0, false, 1, true)), reals(slow_grouped_attention), no_integers,
       {kAny, kSmall, kAny}, {{{{4, 2, 2}, {2, 3, 2}, {2, 3, 1}}, {4, 2, 1}}}},
      {CALL("cosine_similarity", cosine_similarity(in[0], in[1], -1)), reals(OF_ROW(slow_cosine(row, in[1].values))), no_integers, {kAny, kAny},
       {{{{2, 3}, {3}}, {2}}, {{{2, 0}, {0}}, {2}}}},
      {CALL("cdist", cdist(in[0], in[1])), reals(AT(slow_distance(in, at, 2))), no_integers, {kAny, kAny}, pairs_of_rows},
      {CALL("cdist__cubic", cdist(in[0], in[1], 3)), reals(AT(slow_distance(in, at, 3))), no_integers, {kAny, kAny}, pairs_of_rows},
      {CALL("cdist__product", cdist(in[0], in[1], 2, 1)), reals(AT(slow_distance(in, at, 2))), no_integers, {kAny, kAny}, pairs_of_rows},

      {CALL("unflatten", unflatten(in[0], 0, {-1, 2})), numbers(AT(in[0]({at[0] * 2 + at[1], at[2]}))), same, {kAny}, {{{{6, 2}}, {3, 2, 2}}, {{{4, 0}}, {2, 2, 0}}}},
      {CALL("movedim", movedim(in[0], 0, -1)), numbers(AT(in[0]({at[2], at[0], at[1]}))), same, {kAny}, {{{{2, 3, 4}}, {3, 4, 2}}, {{{0, 1, 2}}, {1, 2, 0}}}},
      {CALL("meshgrid", meshgrid({in[0], flip(in[0], 0)}, "xy")[0]), numbers(AT(in[0]({at[1]}))), same, {kAny}, {{{{3}}, {3, 3}}, {{{0}}, {0, 0}}}},
      {CALL("unfold", unfold(in[0], 0, 3, 2)), numbers(AT(in[0]({at[0] * 2 + at[2], at[1]}))), same, {kAny}, {{{{6, 2}}, {2, 2, 3}}, {{{4, 2}}, {1, 2, 3}}, {{{5, 0}}, {2, 0, 3}}}},
      {CALL("roll", roll(in[0], -4, 1)), numbers(AT(in[0]({at[0], (at[1] + 1) % 3}))), same, {kAny}, {{{{2, 3}}, {2, 3}}, {{{2, 0}}, {2, 0}}}},
      {CALL("repeat_interleave", repeat_interleave(in[0], 2, 0)), numbers(AT(in[0]({at[0] / 2, at[1]}))), same, {kAny}, {{{{2, 3}}, {4, 3}}, {{{0, 3}}, {0, 3}}}},
      {CALL("diff", diff(in[0])), numbers(OF_ROW(row[at[1] + 1] - row[at[1]])), same, {kAny}, {{{{2, 4}}, {2, 3}}, {{{2, 1}}, {2, 0}}}},
      {CALL("logcumsumexp", logcumsumexp(in[0], -1)), reals(OF_ROW(log_total_exp(so_far(row, at)))), to_floating, {kAny}, scanned},
      {CALL("cummax", std::get<0>(cummax(in[0], -1))), reals(OF_ROW(std::ranges::max(so_far(row, at)))), same, {kApart}, scanned},
      {CALL("running_leader", call_registered("running_leader", in, detail::Leading{{std::max<int64_t>(in[0].dim() - 1, 0)}, true})),
       reals(OF_ROW(last_greatest(so_far(row, at)))), to_int64, {kApart}, scanned},
      {CALL("cummin", std::get<0>(cummin(in[0], -1))), reals(OF_ROW(std::ranges::min(so_far(row, at)))), same, {kApart}, scanned},
      {CALL("quantile", quantile(in[0], 0.3, -1)), reals(OF_ROW(slow_quantile(row))), no_integers, {kAny}, {{{{2, 5}}, {2}}, {{{0, 3}}, {0}}}},
      {CALL("searchsorted", searchsorted(std::get<0>(sort(in[0])), in[1])), reals(OF_ROW(std::ranges::count_if(row, [&](double x) { return x < in[1](at); }))), to_int64,
       {kAny, kAny}, {{{{2, 5}, {2, 3}}, {2, 3}}, {{{0}, {2}}, {2}}, {{{37}, {}}, {}}}},
      {CALL("cov", cov(in[0])), reals(slow_covariance), to_floating, {kAny}, {{{{2, 5}}, {2, 2}}, {{{0, 3}}, {0, 0}}}},
      {CALL("kron", kron(in[0], in[1])), numbers(AT(in[0]({at[0], at[1] / 3}) * in[1]({at[1] % 3}))), same, {kAny, kAny}, {{{{2, 2}, {3}}, {2, 6}}, {{{0, 1}, {3}}, {0, 3}}}},
      {CALL("linalg_cross", linalg_cross(in[0], in[1])),
       numbers(OF_ROW(row[(at[1] + 1) % 3] * in[1]({at[0], (at[1] + 2) % 3}) - row[(at[1] + 2) % 3] * in[1]({at[0], (at[1] + 1) % 3}))), no_bool, {kAny, kAny},
       {{{{2, 3}, {1, 3}}, {2, 3}}, {{{0, 3}, {0, 3}}, {0, 3}}}},
      {CALL("matrix_exp", matrix_exp(in[0])), reals(slow_matrix_exp), no_integers, {kAny}, {{{{2, 2, 2}}, {2, 2, 2}}, {{{2, 0, 0}}, {2, 0, 0}}}},
  };
  // clang-format on
}

}  // namespace spool::test
