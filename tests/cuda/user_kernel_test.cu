// A user's own kernel, as the manual shows it.
#include "support/check.h"

#include <cuda_runtime.h>

namespace spool::test {
namespace {

__global__ void square_kernel(const float* x, float* y, size_t count) {
  for (size_t i = blockIdx.x * 256 + threadIdx.x; i < count; i += gridDim.x * 256) y[i] = x[i] * x[i];
}

using GpuKernels = GpuTest;

TEST_F(GpuKernels, OfAUser) {
  UserKernel kernel("my_square");
  kernel.add(kCPU, kFloat32, [](const KernelArguments& a) {
    const auto x = a.input<float>(0);
    std::transform(x.begin(), x.end(), a.output<float>(0).begin(), [](float value) { return value * value; });
  });
  kernel.add(kCUDA, kFloat32, [](const KernelArguments& a) {
    const cudaLaunchConfig_t config{dim3(4), dim3(256), 0, a.stream(), nullptr, 0};
    cudaLaunchKernelEx(&config, square_kernel, a.input<float>(0).data(), a.output<float>(0).data(),
                       a.input<float>(0).size());
  });
  const auto my_square = define_op(
      "my_square",
      [kernel](const Tensors& in) {
        Tensor y = empty_like(in[0]);
        kernel.launch({y}, in);
        return y;
      },
      [](const Tensors& in, const Tensor& /*y*/, const Tensor& g) { return Tensors{2 * in[0] * g}; });

  const cuda::StreamGuard guard(cuda::stream_from_pool());
  for (const Device device : {kCPU, kCUDA}) {
    const Tensor x = leaf(randn({50, 30}, device));
    const Tensor y = my_square({x.t()});
    EXPECT_TRUE(has_same_bits(y, square(x.t())));
    EXPECT_TRUE(has_same_bits(gradient(y, x), 2 * x));
  }
}

}  // namespace
}  // namespace spool::test
