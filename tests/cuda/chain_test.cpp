// Elementwise chains, which a replay runs as kernels that NVRTC compiles.
#include "support/check.h"

namespace spool::test {
namespace {

using Function = std::function<Tensors(const Tensors&)>;
using GpuChains = GpuTest;

/// A GPU's negation makes every NaN the same one, and two in a chain cancel. So NaNs are compared only as NaNs.
Tensor with_one_nan(const Tensor& x) { return where(isnan(x), kNan, x); }

/// The replays must have the bits of a plain call, with no more kernels than this.
void expect_fused(const Function& function, const Tensors& inputs, int64_t most_kernels = 1) {
  const CapturedFunction captured = capture(function);
  const Tensors expected = function(inputs);
  for (int call = 0; call < 4; ++call) {
    const Tensors results = captured(inputs);
    for (size_t k = 0; k < expected.size(); ++k) {
      ASSERT_TRUE(has_same_bits(with_one_nan(results[k]), with_one_nan(expected[k]))) << "result " << k;
    }
  }
  EXPECT_GT(captured.statistics().replays, 0) << captured.statistics().reason;
  EXPECT_GE(captured.statistics().fused_groups, 1) << captured;
  EXPECT_LE(captured.statistics().fused_groups, most_kernels) << captured;
}

/// Of every size and sign, with the values that formulas treat apart.
Tensor awkward_values(Dtype dtype) {
  const Tensor special = vec({0.0, -0.0, 1, -1, 0.5, 2, -3, kInf, -kInf, kNan, 1e-40, 1e-310, 6e4, 3e38, 1e308}).cpu();
  const Tensor all =
      cat({special, special, special, randn({128}, kFloat64), randn({128}) * exp(randn({128}, kFloat64) * 8)}, 0);
  return index_select(all, 0, randperm(all.numel())).to(dtype).to(kCUDA);
}

TEST_F(GpuChains, EveryLinkHasTheBitsOfItsOwnKernel) {
  const std::vector<Function> groups{
      [](const Tensors& x) {
        return Tensors{x[0] + x[1], x[0] - x[1], x[0] * x[1], x[0] / x[1], -x[0], abs(x[0]), sign(x[0])};
      },
      [](const Tensors& x) {
        return Tensors{floor(x[0]),         ceil(x[0]), round(x[0]),           minimum(x[0], x[1]),
                       maximum(x[0], x[1]), relu(x[0]), lerp(x[0], x[1], x[2])};
      },
      [](const Tensors& x) {
        return Tensors{sqrt(x[0]), rsqrt(x[0]), exp(x[0]), expm1(x[0]), log(x[0]), log1p(x[0]), log2(x[0])};
      },
      [](const Tensors& x) {
        return Tensors{tanh(x[0]), sigmoid(x[0]), softplus(x[0]), atan(x[0]), sinh(x[0]), cosh(x[0]), pow(x[0], x[1])};
      },
      [](const Tensors& x) {
        return Tensors{erf(x[0]),   erfc(x[0]),        ndtr(x[0]),           gelu(x[0]),
                       logit(x[0]), xlogy(x[0], x[1]), logaddexp(x[0], x[1])};
      },
      [](const Tensors& x) {
        return Tensors{lgamma(x[0]), digamma(x[0]), silu(x[0]), hardswish(x[0]), leaky_relu(x[0])};
      },
  };
  for (const Dtype dtype : {kFloat16, kBFloat16, kFloat32, kFloat64}) {
    const Tensors inputs{awkward_values(dtype), awkward_values(dtype), awkward_values(dtype)};
    for (size_t k = 0; k < groups.size(); ++k) {
      SCOPED_TRACE(detail::concat(dtype, ", group ", k));
      // A small step joins the chain of one that it depends on.
      expect_fused([&](const Tensors& in) { return groups[k]({-in[0], in[1], in[2]}); }, inputs);
    }
  }
}

TEST_F(GpuChains, GradientsHaveTheBitsOfTheirOwnKernels) {
  const Function gradients = [](const Tensors& in) {
    const Tensor x = leaf(in[0]);
    const Tensor y = lgamma(sigmoid(softplus(gelu(tanh(relu(x) * in[1] / in[2])))));
    return autograd::grad({y}, {x}, {in[1]});
  };
  for (const Dtype dtype : {kBFloat16, kFloat32, kFloat64}) {
    SCOPED_TRACE(dtype);
    expect_fused(gradients, {awkward_values(dtype), awkward_values(dtype), awkward_values(dtype)}, 4);
  }
}

TEST_F(GpuChains, OperandsMayHaveAnyLayout) {
  const Function function = [](const Tensors& in) { return Tensors{(in[0] + in[1]) * in[2] - 0.1 * in[3]}; };
  for (const Dtype dtype : {kBFloat16, kFloat32}) {
    const auto random = [&](IntArrayRef sizes) { return randn(sizes, kCUDA).to(dtype); };
    const std::vector<Tensors> cases{
        {random({40001}), random({40001}), random({}), slice(random({40002}), 0, 1, 40002)},
        {random({3, 5, 16}), random({16}), random({5, 1}), random({3, 1, 16})},
        {random({3, 5, 7}), random({7}), random({5, 1}), scattered(random({3, 5, 7}))},
        {random({6, 8}), slice(random({6, 9}), 1, 0, 8), slice(random({6, 16}), 1, 8, 16), random({8, 6}).t()},
        {random({}), random({}), random({}), random({})},
    };
    for (size_t k = 0; k < cases.size(); ++k) {
      SCOPED_TRACE(detail::concat(dtype, ", case ", k));
      expect_fused(function, cases[k], 2);
    }
  }
}

TEST_F(GpuChains, InputsMayHaveOtherDtypes) {
  const Function function = [](const Tensors& in) {
    return Tensors{where(in[1], in[0] * in[2], in[0] + in[3]) - in[4] + in[5]};
  };
  const auto integers = [](Dtype dtype) { return randint(200, {70}, kCUDA).to(dtype); };
  expect_fused(function, {randn({70}, kCUDA), randn({70}, kCUDA) > 0, integers(kUInt8), integers(kInt32),
                          integers(kInt64) * 123456789, randn({70}, kCUDA).to(kFloat16)});
}

TEST_F(GpuChains, ANumberFromTheCpuIsReadAtEachReplay) {
  const CapturedFunction scaled = capture([](const Tensors& in) { return Tensors{in[0] * in[1] + 1}; });
  for (const double scale : {2.0, 3.0, 4.0, 5.0}) {
    EXPECT_TRUE(has_values(scaled({ones({3}, kCUDA), full({}, scale)})[0], Values(3, scale + 1)));
  }
  EXPECT_EQ(scaled.statistics().fused_groups, 1);
}

}  // namespace
}  // namespace spool::test
