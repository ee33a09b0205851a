// Whatever it is given, a public function gives a result that can be used, or throws a spool::Error.
#include "ops/op_table.h"

namespace spool::test {
namespace {

/// Any other exception, or a crash, fails the test.
bool is_accepted(const std::function<Tensor()>& call) {
  Tensor result;
  try {
    result = call();
  } catch (const Error& error) {
    EXPECT_NE(std::string_view(error.what()).find(": "), std::string_view::npos) << error.what();
    return false;
  }
  if (result.numel() > 1 << 20) return true;  // a view may be far too large to read
  EXPECT_EQ(values_of(result).size(), result.numel() * (result.is_complex() ? 2 : 1));
  if (result.requires_grad()) result.backward(ones_like(result));
  return true;
}

Tensor tracked(const Tensor& x) { return is_integral(x.dtype()) ? x : leaf(x); }

TEST_P(OpTable, SurvivesMisuse) {
  for_each_case(kFloat32, [&](const Tensors& inputs, const Case& shapes) {
    if (&shapes != op().cases.data()) return;
    const int before = registered_calls;
    is_accepted([&] { return op().call(inputs); });
    const bool is_public = registered_calls == before;
    for (size_t k = 0; k < inputs.size(); ++k) {
      const auto accepts = [&](const Tensor& wrong) {
        SCOPED_TRACE(concat("input ", k, " is ", wrong.defined() ? concat(wrong.dtype(), wrong.sizes()) : "undefined"));
        Tensors changed = inputs;
        changed[k] = wrong;
        return is_accepted([&] {
          return op().call(transformed(changed, [](const Tensor& x) { return x.defined() ? tracked(x) : x; }));
        });
      };
      EXPECT_FALSE(accepts(Tensor()) && k < op().required_inputs);
      if (!is_public) continue;
      const Tensor& x = inputs[k];
      for (const Dtype dtype : detail::kDtypes) accepts(x.to(dtype));
      for (const Sizes& sizes : {Sizes{}, {0}, {7}, {5, 7}, {0, 0}, {1, 1, 1}, Sizes(kMaxRank, 1)})
        accepts(ones(sizes, x.options()));
      for (int64_t axis = 0; axis < x.dim(); ++axis) {
        for (const Tensor& other :
             {cat({x, x}, axis), narrow(x, axis, 0, 0), narrow(x, axis, 0, 1), select(x, axis, 0)})
          accepts(other);
      }
      for (const double value : {kNan, kInf, 0.0}) accepts(x.is_floating_point() ? full_like(x, value) : x);
      if (x.dtype() != kInt64) continue;
      for (const int64_t index : {int64_t{1000}, int64_t{-1000}, INT64_MAX, INT64_MIN})
        EXPECT_FALSE(accepts(full_like(x, index))) << index;
    }
  });
}

// A call with integers a and b, on x of shape [2, 3, 4] and positions i of that shape.
#define WITH_INTEGERS(...)                                                                          \
  {                                                                                                 \
#__VA_ARGS__, []([[maybe_unused]] const Tensor& x, [[maybe_unused]] const Tensor& i, int64_t a, \
                     [[maybe_unused]] int64_t b) { return __VA_ARGS__; }                            \
  }

TEST(Misuse, AnyIntegerMayBeAnAxisASizeOrAnIndex) {
  using indexing::Slice;
  // clang-format off
  const std::vector<std::pair<const char*, Tensor (*)(const Tensor&, const Tensor&, int64_t, int64_t)>> calls{
      WITH_INTEGERS(split(x, a, b).at(0)), WITH_INTEGERS(split(x, {a, b}, 1).at(0)), WITH_INTEGERS(chunk(x, a, b).at(0)),
      WITH_INTEGERS(unbind(x, a).at(0)), WITH_INTEGERS(repeat(x, {a, 1, b})), WITH_INTEGERS(constant_pad_nd(x, {a, b})),
      WITH_INTEGERS(tril(x, a) + triu(x, b)), WITH_INTEGERS(diag_embed(x, a, b)), WITH_INTEGERS(diag(x[0][0], a)),
      WITH_INTEGERS(reshape(x, {a, b})), WITH_INTEGERS(view(x, {a, b, -1})), WITH_INTEGERS(flatten(x, a, b)),
      WITH_INTEGERS(squeeze(unsqueeze(x, a), b)), WITH_INTEGERS(expand(x, {a, b, 2, 3, 4})),
      WITH_INTEGERS(permute(x, {a, b, 0})), WITH_INTEGERS(transpose(x, a, b)), WITH_INTEGERS(select(x, a, b)),
      WITH_INTEGERS(slice(x, 1, a, b)), WITH_INTEGERS(slice(x, 1, a, {}, b)), WITH_INTEGERS(slice(slice(x, 0, 0, {}, a), 0, 0, {}, b)),
      WITH_INTEGERS(diagonal(slice(slice(x, 0, 0, {}, a), 1, 0, {}, b))), WITH_INTEGERS(narrow(x, 1, a, b)),
      WITH_INTEGERS(diagonal(x, a, b)), WITH_INTEGERS(diagonal_grad({a, 4}, x[0][0], b)), WITH_INTEGERS(flip(x, {a, b})),
      WITH_INTEGERS(index_select(x, a, i[0][0] + b)), WITH_INTEGERS(gather(x, a, i + b)),
      WITH_INTEGERS(scatter(x, a, i + b, x)), WITH_INTEGERS(scatter_add(x, a, i + b, x)),
      WITH_INTEGERS(index_add(x, a, i[0][0] + b, x)), WITH_INTEGERS(embedding(x[0], i + a, b)), WITH_INTEGERS(one_hot(i + a, b)),
      WITH_INTEGERS(x.index({a, Slice(b, a, b)})), WITH_INTEGERS(index_put(x, {i + a, b}, x[0][0])),
      WITH_INTEGERS(select_scatter(x, x[0], a, b)), WITH_INTEGERS(slice_scatter(x, x, 0, a, {}, b)),
      WITH_INTEGERS(cat({x, x}, a)), WITH_INTEGERS(stack({x, x}, a)), WITH_INTEGERS(std::get<0>(sort(x, a))),
      WITH_INTEGERS(std::get<0>(topk(x, a, b))), WITH_INTEGERS(std::get<0>(median(x, a))),
      WITH_INTEGERS(multinomial(x[0], a, b > 0)), WITH_INTEGERS(sum(x, {a, b})), WITH_INTEGERS(prod(x, a)),
      WITH_INTEGERS(argmax(x, a)), WITH_INTEGERS(var(x, {a, b})), WITH_INTEGERS(norm(x, a, b)), WITH_INTEGERS(cumprod(x, a)),
      WITH_INTEGERS(log_softmax(softmax(x, a), b)), WITH_INTEGERS(logsumexp(x, {a, b})), WITH_INTEGERS(layer_norm(x, {a, b})),
      WITH_INTEGERS(conv1d(x, x, {}, a, b)), WITH_INTEGERS(conv1d(x, x, {}, 1, 0, a, b)),
      WITH_INTEGERS(max_pool2d(x, a, b)), WITH_INTEGERS(max_pool2d(x, 2, 1, a, b, true)),
      WITH_INTEGERS(avg_pool2d(x, a, 1, b)), WITH_INTEGERS(avg_pool2d(x, 2, a, 0, true, true, b)),
      WITH_INTEGERS(conv_transpose1d(x[0], transpose(x, 0, 1), {}, a, b)), WITH_INTEGERS(conv_transpose1d(x[0], transpose(x, 0, 1), {}, 1, 0, a, 1, b)),
      WITH_INTEGERS(upsample_nearest2d(unsqueeze(x, 0), {a, b})), WITH_INTEGERS(upsample_bilinear2d(unsqueeze(x, 0), {a, b}, true)),
      WITH_INTEGERS(adaptive_avg_pool2d(x, {a, b})), WITH_INTEGERS(std::get<0>(adaptive_max_pool2d(x, {a, b}))),
      WITH_INTEGERS(pad(x, {a, b}, "reflect")), WITH_INTEGERS(pad(x, {a, b}, "replicate")), WITH_INTEGERS(pad(x, {a, b}, "circular")),
      WITH_INTEGERS(pixel_shuffle(pixel_unshuffle(x, a), b)), WITH_INTEGERS(group_norm(x, a)), WITH_INTEGERS(rms_norm(x, {a, b})),
      WITH_INTEGERS(unflatten(x, 2, {a, b})), WITH_INTEGERS(movedim(x, a, b)), WITH_INTEGERS(unfold(x, 2, a, b)),
      WITH_INTEGERS(roll(x, a, b)), WITH_INTEGERS(repeat_interleave(x, a, b)), WITH_INTEGERS(diff(x, a, b)),
      WITH_INTEGERS(logcumsumexp(glu(x, a), b)), WITH_INTEGERS(quantile(x, a, b)), WITH_INTEGERS(tril_indices(a, 3, b)),
      WITH_INTEGERS(triu_indices(a, b)), WITH_INTEGERS(cdist(x, x, a, b)), WITH_INTEGERS(cov(x[0], a)), WITH_INTEGERS(fmod(i + a, b)),
      WITH_INTEGERS(polygamma(a, x)), WITH_INTEGERS(mvlgamma(x, a)), WITH_INTEGERS(pow(i + a, b)),
      WITH_INTEGERS(floor_divide(i + a, b)), WITH_INTEGERS(remainder(i + a, b)), WITH_INTEGERS(clamp(i, a, b)),
      WITH_INTEGERS(nll_loss(x, i.select(1, 0), {}, a, b)), WITH_INTEGERS(zeros({a, b})), WITH_INTEGERS(eye(a, b)),
      WITH_INTEGERS(arange(a, b)), WITH_INTEGERS(arange(0, a, b)), WITH_INTEGERS(linspace(0, 1, a)),
      WITH_INTEGERS(randint(a, b, {3})), WITH_INTEGERS(randperm(a)), WITH_INTEGERS(nn::Linear(a, b)(x)),
      WITH_INTEGERS(nn::Embedding(a, b)(i)), WITH_INTEGERS(nn::Conv1d(3, a, b)(x)), WITH_INTEGERS(nn::LayerNorm(a)(x))};
  // clang-format on
  const std::vector<int64_t> integers{INT64_MIN, -INT64_MAX, -4, -1, 0, 1, 2, 5, int64_t{1} << 56, INT64_MAX};
  for (const auto& [text, call] : calls) {
    for (const int64_t a : integers) {
      for (const int64_t b : integers) {
        SCOPED_TRACE(concat(text, " with a = ", a, " and b = ", b));
        is_accepted([&, f = call] { return f(leaf(rand({2, 3, 4}) + 1), zeros({2, 3, 4}, kInt64), a, b); });
      }
    }
  }
}

TEST(Misuse, ExtremeButLegalArguments) {
  const Tensor x = leaf(reshape(arange(6.0), {2, 3}));
  EXPECT_TRUE(has_values(gradient(slice(x, 1, 1, INT64_MAX, INT64_MAX), x), {0, 1, 0, 0, 1, 0}));
  for (const int64_t offset : {INT64_MAX, INT64_MIN})
    EXPECT_TRUE(has_values(gradient(diagonal(x, offset), x), Values(6, 0)));
  const Tensor least = full({1}, INT64_MIN);
  EXPECT_EQ(floor_divide(least, -1).item<int64_t>(), INT64_MIN);
  EXPECT_EQ(remainder(least, -1).item<int64_t>(), 0);
  EXPECT_FAILS(remainder(least, 0), "remainder", "divided by 0");
}

}  // namespace
}  // namespace spool::test
