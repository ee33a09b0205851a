// What only the emulator can show: that it notices mistakes, and how the backend treats the host and the driver.
#include "emulator/emulator.h"

#include "support/check.h"

#include <cstdlib>
#include <thread>

namespace spool::test {
namespace {

TEST(Emulator, ShowsAMissingWait) {
  const cuda::Stream side = cuda::stream_from_pool();
  const Tensor x = full({4}, 7.0, kCUDA);
  const cuda::StreamGuard guard(side);
  EXPECT_FALSE(has_values(x, Values(4, 7)));
}

TEST(EmulatorDeathTest, NoDriverAndNoGpuAreClearErrors) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");  // a new process, which has not looked for GPUs yet
  const auto without = [](const char* what, const char* message) {
    setenv("SPOOL_EMULATE", what, 1);
    const bool is_clear = !cuda::is_available() && fails([] { ones({2}).to(kCUDA); }, "to", message) &&
                          fails([] { zeros({2}, kCUDA); }, "zeros", message) && has_values(sum(ones({2})), {2});
    std::exit(is_clear ? 0 : 1);
  };
  EXPECT_EXIT(without("no-driver", "there is no NVIDIA driver"), ::testing::ExitedWithCode(0), "");
  EXPECT_EXIT(without("no-gpu", "there is no GPU"), ::testing::ExitedWithCode(0), "");
}

TEST(EmulatorDeathTest, AGpuThatTheBuildHasNoCodeForIsAClearError) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto with = [](const char* what, int count, Device old) {
    setenv("SPOOL_EMULATE", what, 1);
    const bool is_clear = cuda::device_count() == count && cuda::is_available() == (count > 0) &&
                          fails([&] { zeros({2}, old); }, "zeros", "has compute capability 3.0") &&
                          fails([&] { ones({2}).to(old); }, "to", "-DCMAKE_CUDA_ARCHITECTURES=30") &&
                          (count == 0 || has_values(sum(ones({2}, kCUDA)), {2}));
    std::exit(is_clear ? 0 : 1);
  };
  EXPECT_EXIT(with("old-gpus", 0, kCUDA), ::testing::ExitedWithCode(0), "cuda:0 has compute capability 3.0");
  EXPECT_EXIT(with("old-second-gpu", 2, Device(kCUDA, 1)), ::testing::ExitedWithCode(0), "cuda:1 has compute");
}

TEST(EmulatorDeathTest, AGpuWithNoMemoryPoolsWorks) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto run = [] {
    setenv("SPOOL_EMULATE", "no-pools", 1);
    const bool adds = has_values(sum(ones({1000}, kCUDA)), {1000});
    const bool caches = cuda::memory_allocated() == 0 && cuda::memory_reserved() >= 4000;
    cuda::empty_cache();
    std::exit(adds && caches && cuda::memory_reserved() == 0 ? 0 : 1);
  };
  EXPECT_EXIT(run(), ::testing::ExitedWithCode(0), "");
}

TEST(Emulator, ADeviceWideWaitSpoilsACapture) {
  cudaStream_t stream = nullptr;
  cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
  cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed);
  std::thread([] { EXPECT_EQ(cudaDeviceSynchronize(), cudaErrorStreamCaptureUnsupported); }).join();
  cudaGraph_t graph = nullptr;
  EXPECT_EQ(cudaStreamEndCapture(stream, &graph), cudaErrorStreamCaptureInvalidated);
}

TEST(Emulator, TheCacheIsEmptiedBeforeMemoryRunsOut) {
  cuda::empty_cache();
  emulator::set_free_memory(size_t{10} << 20);
  for (const int64_t megabytes : {8, 7, 6, 9}) EXPECT_NO_THROW(empty({megabytes << 18}, kCUDA));
  EXPECT_FAILS(empty({11 << 18}, kCUDA), "empty", "out of memory on cuda:0");
  emulator::set_free_memory(size_t{2} << 30);
}

TEST(Emulator, AReplayIsAGraphOfFusedKernels) {
  const nn::Linear layer(6, 3, kCUDA);
  optim::Adam adam(layer.parameters());
  const CapturedFunction step = capture([&](const Tensors& in) {
    const Tensor loss = mean(log1p(exp(-tanh(layer(in[0])) * 2 + 1)));
    adam.zero_grad();
    loss.backward();
    adam.step();
    return Tensors{loss};
  });
  const Tensors batches = randn({16, 8, 6}, kCUDA).unbind();
  Tensors losses;
  for (int k = 0; k < 12; ++k) losses.push_back(step({batches[k]})[0]);
  cuda::synchronize();
  const int64_t before = emulator::launches();
  losses.push_back(step({batches[12]})[0]);
  // Of 20 kernels. Those that touch the batch, the loss or Adam's rates stay out of graphs, as those keep changing.
  EXPECT_EQ(emulator::launches() - before, 7) << step;
  EXPECT_PRED_FORMAT2(::testing::IsSubstring, "fused into one kernel", detail::concat(step));
}

TEST(Emulator, ATrainingStepNeverWaitsForTheGpu) {
  const nn::Linear layer(6, 3, kCUDA);
  optim::Adam adam(layer.parameters());
  optim::SGD sgd(layer.parameters(), optim::SGDOptions(0.1).momentum(0.9));
  const Tensor images = randn({20, 6});
  const Tensor labels = randint(3, {20}, kCUDA);
  const auto step = [&] {
    const Tensor batch = slice(randperm(20, kCUDA), 0, 0, 8);
    const Tensor y = index_select(labels, 0, batch);
    const Tensor logits = layer(index_select(images.to(kCUDA), 0, batch));
    const Tensor alpha = pow(softplus(logits), 1.5) + 1;
    const Tensor loss = cross_entropy_loss(logits, y) + mean(digamma(alpha) * one_hot(y, 3)) +
                        mean(lerp(cumprod(alpha, 1), diagonal(alpha), 0.3));
    adam.zero_grad();
    loss.backward();
    adam.step();
    sgd.step();
  };
  for (int warm_up = 0; warm_up < 3; ++warm_up) step();
  cuda::synchronize();
  const int64_t before = emulator::host_waits();
  for (int i = 0; i < 3; ++i) step();
  EXPECT_EQ(emulator::host_waits(), before);
}

}  // namespace
}  // namespace spool::test
