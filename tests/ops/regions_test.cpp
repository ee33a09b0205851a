#include "support/check.h"

namespace spool::test {
namespace {

TEST(Diagonal, TheGradientKernelAgreesWithWritingThroughTheView) {
  for (const Sizes& sizes : {Sizes{4, 6}, Sizes{3, 1, 5}, Sizes{2, 3, 4, 5}, Sizes{2, 2, 1, 3, 2, 1, 2, 2, 3, 2},
                             Sizes{3, 0, 2}, Sizes{90, 7, 130}, Sizes{2, 30000}}) {
    const auto rank = std::ssize(sizes);
    for (int64_t pair = 0; pair < rank * rank; ++pair) {
      const int64_t dim1 = pair / rank;
      const int64_t dim2 = pair % rank - rank;
      if (dim1 == dim2 + rank) continue;
      for (const int64_t offset : {int64_t{0}, int64_t{1}, int64_t{-2}, int64_t{200}, INT64_MAX, INT64_MIN}) {
        const Dtype dtype = detail::kDtypes.at(randint(10, {}).item<size_t>());
        const Tensor expected = zeros(sizes, dtype);
        const Tensor part = diagonal(expected, offset, dim1, dim2);
        part.copy_(randint(1, 100, part.sizes()));
        for (const Device device : devices()) {
          EXPECT_TRUE(has_same_bits(diagonal_grad(sizes, part.to(device), offset, dim1, dim2), expected));
        }
      }
    }
  }
}

TEST(Diagonal, FollowsTheOffsetAndTheOrderOfTheAxes) {
  const Tensor x = reshape(arange(12), {3, 4});
  EXPECT_TRUE(has_values(diagonal(x, 1), {1, 6, 11}));
  EXPECT_TRUE(has_values(diagonal(x, -1), {4, 9}));
  EXPECT_TRUE(has_values(diagonal(x, 1, 1, 0), {4, 9}));
  EXPECT_EQ(diagonal(x, 4).sizes(), Shape{0});
}

TEST(Diagonal, RefusesBadArguments) {
  EXPECT_FAILS(diagonal(ones({3, 4}), 0, 1, -1), "diagonal", "dim1 and dim2 are both axis 1 of shape [3, 4]");
  EXPECT_FAILS(diagonal(ones({3})), "diagonal", "[3]");
  EXPECT_FAILS(diagonal_grad({3, 4}, ones({4})), "diagonal_grad", "has shape [3]");
  EXPECT_FAILS(diagonal_grad({3, -4}, ones({3})), "diagonal_grad", "negative");
}

TEST(Regions, SlicesClampAsInPython) {
  const Tensor x = arange(6);
  EXPECT_TRUE(has_values(slice(x, 0, -2), {4, 5}));
  EXPECT_TRUE(has_values(slice(x, 0, INT64_MIN, INT64_MAX, 4), {0, 4}));
  EXPECT_TRUE(has_values(slice(x, 0, 1, {}, INT64_MAX), {1}));
  EXPECT_TRUE(has_values(slice(x, 0, 4, 2), {}));
  EXPECT_FAILS(slice(x, 0, 0, 2, 0), "slice", "step 0");
  EXPECT_FAILS(x[6], "select", "index 6");
  EXPECT_FAILS(narrow(x, 0, 4, 3), "narrow", "3 elements from 4");
}

TEST(Regions, OverlappingViewsAddTheirGradients) {
  const auto f = [](const Tensors& in) {
    const Tensor& x = in[0];
    return sum(x[0] * x[2]) + sum(square(diagonal(x))) * sum(slice(x, 1, 1) * narrow(x, 1, 0, 2)) + sum(x);
  };
  const GradcheckReport report = gradcheck(f, {randn({3, 3})}, {.order = 3});
  EXPECT_TRUE(report.ok()) << report;
}

TEST(Regions, TheSeedIsNeverWrittenTo) {
  const Tensor x = leaf(ones({3}));
  const Tensor seed = ones({3});
  EXPECT_TRUE(has_values(autograd::grad({x[0] + x}, {x}, {seed})[0], {4, 1, 1}));
  EXPECT_TRUE(has_values(seed, {1, 1, 1}));
}

TEST(Views, ShareTheirElementsWhereTheStridesAllow) {
  const Tensor x = reshape(arange(24), {2, 3, 4});
  EXPECT_EQ(view(slice(x, 2, 0, 2), {6, 2}).data_ptr(), x.data_ptr());
  EXPECT_TRUE(has_values(reshape(transpose(x, 0, 2), {-1}).slice(0, 0, 4), {0, 12, 4, 16}));
  EXPECT_FAILS(view(transpose(x, 0, 2), {-1}), "view", "use reshape");
  EXPECT_FAILS(reshape(x, {5, -1}), "reshape", "24 elements");
  EXPECT_FAILS(expand(x, {2, 4, 4}), "expand", "[2, 4, 4]");
  EXPECT_FAILS(permute(x, {0, 1, 1}), "permute", "twice");
  EXPECT_FAILS(cat({x, x[0]}), "cat", "tensor 1");
  EXPECT_FAILS(stack({x, x[0]}), "stack", "tensor 1");
}

TEST(Index, RefusesIndicesOutOfRange) {
  const Tensor x = ones({2, 3});
  EXPECT_FAILS(index_select(x, 1, tensor({0, 3})), "index_select", "index 3");
  EXPECT_FAILS(gather(x, 0, tensor({{0, -1}})), "gather", "index -1");
  EXPECT_FAILS(scatter_add(x, 0, tensor({{2}}), x), "scatter_add", "index 2");
  EXPECT_FAILS(index_select(x, 0, ones({1})), "index_select", "float32");
  EXPECT_FAILS(one_hot(tensor({0, 4}), 4), "one_hot", "label 4");
  EXPECT_FAILS(index_select(ones({2, 0}), 0, tensor({5})), "index_select", "index 5");
  EXPECT_FAILS(index_select(ones({4}), 0, cat({zeros({100000}, kInt64), tensor({9})})), "index_select", "index 9");
}

}  // namespace
}  // namespace spool::test
