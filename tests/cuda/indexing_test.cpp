// Sorts, gathers and scatters against the CPU's, at sizes on both sides of each change of method.
#include "support/check.h"

namespace spool::test {
namespace {

using GpuKernels = GpuTest;

/// With many ties, and for floats, both zeros, both infinities and NaNs of both signs.
Tensor awkward_keys(int64_t rows, int64_t length, Dtype dtype) {
  const Sizes sizes{rows, length};
  if (dtype == kBool || dtype == kUInt8) return randint(dtype == kBool ? 2 : 256, sizes).to(dtype);
  const bool is_float = !detail::is_integral(dtype);
  const int64_t most = dtype == kInt32 ? INT32_MAX : INT64_MAX;
  const Tensor special = is_float ? vec({0, -0.0, kInf, -kInf, kNan, -kNan, 1, 1 + 0x1p-50, 1e-40}).cpu()
                                  : tensor({most, -most - 1, int64_t{0}, int64_t{-1}, most - 1});
  const Tensor usual = is_float ? randn(sizes, kFloat64) : randint(-most / 2, most / 2, sizes);
  const Tensor picked = view(index_select(special, 0, randint(special.numel(), {rows * length})), sizes);
  return where(rand(sizes) < 0.1, picked, usual).to(dtype);
}

void expect_same_order(const Tensor& x, int64_t k, bool descending) {
  EXPECT_TRUE(equal(std::get<1>(topk(x.cuda(), k, -1, descending)).cpu(), std::get<1>(topk(x, k, -1, descending))))
      << x.dtype() << x.sizes() << " k " << k << " descending " << descending;
}

TEST_F(GpuKernels, EveryDtypeIsSortedAndSelectedInTheCpusOrder) {
  for (const Dtype dtype : detail::kDtypes) {
    if (detail::is_complex(dtype)) continue;
    for (const bool descending : {false, true}) {
      expect_same_order(awkward_keys(3, 64, dtype), 64, descending);
      expect_same_order(awkward_keys(3, 300, dtype), 300, descending);
      expect_same_order(awkward_keys(2, 700, dtype), 60, descending);
    }
  }
}

TEST_F(GpuKernels, RowsOfEveryLengthAreSortedStably) {
  for (const auto& [rows, length] : {std::pair{900, 1}, {130, 65}, {9, 1024}, {4, 1025}, {1, 4096}, {1, 4097}})
    expect_same_order(awkward_keys(rows, length, kFloat32), length, rows % 2 == 0);
  for (const Dtype dtype : {kBFloat16, kFloat32, kFloat64})
    expect_same_order(awkward_keys(3, 4500, dtype), 4400, dtype == kFloat32);
}

TEST_F(GpuKernels, TopkOfLongRowsKeepsTheFirstOfEqualValues) {
  expect_same_order(awkward_keys(3, 17000, kFloat32), 1, true);
  expect_same_order(randn({1, 40000}), 1000, true);                 // selects among what a selection kept
  expect_same_order(randn({2, 8195}, kFloat64), 50, false);         // the last segment has fewer than are wanted
  expect_same_order(randint(3, {2, 9000}).to(kInt32), 3100, true);  // the threshold falls among ties
  expect_same_order(zeros({1, 9000}), 7, false);
  expect_same_order(view(arange(9000), {1, -1}), 7, true);
}

/// Sums of these are exact, so that the order of addition does not show.
Tensor small_integers(const Sizes& sizes, Dtype dtype) { return randint(-3, 4, sizes).to(dtype); }

void expect_same_scatters(const Tensor& table, int64_t dim, const Tensor& index, const Sizes& picked) {
  SCOPED_TRACE(detail::concat(table.dtype(), table.sizes(), " along ", dim, " by ", index.sizes()));
  const Tensor source = small_integers(picked, table.dtype());
  const Tensor here = expand(index, picked);
  const Tensor there = expand(index.cuda(), picked);
  EXPECT_TRUE(
      has_same_bits(scatter_add(table.cuda(), dim, there, source.cuda()), scatter_add(table, dim, here, source)));
  EXPECT_TRUE(has_same_bits(scatter(table.cuda(), dim, there, source.cuda()), scatter(table, dim, here, source)));
  EXPECT_TRUE(has_same_bits(gather(table.cuda(), dim, there), gather(table, dim, here)));
}

TEST_F(GpuKernels, RowsOfEveryDtypeAreGatheredAndScattered) {
  for (const Dtype dtype : detail::kDtypes) {
    for (const int64_t width : {3, 16}) {
      for (const int64_t length : {32, 33})
        expect_same_scatters(small_integers({9, width}, dtype), 0, randint(9, {length, 1}), {length, width});
    }
  }
}

TEST_F(GpuKernels, LinesOfEveryLengthAndDirectionAreScattered) {
  expect_same_scatters(small_integers({700, 5}, kFloat32), 1, randint(5, {700, 3}), {700, 3});
  expect_same_scatters(small_integers({5, 40}, kFloat32), 0, randint(5, {70, 30}, kInt32), {70, 30});
  expect_same_scatters(small_integers({6, 256}, kFloat64), 1, randint(256, {1, 200}), {6, 200});
  expect_same_scatters(small_integers({3, 2, 7, 8}, kFloat16), 2, randint(7, {3, 1, 100, 1}), {3, 2, 100, 8});
  expect_same_scatters(small_integers({2, 3000}, kInt64), 1, randint(3000, {2, 4200}), {2, 4200});
}

TEST_F(GpuKernels, ARunOfEqualIndicesMayStartAndEndAnywhere) {
  Tensors runs;
  for (const int64_t length : {31, 1, 32, 33, 927, 1024, 1, 2100, 64, 5})
    runs.push_back(full({length}, std::ssize(runs), kInt64));
  const Tensor index = cat(runs);
  const int64_t count = index.numel();
  expect_same_scatters(small_integers({12, 4}, kFloat32), 0, unsqueeze(index_select(index, 0, randperm(count)), 1),
                       {count, 4});
  expect_same_scatters(small_integers({2}, kInt64), 0, ones({34000}, kInt64), {34000});
  expect_same_scatters(small_integers({3, 2}, kFloat32), 1, zeros({3, 1024}, kInt64), {3, 1024});
}

TEST_F(GpuKernels, SixteenBitTermsAreAddedInFloat32) {
  for (const int64_t count : {32, 1500}) {
    for (const int64_t width : {1, 8}) {
      const Tensor table =
          full({2, width}, 256, TensorOptions(kBFloat16).device(kCUDA));  // where adding 1 does nothing
      const Tensor sums =
          index_add(table, 0, zeros({count}, table.options().dtype(kInt64)), ones({count, width}, table.options()));
      EXPECT_TRUE(has_same_bits(sums[0], full({width}, 256 + count, kBFloat16))) << count << " " << width;
    }
  }
}

TEST_F(GpuKernels, AnEmbeddingsGradientIsAccurateAndTheSameOnEveryRun) {
  const Tensor tokens = where(rand({1200}) < 0.5, 3, randint(50, {1200}));
  const Tensor seed = randn({1200, 8});
  const auto gradient_on = [&](Device device, Dtype dtype) {
    const Tensor table = leaf(zeros({50, 8}, TensorOptions(dtype).device(device)));
    return gradient(embedding(table, tokens.to(device)) * seed.to(device, dtype), table);
  };
  const Tensor first = gradient_on(kCUDA, kFloat32);
  EXPECT_TRUE(is_near(first.to(kFloat64), gradient_on(kCPU, kFloat64), 1e-6));
  for (int run = 0; run < 2; ++run) EXPECT_TRUE(has_same_bits(gradient_on(kCUDA, kFloat32), first));
}

TEST_F(GpuKernels, RowsAreGatheredAtAnyAlignment) {
  const Tensor table = randint(256, {6, 64}).to(kUInt8);
  const Tensor index = randint(6, {40});
  for (const int64_t start : {0, 1, 2, 4, 8}) {
    EXPECT_TRUE(has_same_bits(index_select(narrow(table.cuda(), 1, start, 48), 0, index.cuda()),
                              index_select(narrow(table, 1, start, 48), 0, index)));
  }
}

TEST_F(GpuKernels, AnIndexOutOfRangeIsLeftOutOfAScatter) {
  for (const int64_t length : {8, 80}) {
    for (const int64_t bad : {-1, 4, 1 << 20}) {
      const Tensor index = where(arange(length) % 4 == 1, bad, arange(length) % 4).cuda();
      const Tensor sums = scatter_add(zeros({4}, kCUDA), 0, index, ones({length}, kCUDA));
      EXPECT_FAILS(cuda::synchronize(), "scatter_add", detail::concat("index ", bad, " is out of range"));
      EXPECT_TRUE(has_values(sums * 4 / length, {1, 0, 1, 1}));
    }
  }
}

}  // namespace
}  // namespace spool::test
