// The GPU's kernels against the CPU's, at the sizes where they cut their work in another way.
#include "ops/op_record.h"
#include "support/check.h"

namespace spool::test {
namespace {

using GpuKernels = GpuTest;
using detail::concat;

/// Rows and steps: either side of a run, a warp, a tile and a block, then enough for tiles and segments.
const std::vector<Sizes> kShapes{{1, 1},    {3, 7},    {3, 8},    {31, 9},   {32, 31},   {33, 32},
                                 {255, 33}, {257, 4},  {2, 255},  {2, 256},  {3, 257},   {2, 1025},
                                 {1, 2047}, {2, 2048}, {1, 2049}, {33, 700}, {1, 70000}, {3, 20001}};

/// Calls `check(x, axis)` with the steps dense, and then with the rows dense.
void for_each_shape(const std::function<Tensor(const Sizes&)>& make,
                    const std::function<void(const Tensor&, int64_t)>& check) {
  for (const Sizes& sizes : kShapes) {
    SCOPED_TRACE(concat(IntArrayRef(sizes)));
    const Tensor x = make(sizes);
    check(x, 1);
    check(contiguous(x.t()), 0);
  }
}

TEST_F(GpuKernels, Reductions) {
  for_each_shape([](const Sizes& sizes) { return randint(-500, 500, sizes, kFloat32); },
                 [](const Tensor& x, int64_t axis) {
                   EXPECT_TRUE(has_same_bits(sum(x.cuda(), axis), sum(x, axis)));
                   EXPECT_TRUE(has_same_bits(argmax(x.cuda(), axis), argmax(x, axis)));
                   EXPECT_TRUE(is_near(prod(1 + x.cuda() / 1e5, axis), prod(1 + x / 1e5, axis), 1e-6));
                   EXPECT_TRUE(is_near(softmax(x.cuda() / 99, axis), softmax(x / 99, axis), 1e-6));
                 });
}

TEST_F(GpuKernels, ScansWithZerosInEveryDirection) {
  const auto factors = [](const Sizes& sizes) { return (1 + randn(sizes) / 300) * (rand(sizes) * sizes[1] > 0.7); };
  for_each_shape(factors, [](const Tensor& x, int64_t axis) {
    const Tensor g = randn_like(x);
    for (const ScanOptions options : {ScanOptions{}, {.exclusive = true}, {.reverse = true}, {true, true}}) {
      EXPECT_TRUE(is_near(cumsum(g.cuda(), axis, options), cumsum(g, axis, options), 2e-7));
      EXPECT_TRUE(is_near(cumprod(x.cuda(), axis, options), cumprod(x, axis, options), 2e-7));
      EXPECT_TRUE(is_near(cumprod_grad(x.cuda(), g.cuda(), axis, options), cumprod_grad(x, g, axis, options), 2e-7));
    }
    const auto linear = [&](const Tensors& in) {
      return call_registered("linear_scan", in, detail::Scanning{{axis}, true, false});
    };
    EXPECT_TRUE(is_near(linear({x.cuda(), g.cuda()}), linear({x, g}), 2e-7));
    const auto second = [&](const Tensor& input) {
      return gradient(square(gradient(cumprod(input, axis), input)), input);
    };
    EXPECT_TRUE(is_near(second(leaf(x.to(kCUDA, kFloat64))), second(leaf(x.to(kFloat64))), 1e-11));
  });
}

TEST_F(GpuKernels, ScansThatLeaveTheRangeAndComeBack) {
  for (const int64_t half : {3, 700, 20000}) {
    for (const double factor : {0x1p-100, 0x1p100, 0.5}) {
      const Tensor x = cat({full({2, half}, factor), full({2, half}, 1 / factor)}, 1);
      const Tensor g = zeros_like(x);
      g.t()[-1] = 1;
      x[1][half] = 0;
      EXPECT_TRUE(has_same_bits(cumprod(x.cuda(), 1), cumprod(x, 1)));
      EXPECT_TRUE(has_same_bits(cumprod_grad(x.cuda(), g.cuda(), 1), cumprod_grad(x, g, 1)));
    }
  }
}

TEST_F(GpuKernels, LerpGradSumsOverAnyAxes) {
  for (const Sizes& whole : {Sizes{3, 5, 33}, Sizes{70, 2, 257}, Sizes{1, 9000, 3}}) {
    const auto input = [&] {
      Sizes sizes = whole;
      for (int64_t& size : sizes) size = rand({}).item<double>() < 0.4 ? 1 : size;
      return randint(-4, 5, sizes, kFloat32);
    };
    for (int trial = 0; trial < 12; ++trial) {
      const Tensors in{input(), input(), input()};
      const Tensor g = randint(-4, 5, lerp(in[0], in[1], in[2]).sizes(), kFloat32);
      const LerpNeeds needs{.start = trial % 3 != 0};
      const LerpGradients expected = lerp_grad(in[0], in[1], in[2], g, needs);
      const LerpGradients found = lerp_grad(in[0].cuda(), in[1].cuda(), in[2].cuda(), g.cuda(), needs);
      EXPECT_TRUE(needs.start ? is_near(found.start, expected.start, 0)
                              : ::testing::AssertionResult(!found.start.defined()));
      EXPECT_TRUE(is_near(found.end, expected.end, 0));
      EXPECT_TRUE(is_near(found.weight, expected.weight, 0));
    }
  }
}

TEST_F(GpuKernels, OperandsThatAreNotAligned) {
  for (const Dtype dtype : {kFloat16, kFloat32, kFloat64, kInt64, kComplex64}) {
    const Tensor x = randint(1, 3, {300}, dtype);
    for (int64_t start = 0; start < 9; ++start) {
      const auto f = [&](const Tensor& whole) {
        return cumprod(narrow(whole, 0, start, 9), 0, {.reverse = true}) * narrow(whole, 0, start, 9);
      };
      EXPECT_TRUE(has_same_bits(f(x.cuda()), f(x)));
    }
  }
  const Tensor reals = randn({9}, kFloat64);
  const auto pairs = [](const Tensor& x) { return -view_as_complex(reshape(slice(x, 0, 1), {4, 2})); };
  EXPECT_TRUE(has_same_bits(pairs(reals.cuda()), pairs(reals)));
}

TEST_F(GpuKernels, ScatterAddsInOneOrderOnEveryRun) {
  for (const Sizes& sizes : {Sizes{1, 600}, Sizes{33, 70}, Sizes{300, 1}}) {
    for (const int64_t targets : {1, 5, 64}) {
      const Tensor table = randn({sizes[0], targets});
      const Tensor index = randint(targets, sizes);
      const Tensor source = randn(sizes) + 1;
      const auto on_gpu = [&] { return scatter_add(table.cuda(), 1, index.cuda(), source.cuda()); };
      EXPECT_TRUE(is_near(on_gpu(), scatter_add(table.to(kFloat64), 1, index, source.to(kFloat64)), 0x1p-21));
      EXPECT_TRUE(has_same_bits(on_gpu(), on_gpu()));
    }
  }
}

TEST_F(GpuKernels, BatchedProductsInAnyLayout) {
  const Tensor a = randint(-4, 5, {2, 3, 6, 5}, kFloat32);
  const Tensor b = randint(-4, 5, {2, 3, 5, 5}, kFloat32);
  const std::vector<Tensor (*)(const Tensor&)> layouts{
      [](const Tensor& x) { return x; },
      [](const Tensor& x) { return contiguous(x.transpose(2, 3)).transpose(2, 3); },
      [](const Tensor& x) { return contiguous(x.transpose(0, 1)).transpose(0, 1); },
      [](const Tensor& x) { return contiguous(x.transpose(1, 2)).transpose(1, 2); },
      [](const Tensor& x) { return narrow(x[0], 0, 1, 1); },
      [](const Tensor& x) { return expand(narrow(x, 2, 0, 1), x.sizes()); }};
  for (const auto left : layouts) {
    for (const auto right : layouts) {
      EXPECT_TRUE(is_near(matmul(left(a.cuda()), right(b.cuda())), matmul(left(a), right(b)), 0));
    }
  }
}

TEST_F(GpuKernels, RandomNumbersAreThoseOfTheCpu) {
  const auto draw = [](Device device, int64_t count) {
    manual_seed(7);
    Tensors drawn{randperm(count, device), randint(-5, int64_t{1} << 40, {count}, device),
                  arange(3, count + 3, device)};
    for (const Dtype dtype : {kFloat16, kBFloat16, kFloat32, kFloat64, kComplex64}) {
      drawn.push_back(empty({count}, TensorOptions(dtype).device(device)).uniform_(-1, 3));
    }
    drawn.push_back(linspace(0, 1, count, device));
    drawn.push_back(randn({count}, device));
    drawn.push_back(randn({count}, TensorOptions(kFloat64).device(device)));
    return drawn;
  };
  for (const int64_t count : {0, 1, 2, 33, 1025, 9001}) {
    const Tensors found = draw(kCUDA, count);
    const Tensors expected = draw(kCPU, count);
    // Normal numbers have the same bits only where the CPU has fused multiply-add.
    for (size_t k = 0; k < found.size(); ++k) {
      const double tolerance = k + 2 < found.size() ? 0 : (found[k].dtype() == kFloat32 ? 1e-6 : 1e-14);
      EXPECT_TRUE(is_near(found[k], expected[k], tolerance)) << k << " of " << count;
    }
  }
}

TEST_F(GpuKernels, GiveTheSameBitsOnEveryRun) {
  const Tensor x = 1 + randn({3, 30000}, TensorOptions(kFloat64).device(kCUDA)) / 100;
  const auto run = [&] {
    return cat({flatten(cumprod_grad(x, x, 1)), sum(x, 1), lerp_grad(x, x * x, x[0], x).weight});
  };
  const Tensor first = run();
  for (int again = 0; again < 3; ++again) EXPECT_TRUE(has_same_bits(run(), first));
}

/// It needs 9 GB, so the emulator skips it.
TEST_F(GpuKernels, Past32BitIndices) {
  constexpr int64_t kSide = 65540;
  Tensor x;
  if (fails([&] { x = zeros({kSide, kSide}, TensorOptions(kUInt8).device(kCUDA)); }, "zeros", "out of memory")) {
    GTEST_SKIP() << "this GPU is too small";
  }
  diagonal(x).fill_(1);
  x[-1][-2] = 9;
  EXPECT_EQ(sum(x).item<int64_t>(), kSide + 9);
  EXPECT_EQ(argmax(x.t() + 1).item<int64_t>(), (kSide - 1) * kSide - 1);
}

}  // namespace
}  // namespace spool::test
