// Time and memory grow no faster than the job needs. Work is counted here, never timed.
#include <spool/core/observer.h>
#include <spool/core/tape.h>

#include "support/check.h"

namespace spool::test {
namespace {

using indexing::None;
using indexing::Slice;

/// The bytes that are allocated, and those that kernels write, other than a scatter's whole table.
class WorkCount : detail::Observer {
 public:
  static double of(const std::function<void()>& work) {
    WorkCount count;
    work();
    return count.bytes_;
  }

 private:
  void on_allocated(const detail::Storage& storage) override { bytes_ += static_cast<double>(storage.bytes()); }
  void on_kernel(const detail::KernelCall& call, const Proceed& proceed) override {
    const detail::View& written = call.id == detail::KernelId::kScatterAdd ? *call.inputs[1] : call.output();
    bytes_ += static_cast<double>(written.numel * detail::element_size(written.dtype));
    proceed();
  }

  double bytes_ = 0;
};

/// How many times the work grows with four times the size.
double growth_of(int64_t size, const std::function<void(int64_t)>& work) {
  return WorkCount::of([&] { work(4 * size); }) / WorkCount::of([&] { work(size); });
}

/// Each takes a target of shape [n, 4, 8], two indices below n, and one number.
using Write = void (*)(const Tensor& x, const Tensor& at, const Tensor& value);
const std::vector<Write> kWrites{
    [](const Tensor& x, const Tensor& at, const Tensor& v) { x.index_put_({at}, v); },
    [](const Tensor& x, const Tensor& at, const Tensor& v) { x.index_put_({at}, v, true); },
    [](const Tensor& x, const Tensor& at, const Tensor& v) {
      x.index_put_({at, Slice(), tensor({1, 6})}, v);
    },
    [](const Tensor& x, const Tensor& at, const Tensor& v) {
      x.index_put_({at, 2, Slice(1, None, 3)}, v);
    },
    [](const Tensor& x, const Tensor& at, const Tensor& v) {
      x.transpose(0, 1).index_put_({tensor({3, 3}), at}, v, true);
    },
    [](const Tensor& x, const Tensor& at, const Tensor& v) {
      x.index_add_(0, at, expand(v, {2, 4, 8}), 2);
    },
    [](const Tensor& x, const Tensor& at, const Tensor& v) {
      x.scatter_(0, view(at, {2, 1, 1}), expand(v, {2, 1, 1}));
    },
    [](const Tensor& x, const Tensor& at, const Tensor& v) {
      x.select(1, 1).scatter_add_(0, view(at, {1, 2}), expand(v, {1, 2}));
    },
};

TEST(Growth, AWriteByIndicesCostsItsPart) {
  for (const Dtype dtype : {kFloat32, kBFloat16}) {
    for (const Write& write : kWrites) {
      const auto work = [&](int64_t n) {
        const Tensor x = zeros({n, 4, 8}, dtype);
        return WorkCount::of([&] { write(x, tensor({5, 5}), ones({}, dtype)); });
      };
      EXPECT_EQ(work(400), work(100)) << &write - kWrites.data();
    }
  }
}

TEST(Growth, WritesByIndicesOnTheTapeAreLinear) {
  for (const Dtype dtype : {kFloat32, kBFloat16}) {
    for (const Write& write : kWrites) {
      const auto work = [&](int64_t n) {
        const Tensor value = leaf(ones({}, dtype));
        const Tensor x = clone(leaf(zeros({n, 4, 8}, dtype)));
        for (int64_t i = 1; i < n; ++i) write(x, tensor({i, i - 1}), value);
        sum(square(gradient(square(x), value))).backward();
      };
      EXPECT_LT(growth_of(40, work), 4.5) << &write - kWrites.data();
    }
  }
}

TEST(Growth, ReadsByIndicesShareOneGradient) {
  using Read = Tensor (*)(const Tensor& x, const Tensor& at);
  const std::vector<Read> reads{
      [](const Tensor& x, const Tensor& at) { return embedding(x, at, 0); },
      [](const Tensor& x, const Tensor& at) { return index_select(x, 0, at); },
      [](const Tensor& x, const Tensor& at) { return gather(x, 0, unsqueeze(at, 0)); },
      [](const Tensor& x, const Tensor& at) { return x.index({at}); },
      [](const Tensor& x, const Tensor& at) {
        return x.index({at, tensor({3})});
      },
      [](const Tensor& x, const Tensor& at) {
        return x.index({None, at, Slice(2, 9)});
      },
  };
  for (const Read& read : reads) {
    const auto work = [&](int64_t n) {
      const Tensor table = leaf(ones({n, 16}));
      Tensor loss = zeros({});
      for (int64_t i = 0; i < n; ++i) loss = loss + sum(square(read(table, tensor({i}))));
      sum(square(gradient(loss, table))).backward();
    };
    EXPECT_LT(growth_of(40, work), 4.5) << &read - reads.data();
  }
}

/// A sweep that is recorded goes through each view, and so shows what the plain one must give.
TEST(Growth, APartOfAPassingViewGoesStraightToTheTotal) {
  using Read = Tensor (*)(const Tensor& x);
  const std::vector<Read> reads{
      [](const Tensor& x) { return x[1][7]; },
      [](const Tensor& x) { return x.transpose(0, 1)[7]; },
      [](const Tensor& x) {
        return x.index({Slice(), Slice(1, None), 2}).index({tensor({1}), tensor({4, 4})});
      },
      [](const Tensor& x) {
        return embedding(x.view({-1, 8}), tensor({9, 3, 9}));
      },
      [](const Tensor& x) {
        return x.expand({3, 2, 400, 8}).select(2, 5);
      },
      [](const Tensor& x) {
        return x.transpose(1, 2).reshape({-1, 4})[3];
      },
  };
  for (const Read& read : reads) {
    const Tensor x = leaf(rand({2, 400, 8}) * (arange(8) > 3));
    const Tensor root = sqrt(x);
    const Tensor loss = sum(sin(read(root))) + sum(read(root)) + sum(root[0][0][7]);
    const Tensor expected = gradient(loss, x);
    EXPECT_TRUE(has_values(autograd::grad({loss}, {x})[0], values_of(expected))) << &read - reads.data();
  }
}

TEST(Growth, DrawsWithReplacementSearchTheWeights) {
  EXPECT_LT(growth_of(256, [](int64_t n) { multinomial(rand({n}), n, true); }), 5.5);
  EXPECT_LT(growth_of(256, [](int64_t n) { distributions::Categorical(rand({n})).sample({n}); }), 5.5);
}

TEST(Growth, RemovedHooksLeaveNoSlotsAndTheirNumbersAreNotUsedAgain) {
  const Tensor w = leaf(ones({2}));
  std::vector<unsigned> called;
  for (unsigned k = 0; k < 300; ++k) {
    EXPECT_EQ(w.register_hook([&called, k](const Tensor& /*g*/) { called.push_back(k); }), k);
    if (k % 100 != 7) w.remove_hook(k);
  }
  EXPECT_LE(w.edge().entry->port(0).hooks.size(), 7);
  EXPECT_FAILS(w.remove_hook(8), "remove_hook", "no hook 8");
  EXPECT_FAILS(w.remove_hook(299), "remove_hook", "no hook 299");
  w.remove_hook(107);
  sum(w).backward();
  EXPECT_EQ(called, (std::vector<unsigned>{7, 207}));
}

TEST(Growth, EinsumFindsACheapOrder) {
  const Tensor m = randn({40, 40}, kFloat64) / 6;
  const Tensor v = randn({40}, kFloat64);
  const double bytes = 40 * 40 * 8;
  Tensor result;
  EXPECT_LT(WorkCount::of([&] { result = einsum("bi,bj,ij->b", {m, m, m}); }), 10 * bytes);
  EXPECT_TRUE(is_near(result, sum(matmul(m, m) * m, 1), 1e-13));
  EXPECT_LT(WorkCount::of([&] { result = einsum("ab,ef,cd,gh,bc,fg,de,h->a", {m, m, m, m, m, m, m, v}); }), bytes);
  Tensor expected = v;
  for (int k = 0; k < 7; ++k) expected = mv(m, expected);
  EXPECT_TRUE(is_near(result, expected, 1e-13));
  EXPECT_LT(WorkCount::of([&] { result = einsum("...ij,...j->...i", {unsqueeze(m, 0), m}); }), 10 * bytes);
  EXPECT_TRUE(is_near(result, matmul(m, m.t()), 1e-13));
}

TEST(Growth, AFactorThatABatchSharesIsNotExpanded) {
  for (const auto& [left, right] : std::vector<std::pair<Sizes, Sizes>>{{{24, 24}, {50, 24, 1}},
                                                                        {{50, 1, 24}, {1, 24, 24}},
                                                                        {{2, 24, 24}, {25, 2, 24, 2}},
                                                                        {{2, 1, 24, 24}, {25, 24, 1}},
                                                                        {{20, 1, 2, 30}, {20, 30, 1}}}) {
    const Tensor a = leaf(randn(left, kFloat64));
    const Tensor b = leaf(randn(right, kFloat64));
    const Tensor expected = sum(unsqueeze(a, -1) * unsqueeze(b, -3), -2);
    const Tensor seed = randn_like(expected);
    Tensor product;
    Tensors found;
    const double work = WorkCount::of([&] { found = autograd::grad({product = matmul(a, b)}, {a, b}, {seed}); });
    EXPECT_LT(work, 8 * 8 * (a.numel() + b.numel() + seed.numel())) << a.sizes();
    EXPECT_TRUE(product.is_contiguous());
    EXPECT_TRUE(is_near(product, expected, 1e-13));
    const Tensors wanted = autograd::grad({expected}, {a, b}, {seed});
    for (const size_t k : {0, 1}) EXPECT_TRUE(is_near(found[k], wanted[k], 1e-13));
  }
}

TEST(Growth, AllPairsOfRowsTakeNoMemoryForTheirElements) {
  const Tensor a = leaf(randn({30, 1, 40}));
  const Tensor b = leaf(randn({30, 40}));
  const double every_element = 30 * 30 * 40 * 4;
  Tensor found;
  EXPECT_LT(WorkCount::of([&] { found = cosine_similarity(a, b, -1); }), every_element);
  EXPECT_TRUE(is_near(found[7], cosine_similarity(a[7], b, -1), 1e-6));
  EXPECT_LT(WorkCount::of([&] { found = cdist(b, a); }), 3 * every_element);
  EXPECT_TRUE(is_near(found[7], cdist(b, a[7]), 1e-6));
}

TEST(Growth, AGaussianMixtureSolvesOnceForEachComponent) {
  const auto work = [](int64_t d) {
    const Tensor covariances = leaf(eye(d) * view(arange(1, 4), {3, 1, 1}));
    sum(distributions::MultivariateNormal(zeros({3, d}), covariances).log_prob(randn({400, 1, d}))).backward();
  };
  EXPECT_LT(growth_of(10, work), 6);
  const Tensor a = randn({3, 1, 4, 4}, kFloat64) + 4 * eye(4);
  const Tensor b = randn({2, 1, 5, 4, 2}, kFloat64);
  EXPECT_TRUE(is_near(matmul(a, linalg_solve(a, b)), expand(b, {2, 3, 5, 4, 2}), 1e-12));
}

}  // namespace
}  // namespace spool::test
