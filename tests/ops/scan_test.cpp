#include "support/check.h"

#include <cmath>

namespace spool::test {
namespace {

constexpr std::array<ScanOptions, 4> kAllOptions{{{}, {.exclusive = true}, {.reverse = true}, {true, true}}};

/// One step at a time, from mul and stack.
Tensor slow_cumprod(const Tensor& x, int64_t axis, ScanOptions options) {
  if (options.reverse) return flip(slow_cumprod(flip(x, axis), axis, {options.exclusive}), axis);
  Tensors products{ones_like(select(x, axis, 0))};
  for (int64_t i = 0; i < x.size(axis); ++i) products.push_back(products.back() * select(x, axis, i));
  return narrow(stack(products, axis), axis, options.exclusive ? 0 : 1, x.size(axis));
}

TEST(Cumprod, GradientAtAZero) {
  const std::array<Values, 4> expected{{{9, 0, 0}, {3, 0, 0}, {6, 3, 3}, {0, 3, 3}}};
  for (size_t k = 0; k < kAllOptions.size(); ++k) {
    const Tensor x = leaf(vec({0, 2, 3}));
    EXPECT_TRUE(has_values(gradient(cumprod(x, 0, kAllOptions[k]), x), expected[k]));
    EXPECT_TRUE(has_values(cumprod_grad(tensor({0, 2, 3}), tensor({1, 1, 1}), 0, kAllOptions[k]), expected[k]));
  }
}

TEST(Cumprod, AgreesWithStepByStepProductsOnAnyAxis) {
  for (const Sizes& sizes :
       {Sizes{5000}, Sizes{2304, 2}, Sizes{3, 700}, Sizes{300, 19}, Sizes{19, 300}, Sizes{7, 33, 5}, Sizes{40, 530}}) {
    for (int64_t axis = 0; axis < std::ssize(sizes); ++axis) {
      for (const ScanOptions options : kAllOptions) {
        const Tensor signs = sign(randn(sizes, kFloat64));
        const Tensor values = (1 + randn(sizes, kFloat64) / 50) * signs * (rand(sizes) > 0.003);
        const Tensor x = leaf(values.to(kFloat32).to(kFloat64));
        const Tensor g = randn(sizes);
        const Tensor y = slow_cumprod(x, axis, options);
        const Tensor dx = gradient(y * g, x);
        for (const Device device : devices()) {
          for (const Dtype dtype : {kFloat32, kFloat64}) {
            const double tolerance = dtype == kFloat32 ? 1e-7 : 1e-13;
            const Tensor input = x.detach().to(device, dtype);
            EXPECT_TRUE(is_near(cumprod(input, axis, options), y, tolerance));
            EXPECT_TRUE(is_near(cumprod_grad(input, g.to(device, dtype), axis, options), dx, tolerance));
          }
        }
      }
    }
  }
}

TEST(Cumprod, ThirdDerivativesWithZeros) {
  const Tensor x = tensor({{1.5, 0.0, -2.0, 0.5}, {0.0, 0.7, 0.0, 3.0}}, kFloat64);
  for (const ScanOptions options : kAllOptions) {
    for (const Tensor& input : {x, complex(x, -x / 2)}) {
      const auto report =
          gradcheck([&](const Tensors& in) { return cumprod(in[0], 1, options); }, {input}, {.order = 3});
      EXPECT_TRUE(report.ok()) << report;
    }
  }
}

TEST(Cumprod, AZeroWinsOverWhatOverflowsBehindIt) {
  for (const auto& [dtype, count] : {std::pair{kFloat32, 200}, {kFloat32, 5000}, {kFloat64, 5000}}) {
    const Tensor x = leaf(cat({zeros({2}, dtype), full({count - 2}, 2, dtype)}));
    Values expected(count);
    expected[0] = 1;
    EXPECT_TRUE(has_values(gradient(cumprod(x, 0), x), expected));
  }
}

TEST(Cumprod, ComesBackFromBeyondTheRange) {
  for (const Device device : devices()) {
    for (const int64_t rows : {1, 20}) {
      for (const auto& [dtype, big] : {std::pair{kFloat32, 0x1p100}, {kFloat64, 0x1p700}, {kFloat32, 0x1p-100}}) {
        const Tensor there = full({rows, 30}, 1 / big, dtype);
        const Tensor x = leaf(cat({there, 1 / there}, 1).to(device));
        const Tensor last = select(cumprod(x, 1), 1, -1);
        EXPECT_TRUE(has_values(last, Values(rows, 1)));
        EXPECT_TRUE(has_values(gradient(last, x), values_of(1 / x)));
      }
    }
  }
}

/// The gradient of a long row is cut into segments if it is alone, and goes step by step if there are many.
void expect_alike_alone_and_among_many(const Tensor& x, const Tensor& g) {
  const double tolerance = x.dtype() == kFloat32 ? 2e-7 : 1e-12;
  const auto many = [](const Tensor& row) { return expand(row, {4, row.size(0)}); };
  for (const ScanOptions options : kAllOptions) {
    EXPECT_TRUE(has_values(cumprod(x, 0, options), values_of(cumprod(many(x), 1, options)[3])));
    EXPECT_TRUE(has_values(cumprod_grad(x, g, 0, options), values_of(cumprod_grad(many(x), many(g), 1, options)[3]),
                           tolerance));
  }
}

TEST(Cumprod, ALongRowKeepsItsRangeAndItsZerosFromSegmentToSegment) {
  constexpr int64_t kSteps = 9001;
  for (const Dtype dtype : {kFloat32, kFloat64}) {
    const Tensor g = rand({kSteps}, dtype) + 0.5;
    const Tensor wave = sin(arange(kSteps, dtype) / 500);
    for (const double height : {0.0, 0.1, -0.1, 1.0, -1.0, 8.0, -8.0}) {  // the products reach exp(1000 height)
      const Tensor x = exp(height * wave + randn({kSteps}, dtype) / 100);
      expect_alike_alone_and_among_many(x, g);
      expect_alike_alone_and_among_many(x, g * (arange(kSteps) == 6283));
      for (const double special : {0.0, kInf, kNan}) {
        const Tensor odd = x.clone();
        odd[4000] = special;
        expect_alike_alone_and_among_many(odd, g);
        odd[511] = 0;
        expect_alike_alone_and_among_many(odd, g);
        expect_alike_alone_and_among_many(x, where(arange(kSteps) == 8990, special, g));
      }
    }
  }
}

TEST(Cumprod, SeedsThatCancelExactlyDoSoBeforeLargeFactorsInALongRow) {
  for (const Dtype dtype : {kFloat32, kFloat64}) {
    for (const double factor : {1.01, 1.1, 1.3, 30.0}) {
      const Tensor steps = arange(2048, dtype);
      const Tensor x = where(steps < 500, factor + sin(steps) / 100, 1);
      const Tensor g = zeros_like(x);
      g[10] = 1;
      g[505] = -1;
      g[600] = 1;
      const Tensor dx = cumprod_grad(x, g, 0);
      EXPECT_TRUE(is_near(dx[0], prod(x.slice(0, 1, 11)), 1e-6));
      EXPECT_TRUE(has_values(dx.slice(0, 11, 506), Values(495, 0)));
    }
  }
}

TEST(Cumprod, FactorsUpToOneNeverMakeALongProductRise) {
  const Tensor y = cumprod(where(rand({20000}) < 0.9, 1, 1 - rand({20000}, kFloat64) / 100), 0);
  EXPECT_TRUE(all(y.slice(0, 1) <= y.slice(0, 0, -1)).item<bool>());
}

TEST(Cumprod, AProductThatOnlyShrinksEndsInZero) {
  const Tensor x = leaf(full({20, 2000}, 0.5));
  const Tensor y = cumprod(x, 1);
  const Tensor dx = gradient(y, x);
  EXPECT_TRUE(has_values(stack({y[7][99], y[7][1999], dx[7][99], dx[7][1999]}), {0x1p-100, 0, 0x1p-98, 0}, 1e-7));
}

TEST(Cumprod, SecondDerivativeOfALongRowWithZeros) {
  const Tensor values = ones({200000}, kFloat64);
  values[10] = 0;
  values[20] = 0;
  const Tensor x = leaf(values);
  const Tensor second = gradient(gradient(cumprod(x, 0), x)[10], x);
  EXPECT_TRUE(has_values(stack({second[0], second[10], second[15], second[20], second[21]}), {10, 0, 5, 199980, 0}));
}

TEST(Cumprod, IntegersAreExactAndWrap) {
  const Tensor y = cumprod(full({41}, 3, kInt32), 0);
  EXPECT_EQ(y[38].item<int64_t>(), 4052555153018976267);
  EXPECT_EQ(y[39].item<int64_t>(), static_cast<int64_t>(12157665459056928801ULL));
}

TEST(Cumprod, RefusesBadArguments) {
  EXPECT_FAILS(cumprod(ones({2, 3}), 2), "cumprod", "axis 2 is out of range for shape [2, 3]");
  EXPECT_FAILS(cumprod_grad(ones({2, 3}), ones({3}), 0), "cumprod_grad", "shape [3]");
}

TEST(Cumsum, FloatsAreCarriedInDoubles) {
  EXPECT_TRUE(has_values(cumsum(full({3000000}, 0.1), 0)[-1], {3e5}, 1e-7));
  EXPECT_TRUE(has_values(cumsum(vec({1, 2, 3}), 0, {.exclusive = true, .reverse = true}), {5, 3, 0}));
}

}  // namespace
}  // namespace spool::test
