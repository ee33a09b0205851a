// For the tests that have kernels of their own. It leaves Spool's headers out, as nvcc is slow over them.
#pragma once

#include <cuda_runtime.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <vector>

namespace spool::test {

/// A fixture that skips its tests where there is no GPU.
struct KernelTest : ::testing::Test {
  void SetUp() override {
    int count = 0;
    if (cudaGetDeviceCount(&count) != cudaSuccess || count == 0) GTEST_SKIP() << "there is no GPU";
  }
};

/// What a kernel leaves in a buffer that starts with `values`.
template <class T>
std::vector<T> run_kernel(void (*kernel)(T*), dim3 grid, dim3 block, std::vector<T> values, size_t shared_bytes = 0) {
  void* memory = nullptr;
  EXPECT_EQ(cudaMallocManaged(&memory, sizeof(T) * values.size()), cudaSuccess);
  T* const data = static_cast<T*>(memory);
  std::copy(values.begin(), values.end(), data);
  const cudaLaunchConfig_t config{grid, block, shared_bytes, nullptr, nullptr, 0};
  EXPECT_EQ(cudaLaunchKernelEx(&config, kernel, data), cudaSuccess);
  EXPECT_EQ(cudaStreamSynchronize(nullptr), cudaSuccess);
  std::copy_n(data, values.size(), values.begin());
  cudaFree(memory);
  return values;
}

}  // namespace spool::test
