// Rows that are so long and few that each is cut into segments, in every dtype, against the CPU.
#include "cuda/against_cpu.h"

namespace spool::test {
namespace {

using GpuKernels = GpuTest;

/// Near 1, so that products stay in range. Integers are 1 or -1.
Tensor long_rows(IntArrayRef sizes, Dtype dtype) {
  if (dtype == kInt64) return 2 * randint(2, sizes) - 1;
  return (1 + randn(sizes, promote_types(dtype, kFloat64)) / 512).to(dtype);
}

void expect_values_of_the_cpu(const TensorFunction& function, const Tensors& inputs, double tolerance) {
  SCOPED_TRACE(detail::concat(inputs[0].dtype(), " ", inputs[0].sizes()));
  EXPECT_TRUE(is_near(function(on_gpu(inputs)), function(inputs), tolerance));
}

/// The CPU multiplies so many factors in another order.
double tolerance_of_long_rows(Dtype dtype) {
  return detail::compute_dtype(dtype) == kFloat32 ? tolerance_of(dtype) : (dtype == kInt64 ? 0 : 1e-13);
}

TEST_F(GpuKernels, LongRowsAreReduced) {
  using Reducer = Tensor (*)(const Tensors&);
  const std::vector<Reducer> for_all{[](const Tensors& in) { return sum(in[0], 0); },
                                     [](const Tensors& in) { return prod(in[0], 0); }};
  const std::vector<Reducer> for_reals{
      [](const Tensors& in) { return amax(in[0], 0); }, [](const Tensors& in) { return amin(in[0], 0); },
      [](const Tensors& in) { return argmax(in[0], 0); }, [](const Tensors& in) { return argmin(in[0], 0); }};
  for (const Dtype dtype : {kInt64, kBFloat16, kFloat32, kFloat64, kComplex128}) {
    for (const Sizes& sizes :
         {Sizes{dtype == kBFloat16 ? 66000 : (dtype == kFloat32 ? 33000 : 9000)}, Sizes{9000, 2}}) {
      const Tensor x = long_rows(sizes, dtype);
      for (const Reducer each : for_all) expect_values_of_the_cpu(each, {x}, tolerance_of_long_rows(dtype));
      if (dtype == kComplex128 || dtype == kBFloat16) continue;
      for (const Reducer each : for_reals) expect_values_of_the_cpu(each, {x}, 0);
    }
  }
}

TEST_F(GpuKernels, ScansOfLongRows) {
  for (const Dtype dtype : {kInt64, kFloat32, kFloat64, kComplex128}) {
    const Tensors inputs{long_rows({17000}, dtype), long_rows({17000}, dtype)};
    const double tolerance = tolerance_of_long_rows(dtype);
    expect_values_of_the_cpu([](const Tensors& in) { return cumsum(in[0], 0); }, inputs, tolerance);
    expect_values_of_the_cpu([](const Tensors& in) { return cumprod(in[0], 0); }, inputs, tolerance);
    expect_values_of_the_cpu([](const Tensors& in) { return cumprod_grad(in[0], in[1], 0); }, inputs, tolerance);
    if (dtype == kInt64) continue;
    const auto second = [](const Tensors& in) {
      const Tensor x = leaf(in[0]);
      return autograd::grad({cumprod_grad(x, in[1], 0)}, {x}, {in[1]})[0];
    };
    expect_values_of_the_cpu(second, inputs, tolerance);
  }
}

/// A softmax over several axes is composed of reductions. Only the gradient of logsumexp makes one.
TEST_F(GpuKernels, LogsumexpOfLongRowsToSecondOrder) {
  for (const Dtype dtype : {kFloat32, kFloat64}) {
    for (const Sizes& sizes : {Sizes{3, dtype == kFloat32 ? 11000 : 3000, 1}, Sizes{3, 3000, 2}})
      expect_as_on_cpu([](const Tensors& in) { return logsumexp(in[0], {0, 1}); }, {randn(sizes, dtype)}, 2);
  }
}

TEST_F(GpuKernels, IntegersHaveLongProductsAndRemainders) {
  const Tensors inputs{randint(-9, 9, {9000}), randint(1, 9, {9000})};
  expect_values_of_the_cpu([](const Tensors& in) { return dot(in[0], in[1]); }, inputs, 0);
  expect_values_of_the_cpu([](const Tensors& in) { return remainder(in[0], in[1]) + isfinite(in[0]); }, inputs, 0);
  expect_values_of_the_cpu([](const Tensors& in) { return fmod(in[0], in[1]); }, inputs, 0);
  EXPECT_TRUE(has_values(arange(0.5, 2, 0.5, kCUDA), {0.5, 1, 1.5}));
}

}  // namespace
}  // namespace spool::test
