#include "support/check.h"

#include <bit>
#include <cmath>
#include <iomanip>
#include <random>

namespace spool::test {
namespace {

using detail::concat;

TEST(Tensor, DescribesItsLayout) {
  const Tensor x = t(zeros({2, 3}, kFloat64));
  EXPECT_EQ(x.sizes(), (Shape{3, 2}));
  EXPECT_EQ(x.strides(), (Shape{1, 3}));
  EXPECT_EQ(x.size(-1), 2);
  EXPECT_FALSE(x.is_contiguous());
  EXPECT_FAILS(x.size(2), "size", "axis 2");
  EXPECT_FAILS(x.item(), "item", "6 elements");
  EXPECT_FAILS(x.data_ptr<float>(), "data_ptr", "float64");
  EXPECT_FAILS(Tensor().sizes(), "sizes", "undefined");
}

TEST(Tensor, ErrorsNameTheOpThatWasCalled) {
  EXPECT_FAILS(ones({2}) + ones({3}), "add", "shapes [2] and [3] do not broadcast");
  EXPECT_FAILS(ones({2}) > ones({3}), "gt", "do not broadcast");
  EXPECT_FAILS(mse_loss(ones({2}), ones({3})), "mse_loss", "do not broadcast");
  EXPECT_FAILS(matmul(ones({2, 3}), ones({2, 3})), "matmul", "[2, 3] and [2, 3]");
  EXPECT_FAILS(lgamma(ones({2}, kComplex64)), "lgamma", "complex64");
  EXPECT_FAILS(sum(ones({2, 2}), {0, -2}), "sum", "twice");
  EXPECT_FAILS(amax(ones({0})), "amax", "no elements");
}

TEST(Dtype, Float64IsNotRoundedOnTheWay) {
  EXPECT_TRUE(has_values(tensor(std::vector<double>{2459000.51}), {2459000.51}));
  EXPECT_EQ(tensor(std::vector<float>{1}).dtype(), kFloat32);
  EXPECT_EQ(tensor(std::vector<std::complex<double>>{1}).dtype(), kComplex128);
  const Tensor theta = tensor({0.1, 0.2}, kFloat64);
  EXPECT_TRUE(has_values(theta[0] * eye(1), {0.1}));
  for (const Tensor& term : {theta[0], leaf(theta)[0]}) {
    Tensor total = zeros({});
    total += term;
    EXPECT_TRUE(has_values(total, {0.1}));
  }
}

TEST(Dtype, TheDefaultMayBeFloat64) {
  const CapturedFunction made = capture([](const Tensors& in) { return Tensors{in[0] * ones({2})}; });
  const Tensor count = arange(2);
  for (int call = 0; call < 3; ++call) made({count});
  set_default_dtype(kFloat64);
  float single = 1.5;
  const Tensors results{zeros({1}),
                        tensor({0.1}),
                        randn({1}),
                        linspace(0, 1, 2),
                        sqrt(count),
                        count * 0.1,
                        nn::Linear(1, 1).weight,
                        distributions::Normal(0, 1).mean(),
                        made({count})[0]};
  const Tensor borrowed = from_blob(&single, {1});
  set_default_dtype(kFloat32);
  for (const Tensor& each : results) EXPECT_EQ(each.dtype(), kFloat64) << each;
  EXPECT_TRUE(has_values(borrowed, {1.5}));
  EXPECT_FAILS(set_default_dtype(kFloat16), "set_default_dtype", "float16");
}

TEST(Dtype, PromotionFollowsPyTorch) {
  const auto of = [](Dtype dtype) { return ones({2}, dtype); };
  EXPECT_EQ((of(kUInt8) + of(kInt32)).dtype(), kInt32);
  EXPECT_EQ((of(kInt64) + of(kFloat16)).dtype(), kFloat16);
  EXPECT_EQ((of(kFloat16) + of(kBFloat16)).dtype(), kFloat32);
  EXPECT_EQ((of(kFloat64) + of(kComplex64)).dtype(), kComplex128);
  EXPECT_EQ((of(kBFloat16) + ones({}, kFloat64)).dtype(), kBFloat16);
  EXPECT_EQ((of(kInt32) + ones({}, kFloat64)).dtype(), kFloat64);
  EXPECT_EQ((of(kInt32) + 1).dtype(), kInt32);
  EXPECT_EQ((of(kInt32) + 0.5).dtype(), kFloat32);
  EXPECT_EQ((ones({}, kFloat16) * 0.5).dtype(), kFloat16);
  EXPECT_EQ((of(kFloat64) * std::complex<float>(0, 1)).dtype(), kComplex128);
  EXPECT_EQ(where(of(kBool), 1, 0.5).dtype(), kFloat32);
}

TEST(Dtype, EveryCastKeepsSmallValues) {
  const Tensor values = randint(2, {3, 700});
  for (const Dtype from : detail::kDtypes) {
    for (const Dtype target : detail::kDtypes) {
      EXPECT_TRUE(equal(scattered(zeros({3, 700}, target)).copy_(scattered(values.to(from))), values));
      EXPECT_TRUE(equal(zeros({3, 700}, target).copy_(values.to(from)[1]), expand(values[1], {3, 700})));
    }
  }
  EXPECT_TRUE(has_values(vec({1e300, -1e300, kNan, -2.9}).to(kInt64), {0x1p63, -0x1p63, 0, -2}));
}

template <class T>
void expect_rounding_to_nearest_even(uint16_t infinity) {
  for (uint16_t bits = 0; bits + 1 < infinity; ++bits) {
    const float low = std::bit_cast<T>(bits);
    const float high = std::bit_cast<T>(static_cast<uint16_t>(bits + 1));
    const float middle = low + (high - low) / 2;
    ASSERT_EQ(T(-low).bits, bits | 0x8000);
    ASSERT_EQ(T(std::nextafter(middle, low)).bits, bits);
    ASSERT_EQ(T(middle).bits, bits + bits % 2);
    ASSERT_EQ(T(std::nextafter(middle, high)).bits, bits + 1);
  }
  EXPECT_EQ(T(std::numeric_limits<float>::max()).bits, infinity);
  EXPECT_TRUE(std::isnan(static_cast<float>(T(NAN))));
}

TEST(Dtype, SixteenBitFloatsRoundToNearestEven) {
  expect_rounding_to_nearest_even<Half>(0x7c00);
  expect_rounding_to_nearest_even<BFloat16>(0x7f80);
  EXPECT_EQ(static_cast<float>(std::bit_cast<Half>(uint16_t{1})), 0x1p-24F);
  EXPECT_EQ(static_cast<float>(Half(65519)), 65504);
}

TEST(Print, ShowsValuesShapeAndDtype) {
  EXPECT_EQ(concat(tensor({{1.5, -2.0}, {30.0, 4.0}})), "[[1.5,  -2],\n [ 30,   4]]\n(float32 [2, 2])");
  EXPECT_EQ(concat(tensor({true, false})), "[ true, false] (bool [2])");
  EXPECT_EQ(concat(std::setprecision(3), leaf(tensor(3.14159))), "3.14 (float32 [], requires grad)");
  EXPECT_EQ(concat(arange(2000)), "[   0,    1,    2, ..., 1997, 1998, 1999] (int64 [2000])");
  EXPECT_EQ(concat(tensor(std::complex(1.0, -2.0))), "1-2i (complex64 [])");
  EXPECT_EQ(concat(Tensor()), "undefined tensor");
}

#ifndef __SANITIZE_ADDRESS__  // which turns the cache off
TEST(Memory, IsReusedAndBounded) {
  empty_cache();
  const void* first = empty({1 << 20}).data_ptr();
  EXPECT_EQ(empty({1 << 20}).data_ptr(), first);
  for (int64_t size = 1 << 16; size < 1 << 23; size += size / 16) empty({size});
  EXPECT_LT(detail::cached_bytes(), size_t{80} << 20);
  empty_cache();
  EXPECT_EQ(detail::cached_bytes(), 0);
}

TEST(Memory, ScratchIsAlignedAndApartInWhateverOrderItIsFreed) {
  const void* bottom = detail::Scratch<char>(1).data();
  {
    std::mt19937 bits(1);
    std::array<std::optional<detail::Scratch<char>>, 5> blocks;
    std::array<int64_t, 5> sizes{};
    for (int turn = 0; turn < 500; ++turn) {
      const auto k = static_cast<char>(bits() % blocks.size());
      if (blocks[k]) {
        EXPECT_EQ(std::count(blocks[k]->data(), blocks[k]->data() + sizes[k], k), sizes[k]);
      }
      sizes[k] = static_cast<int64_t>(bits() % (size_t{1} << (bits() % 22)));
      std::fill_n(blocks[k].emplace(sizes[k]).data(), sizes[k], k);
      EXPECT_EQ(reinterpret_cast<uintptr_t>(blocks[k]->data()) % 64, 0);
    }
  }
  EXPECT_EQ(detail::Scratch<char>(1).data(), bottom);
}
#endif

}  // namespace
}  // namespace spool::test
