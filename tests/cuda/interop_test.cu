// Spool beside a user's own calls to the CUDA runtime: their streams, their captures and their memory.
#include "support/check.h"

#include <cuda_runtime_api.h>

#include <thread>

#if __has_include(<dlpack/dlpack.h>)
#include <spool/io/dlpack.h>
#endif

namespace spool::test {
namespace {

using Gpu = GpuTest;

/// The default stream does not wait for it.
cudaStream_t new_stream() {
  cudaStream_t stream = nullptr;
  EXPECT_EQ(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), cudaSuccess);
  return stream;
}

/// Memory that the host can read, to see whether a kernel has run.
class Managed {
 public:
  Managed() {
    EXPECT_EQ(cudaMallocManaged(&data_, sizeof(float), cudaMemAttachGlobal), cudaSuccess);
    value() = 0;
  }
  ~Managed() { EXPECT_EQ(cudaFree(data_), cudaSuccess); }
  Managed(const Managed&) = delete;
  Managed& operator=(const Managed&) = delete;

  float& value() const { return *static_cast<float*>(data_); }

 private:
  void* data_ = nullptr;
};

TEST_F(Gpu, ADeleterWaitsForAUsersStream) {
  const Managed memory;
  cudaStream_t stream = new_stream();
  float at_release = 0;
  {
    const Tensor x = from_blob(
        &memory.value(), {}, [&](void*) { at_release = memory.value(); }, kCUDA);
    const cuda::StreamGuard guard({kCUDA, stream});
    x.copy_(sum(ones({1000}, kCUDA)));
  }
  EXPECT_EQ(at_release, 1000);
  cudaStreamDestroy(stream);
}

TEST_F(Gpu, AUsersStreamMayBeDestroyedBeforeItsWorkIsWaitedFor) {
  const Managed memory;
  cudaStream_t stream = new_stream();
  {
    const cuda::StreamGuard guard({kCUDA, stream});
    from_blob(&memory.value(), {}, kCUDA).copy_(sum(ones({1000}, kCUDA)));
  }
  cudaStreamDestroy(stream);
  cuda::synchronize();
  EXPECT_EQ(memory.value(), 1000);
  EXPECT_NO_THROW(cuda::empty_cache());
}

TEST_F(Gpu, SynchronizeWaitsForAUsersOwnWorkOnTheCurrentStream) {
  const Managed memory;
  memory.value() = 1;
  cudaStream_t stream = new_stream();
  {
    const cuda::StreamGuard guard({kCUDA, stream});
    cudaMemsetAsync(&memory.value(), 0, sizeof(float), stream);
    cuda::synchronize();
  }
  EXPECT_EQ(memory.value(), 0);
  cudaStreamDestroy(stream);
}

TEST_F(Gpu, WaitingDoesNotSpoilAUsersCapture) {
  const Managed memory;
  float at_release = 0;
  Tensor x = from_blob(
                 &memory.value(), {}, [&](void*) { at_release = memory.value(); }, kCUDA)
                 .fill_(2);
  cudaStream_t stream = new_stream();
  ASSERT_EQ(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal), cudaSuccess);
  std::thread([&] {
    x = Tensor();
    EXPECT_NO_THROW(cuda::synchronize());
  }).join();
  cudaGraph_t graph = nullptr;
  EXPECT_EQ(cudaStreamEndCapture(stream, &graph), cudaSuccess);
  EXPECT_EQ(at_release, 2);
  cudaGraphDestroy(graph);
  cudaStreamDestroy(stream);
}

#if __has_include(<dlpack/dlpack.h>)
TEST_F(Gpu, DlpackTakesManagedMemory) {
  const Managed memory;
  memory.value() = 3;
  DLManagedTensor managed{
      {&memory.value(), {kDLCUDAManaged, 0}, 0, {kDLFloat, 32, 1}, nullptr, nullptr, 0}, nullptr, nullptr};
  EXPECT_EQ(io::from_dlpack(&managed).mul_(2).device(), Device(kCUDA, 0));
  EXPECT_EQ(memory.value(), 6);
}
#endif

}  // namespace
}  // namespace spool::test
