// Devices, copies, streams, memory and errors.
#include <spool/backends/cuda/architectures.h>

#include "support/check.h"

#include <sstream>
#include <thread>

namespace spool::test {
namespace {

using Gpu = GpuTest;

TEST(Device, HasANameAndAnIndex) {
  EXPECT_EQ(Device("cuda:3"), Device(kCUDA, 3));
  EXPECT_EQ(Device("cpu"), Device(kCPU, 0));
  EXPECT_EQ(detail::concat(Device("cuda"), " ", Device(kCUDA, 1)), "cuda cuda:1");
  EXPECT_TRUE(Device(kCUDA, 1) == kCUDA && kCPU != Device(kCUDA, 1));
  for (const char* name : {"gpu", "cuda:", "cuda:-1", "cuda:1x", "cuda:300", ""})
    EXPECT_FAILS(Device(name), "Device", name);
  EXPECT_FAILS(Device(kCUDA, 128), "Device", "128");
}

TEST(Device, WithoutAGpuTheErrorSaysWhy) {
  if (cuda::is_available()) GTEST_SKIP() << "there is a GPU";
  EXPECT_FAILS(ones({2}).to(kCUDA), "to", " no ");
  EXPECT_FAILS(randn({2}, kCUDA), "randn", " no ");
  EXPECT_FAILS(cuda::synchronize(), "cuda", " no ");
  EXPECT_NO_THROW(cuda::empty_cache());
}

TEST(Device, RunsMachineCodeOfItsMajorVersionAndEarlierPtx) {
  const auto taken = [](const char* architectures) {
    std::vector<int> gpus{70, 75, 80, 86, 90, 100, 103, 120};
    std::erase_if(gpus, [&](int capability) { return !detail::gpu::has_code_for(architectures, capability); });
    return gpus;
  };
  EXPECT_EQ(taken("75-real,80-real,90"), (std::vector{75, 80, 86, 90, 100, 103, 120}));
  EXPECT_EQ(taken("80-real"), (std::vector{80, 86}));
  EXPECT_EQ(taken("86-real,103-virtual"), (std::vector{86, 103, 120}));
  EXPECT_EQ(taken("90a,100f"), (std::vector{90, 100, 103}));
  EXPECT_EQ(taken("100a-real"), (std::vector{100}));
  EXPECT_EQ(taken("all-major").size(), 8);
}

TEST_F(Gpu, CopiesConvertBroadcastAndFollowStrides) {
  const Tensor x = randint(-9, 9, {5, 7}, kFloat32);
  for (const Dtype from : detail::kDtypes) {
    for (const Dtype to : detail::kDtypes) {
      const Tensor expected = x.to(from).to(to);
      EXPECT_TRUE(has_same_bits(scattered(x.to(from)).to(kCUDA, to), expected));
      EXPECT_TRUE(has_same_bits(scattered(x.to(from).cuda()).to(kCPU, to), expected));
    }
  }
  const Tensor target = zeros({7, 5}, kCUDA);
  target.t().copy_(x[0]);
  EXPECT_TRUE(has_same_bits(target.t(), expand(x[0], {5, 7})));
  EXPECT_EQ(target.device(), Device(kCUDA, 0));
  EXPECT_TRUE(target.to(kCUDA).is_same(target));
  EXPECT_EQ(zeros({0, 3}).cuda().cpu().sizes(), (Shape{0, 3}));
  EXPECT_EQ(detail::concat(tensor({1, 2}, kCUDA)), "[1, 2] (int64 [2] on cuda:0)");
}

TEST_F(Gpu, TheHostMayChangeItsMemoryRightAfterAnUpload) {
  const Tensor host = zeros({700000});  // two staging buffers
  Tensors uploaded;
  for (int i = 0; i < 20; ++i) uploaded.push_back(host.fill_(i).cuda());
  for (int i = 0; i < 20; ++i) EXPECT_TRUE(equal(uploaded[i].cpu(), host.fill_(i))) << i;
}

TEST_F(Gpu, GradientsCrossDevices) {
  const Tensor x = leaf(vec({1, 2, 3}).cpu());
  const Tensor scale = leaf(tensor(2.0));  // 0-d, so it may stay on the CPU
  const Tensor y = lerp(scale, pow(x.to(kCUDA, kFloat32), scale), scale);
  EXPECT_TRUE(y.is_cuda());
  sum(y).cpu().backward();
  EXPECT_TRUE(x.grad().is_cpu() && scale.grad().is_cpu());
  EXPECT_TRUE(has_values(x.grad(), {4, 8, 12}, 1e-6));
  EXPECT_TRUE(has_values(scale.grad(), {5 + 8 * std::log(2) + 18 * std::log(3)}, 1e-6));
}

TEST_F(Gpu, TensorsOnDifferentDevicesAreAnError) {
  const Tensor here = ones({2, 2});
  const Tensor there = here.cuda();
  EXPECT_FAILS(here + there, "add", "cuda:0 and on cpu");
  EXPECT_FAILS(matmul(there, here), "matmul", "cuda:0 and on cpu");
  EXPECT_FAILS(cat({here, there}), "cat", "cuda:0 and on cpu");
  EXPECT_FAILS(index_select(there, 0, tensor({1})), "index_select", "cuda:0 and on cpu");
  EXPECT_FAILS(here.add_(sum(there)), "add_", "cuda:0 and on cpu");
  EXPECT_FAILS(sum(here).add_(sum(there)), "add_", "cpu and on cuda:0");
  EXPECT_FAILS(cumprod_grad(sum(here), sum(there), 0), "cumprod_grad", "cuda:0 and on cpu");
  EXPECT_FAILS(here.to(Device(kCUDA, 100)), "to", "there is no cuda:100");
}

TEST_F(Gpu, AnIndexOutOfRangeIsReportedAtTheNextWait) {
  const Tensor x = ones({2, 3}, kCUDA);
  EXPECT_FAILS(index_select(x, 1, tensor({0, 3}, kCUDA)).cpu(), "index_select",
               "index 3 is out of range for axis 1 of size 3");
  EXPECT_FAILS(cross_entropy_loss(x, tensor({0, -7}, kCUDA)).item(), "cross_entropy_loss", "index -7");
  const Tensor loss = cross_entropy_loss(leaf(x), tensor({0, 9}, kCUDA));
  loss.backward();
  EXPECT_FAILS(loss.item(), "cross_entropy_loss", "index 9");
  one_hot(tensor({INT64_MAX}, kCUDA), 4);
  EXPECT_FAILS(cuda::synchronize(), "one_hot", "index 9223372036854775807");
  EXPECT_TRUE(has_values(sum(x), {6}));
}

TEST_F(Gpu, SurvivesRunningOutOfMemory) {
  EXPECT_FAILS(zeros({int64_t{1} << 40}, kCUDA), "zeros", "out of memory on cuda:0");
  EXPECT_TRUE(has_values(sum(ones({5}, kCUDA)), {5}));
}

TEST_F(Gpu, FreedMemoryIsUsedAgainOnItsOwnStream) {
  const size_t before = cuda::memory_allocated();
  const void* first = empty({1000}, kCUDA).data_ptr();
  EXPECT_EQ(empty({1001}, kCUDA).data_ptr(), first);
  {
    const cuda::StreamGuard guard(cuda::stream_from_pool());
    EXPECT_NE(empty({1000}, kCUDA).data_ptr(), first);
  }
  EXPECT_EQ(cuda::memory_allocated(), before);
}

constexpr size_t kMebibyte = 1 << 20;

TEST_F(Gpu, FreedMemoryServesOtherSizesAndGoesBackWhenAskedFor) {
  cuda::empty_cache();
  const size_t before = cuda::memory_reserved();
  for (int64_t mebibytes = 1; mebibytes <= 32; ++mebibytes) empty({mebibytes << 18}, kCUDA);
  // CUDA's pool grows by 32 MiB at a time. A cache of whole blocks alone would hold over 400 MiB.
  EXPECT_LE(cuda::memory_reserved(), before + 96 * kMebibyte);
  EXPECT_GE(cuda::memory_reserved(), 32 * kMebibyte);
  cuda::empty_cache();
  EXPECT_EQ(cuda::memory_reserved(), before);
}

TEST_F(Gpu, MemoryThatAnotherStreamStillReadsIsNotOverwritten) {
  const cuda::Stream main = cuda::current_stream();
  const cuda::Stream side = cuda::stream_from_pool();
  Tensor x = full({1000}, 1.0, kCUDA);
  Tensor y;
  {
    const cuda::StreamGuard guard(side);
    side.wait(main);
    y = matmul(x, x) + 1;
  }
  x = Tensor();
  x = full({1000}, 5.0, kCUDA);
  main.synchronize();
  main.wait(side);
  EXPECT_TRUE(has_values(y, {1001}));
}

TEST_F(Gpu, EachThreadHasItsOwnStreamAndDevice) {
  const cuda::Stream main = cuda::current_stream();
  const int last = cuda::device_count() - 1;
  std::vector<std::thread> threads;
  threads.reserve(3);
  for (int t = 0; t < 3; ++t) {
    threads.emplace_back([&, t] {
      EXPECT_EQ(cuda::current_stream(), main);
      cuda::set_device(last);
      if (t > 0) cuda::set_current_stream(cuda::stream_from_pool());
      for (int i = 0; i < 10; ++i) {
        const Tensor x = leaf(full({40, 40}, t + 1.0).cuda());
        EXPECT_EQ(x.device().index(), last);
        EXPECT_TRUE(has_values(amax(gradient(matmul(x, x), x)), {80.0 * (t + 1)}));
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  EXPECT_EQ(cuda::current_stream(), main);
  EXPECT_EQ(cuda::current_device(), 0);
}

TEST_F(Gpu, AThreadMayStartWithAMatrixProduct) {
  const Tensor x = ones({8, 8}, kCUDA);
  matmul(x, x);  // leaves a block in the cache, so that the thread has no call to make before cuBLAS
  std::thread([&] { EXPECT_TRUE(has_values(matmul(x, x), Values(64, 8))); }).join();
}

TEST_F(Gpu, SeveralByIndex) {
  if (cuda::device_count() < 2) GTEST_SKIP() << "there is one GPU";
  const Tensor x = leaf(vec({1, 2, 3}).cuda());
  const Tensor doubled = x * 2;
  const Tensor moved = doubled.to(Device(kCUDA, 1));
  doubled.detach().zero_();
  cuda::synchronize(0);
  const Tensor y = matmul(moved, moved);
  EXPECT_EQ(y.device().index(), 1);
  EXPECT_TRUE(has_values(gradient(y, x), {8, 16, 24}));
  EXPECT_FAILS(x + moved, "add", "cuda:0 and on cuda:1");
  EXPECT_EQ(cuda::current_device(), 0);
}

TEST_F(Gpu, BorrowsOnlyItsOwnMemory) {
  const Tensor owner = arange(4, TensorOptions(kFloat32).device(kCUDA));
  EXPECT_TRUE(has_values(from_blob(owner.data_ptr(), {2, 2}, kCUDA).t(), {0, 2, 1, 3}));
  Tensor total = zeros({});
  const cuda::Stream side = cuda::stream_from_pool();
  const auto reuse = [&](void*) {
    const cuda::StreamGuard guard(side);
    owner.zero_();
    side.synchronize();
  };
  total += sum(from_blob(owner.data_ptr(), {4}, reuse, kCUDA));
  EXPECT_TRUE(has_values(total, {6}));
  float on_host = 0;
  EXPECT_FAILS(from_blob(&on_host, {1}, kCUDA), "from_blob", "is not to memory of cuda:0");
}

TEST_F(Gpu, OtherThreadsMayWaitAndFreeWhileOneMakesAGraph) {
  const Tensor owner = ones({4}, kCUDA);
  const Tensor count = zeros({4}, kCUDA);
  const cuda::Stream side = cuda::stream_from_pool();
  const auto reuse = [&](void*) {
    const cuda::StreamGuard guard(side);
    owner.zero_();
    side.synchronize();
  };
  cuda::synchronize();
  Tensor total;
  const auto graph = detail::backend(count.device()).make_graph(count.device(), [&] {
    count.fill_(3);
    std::thread([&] {
      total = sum(from_blob(owner.data_ptr(), {4}, reuse, kCUDA));
      EXPECT_NO_THROW(cuda::synchronize());
      empty({1 << 20}, kCUDA);
      EXPECT_NO_THROW(cuda::empty_cache());
      EXPECT_FAILS(empty({int64_t{1} << 40}, kCUDA), "empty", "out of memory");
    }).join();
  });
  EXPECT_TRUE(has_values(total, {4}));
  ASSERT_NE(graph, nullptr);
  EXPECT_TRUE(has_values(count, Values(4, 0)));
  graph->launch({});
  EXPECT_TRUE(has_values(count, Values(4, 3)));
}

TEST_F(Gpu, Tf32IsOffUntilAskedFor) {
  const Tensor x = full({256, 256}, 1 + 0x1p-14, kCUDA);
  const auto first_product = [&] { return matmul(x, eye(256, kCUDA))[0][0].item<double>(); };
  EXPECT_EQ(first_product(), 1 + 0x1p-14);
  cuda::set_allow_tf32(true);
  EXPECT_EQ(first_product(), 1);
  cuda::set_allow_tf32(false);
}

TEST_F(Gpu, ALayerTrainsAsOnTheCpuAndMayMoveMidway) {
  const auto train = [](Device device) {
    manual_seed(2);
    const nn::Linear layer(5, 3, kFloat64);
    optim::Adam adam(layer.parameters(), optim::AdamOptions(0.05).weight_decay(0.1));
    optim::SGD sgd(layer.parameters(), optim::SGDOptions(0.05).momentum(0.9).nesterov(true));
    for (int step = 0; step < 6; ++step) {
      const Device now = layer.weight.device();
      adam.zero_grad();
      cross_entropy_loss(layer(randn({9, 5}, kFloat64).to(now)), randint(3, {9}, now)).backward();
      if (step == 2) layer.to(device);
      adam.step();
      sgd.step();
    }
    EXPECT_EQ(adam.parameters()[0].device().type(), device.type());
    return layer.weight;
  };
  EXPECT_TRUE(is_near(train(kCUDA), train(kCPU), 1e-12));
}

}  // namespace
}  // namespace spool::test
