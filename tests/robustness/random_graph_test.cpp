// Seeded random graphs over random views, against finite differences and against the same graph on dense copies.
#include <spool/autograd/gtest.h>

#include "support/check.h"

#include <random>

namespace spool::test {
namespace {

class RandomGraph {
 public:
  RandomGraph(uint64_t seed, bool copies_views) : bits_(seed), copies_views_(copies_views) {}

  Tensor operator()(Tensors values) {
    for (int step = 0; step < 8; ++step) values.push_back(some_op(values));
    Tensor total = zeros({}, kFloat64);
    for (const Tensor& each : values) total = total + sum(sin(flatten(each) + arange(each.numel())));
    return total;
  }

 private:
  int64_t below(int64_t count) { return static_cast<int64_t>(bits_() % static_cast<uint64_t>(count)); }

  Tensor some_view(const Tensor& x) {
    if (x.dim() == 0) return unsqueeze(x, 0);
    const int64_t axis = below(x.dim());
    const int64_t next = (axis + 1) % x.dim();
    const int64_t start = below(x.size(axis));
    switch (below(6)) {
      case 0:
        return transpose(x, axis, next);
      case 1:
        return slice(x, axis, start, {}, 1 + below(3));
      case 2:
        return select(x, axis, start);
      case 3:
        return axis != next ? diagonal(x, -start, axis, next) : x;
      case 4: {
        Sizes sizes = x.sizes().vec();
        sizes.insert(sizes.begin() + axis, 2);
        return x.numel() < 30 && x.dim() < 4 ? expand(unsqueeze(x, axis), sizes) : x;
      }
      default:
        return flatten(x, axis);
    }
  }

  Tensor some_operand(const Tensors& values) {
    Tensor x = values[below(std::ssize(values))];
    for (int64_t views = below(4); views > 0 || x.dim() == 0; --views) x = some_view(x);
    return copies_views_ ? clone(x) : x;
  }

  Tensor some_op(const Tensors& values) {
    const Tensor x = some_operand(values);
    const Tensor other = flatten(some_operand(values));
    const Tensor row = other.numel() >= x.size(-1) ? narrow(other, 0, 0, x.size(-1)) : narrow(other, 0, 0, 1);
    const int64_t axis = below(x.dim());
    switch (below(10)) {
      case 0:
        return x * row;
      case 1:
        return x / (2 + sin(row));
      case 2:
        return cumprod(tanh(x), axis);
      case 3:
        return lerp(x, row, sigmoid(x));
      case 4:
        return digamma(1 + square(x));
      case 5:
        return polygamma(2, 2 + cos(x - row));
      case 6:
        return mean(x, axis) - logsumexp(x, axis);
      case 7:
        return softmax(x + row, axis);
      case 8:
        return tanh(matmul(x, expand(row, x.size(-1))));
      default:
        return narrow(cat({flip(x, axis), cumsum(x, axis) / 4}, axis), axis, 1, x.size(axis));
    }
  }

  std::mt19937_64 bits_;
  bool copies_views_;
};

TEST(RandomGraphs, AgreeWithFiniteDifferencesAndWithTheirDenseTwins) {
  for (uint64_t seed = 0; seed < 200; ++seed) {
    SCOPED_TRACE(seed);
    const Tensors inputs{scattered(randn({2, 3, 2}, kFloat64)).requires_grad_(), leaf(randn({3, 3}, kFloat64))};
    const Tensor on_views = RandomGraph(seed, false)(inputs);
    const Tensor on_copies = RandomGraph(seed, true)(inputs);
    EXPECT_TRUE(is_near(on_views, on_copies, 1e-13));
    for (const Tensor& x : inputs) {
      EXPECT_TRUE(is_near(gradient(on_views, x), gradient(on_copies, x), 1e-13));
      EXPECT_TRUE(is_near(gradient(gradient(on_views, x), x), gradient(gradient(on_copies, x), x), 1e-12));
    }
    if (seed >= 40) continue;
    EXPECT_GRADCHECK([&](const Tensors& in) { return RandomGraph(seed, false)(in); }, inputs);
  }
}

}  // namespace
}  // namespace spool::test
