// Reads and writes by index tensors, where they take the paths that cost only the part.
#include "support/check.h"

namespace spool::test {
namespace {

using indexing::Ellipsis;
using indexing::None;
using indexing::Slice;
using Subscripts = std::vector<indexing::TensorIndex>;

const Sizes kPickedShape{20, 3, 4};

/// Each names some element twice.
std::vector<Subscripts> subscripts_on(Device device) {
  const Tensor rows = tensor({7, -1, 7}).to(device);
  const Tensor few = tensor({2, 0, 2}).to(device);
  return {{rows},
          {rows, few},
          {rows, Slice(), few},
          {Ellipsis, few, few},
          {rows, 1, Slice(1, None, 2)},
          {Slice(2, None), None, few},
          {unsqueeze(rows, 1), None, Slice(1, 2), few},
          {unsqueeze(rows, 1), (view(arange(12), {3, 4}) > 9).to(device)}};
}

/// What a write leaves, one element at a time.
Tensor written_one_by_one(const Tensor& x, const Subscripts& at, const Tensor& values, bool accumulate) {
  const Values places = values_of(view(arange(x.numel(), x.device()), x.sizes()).index(at));
  const Values terms = values_of(values);
  Values all = values_of(x);
  for (size_t k = 0; k < places.size(); ++k) {
    double& element = all.at(static_cast<size_t>(places[k]));
    element = terms[k] + (accumulate ? element : 0);
  }
  return view(vec(all), x.sizes());
}

TEST(Picking, IsTheSameInAnyLayout) {
  for (const Device device : devices()) {
    for (const Subscripts& at : subscripts_on(device)) {
      const Tensor x = randn(kPickedShape, kFloat64).to(device);
      const Tensor values = randn_like(x.index(at));
      EXPECT_TRUE(has_same_bits(scattered(x).index(at), x.index(at)));
      EXPECT_TRUE(has_same_bits(leaf(x).index(at), x.index(at)));
      for (const bool accumulate : {false, true}) {
        const Tensor expected = written_one_by_one(x, at, values, accumulate);
        EXPECT_TRUE(is_near(clone(x).index_put_(at, values, accumulate), expected, 1e-15));
        EXPECT_TRUE(is_near(scattered(x).index_put_(at, values, accumulate), expected, 1e-15));
      }
    }
  }
}

TEST(Picking, HasGradientsThroughViewsAndInGraphs) {
  for (const Subscripts& at : subscripts_on(kCPU)) {
    const bool has_mask = at.size() == 2 && std::get<Tensor>(at[1].value).dtype() == kBool;
    const ManyToOneFunction f = [&](const Tensors& in) {
      const Tensor x = sin(in[0]) + 0;
      x[1].index_put_(at, in[1] * x[0].index(at));
      x[0].index_put_(at, in[1], true);
      const Tensor y = x[0] * 2;
      y.index_put_(at, square(in[1]));
      return sum(cos(x * y)) + sum(square(y.index(at)));
    };
    const Tensors inputs{randn({2, 20, 3, 4}, kFloat64), randn_like(zeros(kPickedShape, kFloat64).index(at))};
    const GradcheckReport report = gradcheck(f, inputs, {.order = 2, .max_elements = 10});
    EXPECT_TRUE(report.ok()) << report;
    if (has_mask) continue;
    const Tensors others{randn_like(inputs[0]), randn_like(inputs[1])};
    const auto both = value_and_grad(f);
    const Tensors expected = both(others);
    const Tensors replayed = record(both, inputs)(others);
    const Tensors mapped = vmap(both)({stack({inputs[0], others[0]}), stack({inputs[1], others[1]})});
    for (size_t k = 0; k < expected.size(); ++k) {
      EXPECT_TRUE(is_near(replayed[k], expected[k], 1e-12));
      EXPECT_TRUE(is_near(mapped[k][1], expected[k], 1e-12));
    }
  }
}

TEST(Picking, AGraphWritesWhereEachCallSays) {
  const Tensor buffer = zeros({3, 2, 2});
  const auto write = [&](const Tensors& in) {
    buffer.index_put_({in[0], Slice(), in[1]}, 1);
    return Tensors{zeros({3}).index_put_({in[0]}, 2), tensor({1.F, 1.F, 1.F}).scatter_(0, in[1], 5)};
  };
  const Tensors results = record(write, {tensor(0), tensor({0})})({tensor(-1), tensor({1})});
  EXPECT_TRUE(has_values(buffer, {0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 0, 1}));
  EXPECT_TRUE(has_values(results[0], {0, 0, 2}));
  EXPECT_TRUE(has_values(results[1], {1, 5, 1}));
}

TEST(Picking, ABadIndexLeavesTheTargetAsItWas) {
  for (const Tensor& x : {zeros({3, 1}), clone(leaf(zeros({3, 1})))}) {
    const Tensor at = tensor({1, 3});
    EXPECT_FAILS(x.index_put_({at}, 1), "index_put_", "index 3");
    EXPECT_FAILS(x.index_add_(0, at, ones({2, 1})), "index_add_", "index 3");
    EXPECT_FAILS(x.scatter_(0, unsqueeze(at, 1), 1), "scatter_", "index 3");
    EXPECT_TRUE(has_values(x, {0, 0, 0}));
  }
}

TEST(Picking, TheSourceAndTheIndexMayLieInTheTarget) {
  const Tensor x = tensor({1, 2, 0});
  EXPECT_TRUE(has_values(x.scatter_(0, x, x), {0, 1, 2}));
}

TEST(Picking, SixteenBitsAreAddedUpInFloat32) {
  for (const int64_t size : {3, 10000}) {
    const Tensor x = ones({size}, kBFloat16).index_add_(0, arange(1022) % 2, ones({1022}, kBFloat16));
    EXPECT_TRUE(has_values(narrow(x, 0, 0, 3), {512, 512, 1}));
  }
}

TEST(Picking, WhatIsOverwrittenHasAFinalZero) {
  const Tensor x = leaf(vec({0, 4}));
  const Tensor source = leaf(vec({0, 1}));
  const Tensor y = clone(sqrt(x));
  sum(y.index_put_({tensor({0, 0})}, sqrt(source))).backward();
  EXPECT_TRUE(is_near(cat({x.grad(), source.grad()}), vec({0, 0.25, 0, 0.5}), 0));
}

TEST(Picking, WideRowsAreAddedInOneOrderByAnyThreads) {
  const Tensor index = randint(50, {400});
  const Tensor source = randn({400, 3, 333});
  const auto added = [&](int threads, const Tensor& rows) {
    const ThreadCount count(threads);
    return index_add(zeros({50, 3, 333}), 0, rows, source);
  };
  EXPECT_TRUE(has_same_bits(added(5, index), added(1, index)));
  EXPECT_TRUE(is_near(added(2, index)[7], sum(source.index({index == 7}), 0), 1e-6));
  EXPECT_FAILS(added(2, index + 1), "index_add", "index 50 is out of range for axis 0 of shape [50, 3, 333]");
}

}  // namespace
}  // namespace spool::test
