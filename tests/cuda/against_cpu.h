// Compares a function and its gradients on a GPU with the CPU's in float64.
#pragma once

#include <spool/core/observer.h>

#include "support/check.h"

namespace spool::test {

using TensorFunction = std::function<Tensor(const Tensors&)>;

inline constexpr std::array kFloats{kFloat16, kBFloat16, kFloat32, kFloat64};

inline Tensors on_gpu(Tensors tensors) {
  for (Tensor& each : tensors) each = each.cuda();
  return tensors;
}

/// The same values, dense, and one element past an aligned address.
inline Tensor misaligned(const Tensor& x) {
  return view(narrow(cat({zeros({1}, x.options()), flatten(x)}), 0, 1, x.numel()), x.sizes());
}

/// The result, the gradient of each floating input, and with `order` 2 that of the first gradient's sum of squares.
inline Tensors value_and_gradients(const TensorFunction& function, Tensors inputs, const Tensor& seed, int order = 1) {
  Tensors leaves;
  for (Tensor& input : inputs) {
    if (input.is_floating_point()) leaves.push_back(input = input.detach().requires_grad_());
  }
  const Tensor result = function(inputs);
  Tensors all = autograd::grad({result}, leaves, {seed}, order > 1, order > 1);
  if (order > 1) all.push_back(autograd::grad({sum(square(all[0]))}, {leaves[0]})[0]);
  all.insert(all.begin(), result.detach());
  return all;
}

/// Two roundings of the greatest element in 16 bits, and a few more in the dtypes that sums are taken in.
inline double tolerance_of(Dtype dtype) {
  if (detail::is_half(dtype)) return dtype == kFloat16 ? 0x1p-10 : 0x1p-7;
  return dtype == kFloat32 ? 0x1p-19 : 0x1p-47;
}

inline void expect_as_on_cpu(const TensorFunction& function, const Tensors& inputs, int order = 1) {
  const Dtype dtype = inputs[0].dtype();
  SCOPED_TRACE(detail::concat(dtype, " ", inputs[0].sizes()));
  Tensors doubles;
  for (const Tensor& each : inputs) doubles.push_back(each.is_floating_point() ? each.to(kFloat64) : each);
  const Tensor seed = (randn(function(doubles).sizes()) + 0.25).to(dtype);  // so that long sums of it do not cancel
  const Tensors expected = value_and_gradients(function, doubles, seed.to(kFloat64), order);
  const Tensors found = value_and_gradients(function, on_gpu(inputs), seed.cuda(), order);
  EXPECT_EQ(found[0].dtype(), dtype);
  for (size_t k = 0; k < found.size(); ++k)
    EXPECT_TRUE(is_near(found[k].to(kFloat64), expected[k], order * order * tolerance_of(dtype))) << "result " << k;
}

/// The most bytes that tensors hold on the GPU at any kernel of `work`, beyond what they held before.
inline int64_t peak_memory(const std::function<void()>& work) {
  struct Watch : detail::Observer {
    size_t before = cuda::memory_allocated();
    size_t most = before;

    void on_kernel(const detail::KernelCall& /*call*/, const Proceed& proceed) override {
      most = std::max(most, cuda::memory_allocated());
      proceed();
    }
  } watch;
  work();
  return static_cast<int64_t>(watch.most - watch.before);
}

/// Often enough for the step to become a CUDA graph.
inline void expect_replays(const std::function<Tensors(const Tensors&)>& step, const std::function<Tensors()>& inputs) {
  const CapturedFunction captured = capture(step);
  for (int round = 0; round < 5; ++round) {
    const Tensors in = inputs();
    const Tensors found = captured(in);
    const Tensors expected = step(in);
    for (size_t k = 0; k < found.size(); ++k) EXPECT_TRUE(has_same_bits(found[k], expected[k])) << round << " " << k;
  }
  EXPECT_GT(captured.statistics().replays, 0) << captured.statistics().reason;
}

}  // namespace spool::test
