// Kernels that have a path for some sizes or dtypes, against the plain way to the same answer.
#include "support/check.h"

#include <cmath>
#include <numeric>

namespace spool::test {
namespace {

Values stable_order(const Values& keys, bool descending) {
  const auto is_less = [](double a, double b) { return a < b || (std::isnan(b) && !std::isnan(a)); };
  std::vector<size_t> order(keys.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(
      order, [&](size_t a, size_t b) { return descending ? is_less(keys[b], keys[a]) : is_less(keys[a], keys[b]); });
  return {order.begin(), order.end()};
}

void expect_stable_ranks(const Tensor& row) {
  const int64_t length = row.numel();
  for (const bool descending : {false, true}) {
    const Values order = stable_order(values_of(row), descending);
    EXPECT_TRUE(has_values(argsort(row, 0, descending), order));
    for (const int64_t k : {int64_t{1}, length / 40, length / 5})
      EXPECT_TRUE(has_values(std::get<1>(topk(row, k, 0, descending)), {order.begin(), order.begin() + k})) << k;
    if (descending || any(isnan(row)).item<bool>()) continue;
    EXPECT_TRUE(has_values(std::get<1>(median(row, 0)), {order[(length - 1) / 2]}));
  }
}

TEST(FastPaths, RowsAreSortedAndSelectedStably) {
  const Tensor odd = vec({kNan, -kNan, kInf, -kInf, 0.0, -0.0, 5e-324, -1e-40, 1e-7});
  for (const Dtype dtype : {kBool, kUInt8, kInt32, kInt64, kFloat16, kBFloat16, kFloat32, kFloat64}) {
    for (const int64_t length : {9, 200, 1500}) {
      SCOPED_TRACE(::testing::Message() << dtype << " " << length);
      const Tensor whole = randint(dtype == kUInt8 ? 0 : -3, 4, {length});
      expect_stable_ranks(whole.to(dtype));
      expect_stable_ranks(arange(length).to(dtype));
      if (detail::is_integral(dtype)) continue;
      expect_stable_ranks(randn({length}, kFloat64).to(dtype));
      expect_stable_ranks(index_select(odd, 0, randint(0, odd.numel(), {length})).to(dtype));
    }
  }
  expect_stable_ranks(randint(INT64_MIN / 2, INT64_MAX / 2, {1000}) * 2);
}

Tensor every_number(Dtype dtype) {
  Tensor numbers = empty({1 << 16}, dtype);
  auto* const bits = static_cast<uint16_t*>(numbers.data_ptr());
  std::iota(bits, bits + numbers.numel(), 0);
  return numbers;
}

TEST(FastPaths, ProductsIn16BitsAreThoseOfFloat32) {
  for (const Dtype dtype : {kFloat16, kBFloat16}) {
    for (const Sizes& size : {Sizes{1, 70, 301},
                              {45, 1, 19},
                              {3, 37, 259},
                              {130, 5, 8},
                              {7, 150, 3},
                              {2, 3, 2100},
                              {103, 531, 1},
                              {55, 290, 41}}) {
      // Whole numbers, so that the order of a sum does not matter.
      const auto layouts = [&](int64_t rows, int64_t columns) {
        const Tensor x = randint(-9, 10, {rows, columns}).to(dtype);
        return Tensors{x, t(contiguous(t(x))), scattered(x)};
      };
      for (const Tensor& a : layouts(size[0], size[2])) {
        for (const Tensor& b : layouts(size[2], size[1]))
          EXPECT_TRUE(equal(matmul(a, b), matmul(a.to(kFloat32), b.to(kFloat32)).to(dtype))) << a.sizes() << b.sizes();
      }
    }
    const Tensor numbers = every_number(dtype);
    EXPECT_TRUE(has_values(matmul(ones({1, 1}, dtype), unsqueeze(numbers, 0)), values_of(numbers)));
    const Tensor rows = stack({numbers, zeros_like(numbers)});
    EXPECT_TRUE(has_values(select(matmul(ones({2, 2}, dtype), rows), 0, 1), values_of(numbers)));
  }
}

TEST(FastPaths, TinyProductsAreThoseOfIntegers) {
  for (const Dtype dtype : {kFloat32, kFloat64}) {
    for (const Sizes& size : {Sizes{2, 3, 5}, {4, 4, 4}, {6, 7, 6}, {2, 16, 8}, {2, 9, 14}, {3, 5, 0}}) {
      const Tensor a = randint(-9, 10, {5, size[0], size[2]});
      const Tensor b = randint(-9, 10, {5, size[2], size[1]});
      for (const Tensor& right : {b.to(dtype), scattered(b.to(dtype))})
        EXPECT_TRUE(equal(matmul(a.to(dtype), right), matmul(a, b).to(dtype))) << a.sizes() << b.sizes();
    }
  }
}

TEST(FastPaths, ProductsInBFloat16KeepSubnormalNumbersAndTheirOrder) {
  const auto scaled = [](const Values& values, int power) {
    return (reshape(tensor(values), {2, 2}) * std::ldexp(1.0, power)).to(kBFloat16);
  };
  // Terms that are normal cancel to 2^-127, and each factor in turn is subnormal.
  const Values a{129, -128, 1, 2};
  const Values b{129, 1, 130, 1};
  for (const auto& [p, q] : {std::pair(-63, -64), {-133, 20}, {20, -133}, {-70, -70}}) {
    const Tensor exact = matmul(scaled(a, p).to(kFloat64), scaled(b, q).to(kFloat64)).to(kBFloat16);
    EXPECT_TRUE(has_same_bits(matmul(scaled(a, p), scaled(b, q)), exact)) << p << " " << q;
  }

  // The terms are added in the order that float32 takes, which a small one between two large ones shows.
  const Tensor terms = tensor(Values{0x1p24, 0, 1, -0x1p24}).to(kBFloat16).expand({20, 4}).clone();
  const Tensor all_ones = ones({4, 20}, kBFloat16);
  for (const Tensor& left : {terms, t(contiguous(t(terms))), scattered(terms)})
    EXPECT_TRUE(equal(matmul(left, all_ones), zeros({20, 20}, kBFloat16)));

  // One subnormal number changes no bit in the other rows.
  const Tensor x = randn({64, 200}).to(kBFloat16);
  const Tensor y = randn({200, 500}).to(kBFloat16);
  const Tensor with_small = cat({x, full({1, 200}, 0x1p-130, kBFloat16)});
  EXPECT_TRUE(has_same_bits(narrow(matmul(with_small, y), 0, 0, 64), matmul(x, y)));
}

TEST(FastPaths, AStepRoundsItsMasterAsACopyDoes) {
  for (const Dtype dtype : {kFloat16, kBFloat16}) {
    const Tensor numbers = narrow(every_number(dtype), 0, 0, 65533);
    for (const double rate : {0.3, -0.5}) {
      const Tensor x = leaf(numbers.clone());
      x.mutable_grad() = rate > 0 ? numbers : -numbers;
      optim::SGD sgd({x}, std::abs(rate));
      sgd.step();
      const Tensor master = sgd.state_dict().at("0.master");
      EXPECT_TRUE(
          all(isclose(master, numbers.to(kFloat32) * (1 - rate), 1e-6, 1e-37) | ~isfinite(numbers)).item<bool>());
      EXPECT_TRUE(has_values(x, values_of(master.to(dtype))));
    }
  }
}

TEST(FastPaths, FewQueriesAttendAsManyDo) {
  const Tensor all_queries = randn({2, 12, 19}, kFloat64);
  const Tensors shared{leaf(randn({2, 301, 19}, kFloat64)), leaf(randn({2, 301, 10}, kFloat64))};
  const Tensor mask = randn({301}, kFloat64);
  for (const bool is_causal : {false, true}) {
    for (const int64_t count : {1, 3, 8}) {
      const Tensor seed = randn({2, count, 10}, kFloat64);
      const auto attend = [&](int64_t queries) {
        const Tensor q = leaf(all_queries);
        const Tensor y =
            scaled_dot_product_attention(narrow(q, 1, 0, queries), shared[0], shared[1], mask, 0, is_causal);
        Tensors results = autograd::grad({narrow(y, 1, 0, count)}, {q, shared[0], shared[1]}, {seed});
        results.push_back(narrow(y, 1, 0, count));
        return results;
      };
      const Tensors few = attend(count);
      const Tensors many = attend(12);
      for (size_t k = 0; k < few.size(); ++k) EXPECT_TRUE(is_near(few[k], many[k], 1e-13)) << count << " " << k;
    }
  }
}

}  // namespace
}  // namespace spool::test
