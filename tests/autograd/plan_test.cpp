// Graphs as plans, against the same graphs op by op.
#include <spool/autograd/plan/lowering.h>
#include <spool/core/observer.h>

#include "support/check.h"

#include <thread>

namespace spool::test {
namespace {

using In = const Tensors&;
using detail::plan::Plan;

Tensor reals(IntArrayRef shape, Dtype dtype = kFloat64) { return randn(shape, dtype); }

Plan plan_of(const ManyToManyFunction& f, In inputs) {
  std::vector<detail::View> layouts;
  for (const Tensor& x : inputs) layouts.push_back(*detail::view_of(x));
  std::optional<detail::plan::Lowered> lowered = detail::plan::lower(record(f, inputs), layouts, false);
  return lowered ? std::move(lowered->plan) : throw Error("there is no plan");
}

size_t instructions_of(const ManyToManyFunction& f, In inputs) { return plan_of(f, inputs).code->size(); }

void expect_same_bits(In found, In expected) {
  ASSERT_EQ(found.size(), expected.size());
  for (size_t k = 0; k < found.size(); ++k) EXPECT_TRUE(has_same_bits(found[k], expected[k])) << "result " << k;
}

/// Recorded at one point, and called at others.
void expect_planned_as_plain(const ManyToManyFunction& f, In examples) {
  const Graph graph = record(f, examples);
  for (int call = 0; call < 2; ++call) {
    Tensors inputs;
    for (const Tensor& x : examples) inputs.push_back(randn_like(x));
    expect_same_bits(graph(inputs), f(inputs));
  }
  plan_of(f, examples);
}

TEST(Plan, ViewsCopiesConstantsAndRepeatsCostNoInstructions) {
  const auto plain = [](In in) { return Tensors{exp(in[0]) * in[0] + 3}; };
  const auto roundabout = [](In in) {
    const Tensor x = flip(cat({flip(slice(in[0], 0, 2), 0), flip(slice(in[0], 0, 0, 2), 0)}).clone(), 0);
    return Tensors{(exp(in[0]), exp(in[0])) * in[0] + sqrt(sum(ones({9}, kFloat64))), x};
  };
  EXPECT_EQ(instructions_of(plain, {reals({4})}), 4);  // load, exp, multiply and add, store
  EXPECT_LE(instructions_of(roundabout, {reals({4})}), 8);
  expect_planned_as_plain(roundabout, {reals({4})});
}

TEST(Plan, WhatAConstantSeedLeavesOutCostsNoInstructions) {
  const auto first_row = [](int64_t rows) {
    return [rows](In in) {
      const auto products = [&](In x) {
        Tensors all{x[0][0] * x[0][1]};
        while (std::ssize(all) < rows) all.push_back(x[0][0] * exp(x[0][1] + std::ssize(all)) * x[0][1]);
        return stack(all);
      };
      return vjp(ManyToOneFunction(products), in, to(arange(rows) == 0, kFloat64));
    };
  };
  EXPECT_LE(instructions_of(first_row(20), {reals({2})}), instructions_of(first_row(1), {reals({2})}) + 2);
  expect_planned_as_plain(first_row(20), {reals({2})});
}

TEST(Plan, ALongLoopNeedsFewRegisters) {
  const auto loop = [](In in) {
    Tensor x = in[0];
    for (int step = 0; step < 1000; ++step) x = sin(x) * in[0] + 0.5;
    return Tensors{x};
  };
  const Plan plan = plan_of(loop, {reals({2})});
  EXPECT_EQ(plan.code->size(), 2002);
  EXPECT_LT(plan.frame.size(), 512);
  EXPECT_EQ(plan.stages.size(), 1);
}

TEST(Plan, SmallAndLargeValuesMeet) {
  for (const int64_t rows : {1, 31, 32, 33, 300}) {
    for (const Dtype dtype : {kFloat16, kFloat32, kFloat64}) {
      const auto cost = [](In in) {
        Tensors path{in[1]};
        for (const Tensor& row : unbind(tanh(in[0]))) path.push_back(sin(path.back() * row + flip(row, 0)));
        const Tensor all = stack(path);
        const Tensor marked = all.detach().clone();
        marked[0].mul_(marked[-1]);
        return sum(all * marked * in[1]) + amax(all) + sum(where(all[-1] > 0, all[-1], all[0] / sum(in[0])));
      };
      expect_planned_as_plain(value_and_grad(cost), {reals({rows, 2}, dtype), reals({2}, dtype)});
    }
  }
}

TEST(Plan, ShortRowsAreStoredByColumns) {
  const auto cost = [](In in) {
    const Tensor a = in[0] / sqrt(sum(in[0] * in[0], 1, true));
    const Tensors u = unbind(a, 1);
    const Tensor turned = stack({u[1] * u[2], u[0] - u[2], u[1]}, 1) * in[1] + flip(a, 1);
    return sum(sum(slice(turned, 1, 0, 3, 2) / (2 + abs(slice(turned, 1, 1, 2))), 0)) + sum(mean(turned, 1) * u[0]);
  };
  for (const Dtype dtype : {kBFloat16, kFloat32, kFloat64}) {
    for (const int64_t rows : {255, 256, 1001})
      expect_planned_as_plain(value_and_grad(cost), {reals({rows, 3}, dtype), reals({3}, dtype)});
  }
  const std::string text = describe(plan_of(value_and_grad(cost), {reals({300, 3}), reals({3})}));
  EXPECT_PRED_FORMAT2(::testing::IsSubstring, "[3, 300]", text);
}

TEST(Plan, ResultsAreNewAndShareWhatThePlainOnesShare) {
  const auto f = [](In in) {
    const Tensor y = in[0] * 2;
    return Tensors{y, y.t(), in[0][1], in[0] * 2, ones({2}), y.clone()};
  };
  for (const int64_t side : {2, 20}) {
    const Tensor x = reals({side, side});
    const Graph graph = record(f, {x});
    const Tensors first = graph({x});
    first[0].zero_();
    first[4].zero_();
    expect_same_bits({first[1], first[3], first[5]}, {zeros_like(x), x * 2, x * 2});
    EXPECT_EQ(first[2].data_ptr(), x[1].data_ptr());
    expect_same_bits(graph({x}), f({x}));
  }
}

TEST(Plan, ACheckThrowsWhatItThrowsPlainly) {
  const Tensor sound = eye(2, kFloat64);
  const Graph inverse = record([](In in) { return linalg_inv(in[0]); }, {sound});
  EXPECT_FAILS(inverse({ones({2, 2}, kFloat64)}), "linalg_inv", "pivot 2");
  const Tensor suspect = tensor({{1.0, 1.0}, {1.0, 1.0 + 1e-7}}, kFloat64);
  expect_same_bits({inverse({suspect})[0], inverse({sound})[0]}, {linalg_inv(suspect), sound});

  for (const int64_t size : {3, 300}) {
    const Graph density = record([](In in) { return distributions::Normal(0, in[0]).log_prob(1.0); }, {ones({size})});
    const Tensor scale = ones({size});
    scale[2] = -4;
    EXPECT_FAILS(density({scale}), "Normal", "-4");
    const Graph pick = record([](In in) { return index_select(in[0], 0, in[1]); }, {scale, tensor({1})});
    EXPECT_FAILS(pick({scale, tensor({777})}), "index_select", "777");
  }
}

TEST(Plan, ItsGradientFollowsWhatIsWantedAndSeeded) {
  for (const int64_t rows : {4, 400}) {
    const Tensor weights = leaf(reals({3, 5}).t());
    const auto f = [&](In in) {
      const Tensor h = tanh(matmul(in[0], weights));
      return Tensors{sum(log1p(h * h) * in[1]), h, exp(in[1]).detach(), sqrt(relu(h))};
    };
    const Graph graph = record(f, {reals({rows, 5}), reals({3})});
    for (unsigned choice = 0; choice < 32; ++choice) {
      const Tensors inputs{reals({rows, 5}).requires_grad_((choice & 1) != 0),
                           reals({3}).requires_grad_((choice & 2) != 0)};
      const Tensor seed = relu(reals({rows, 3}));
      const auto gradients = [&](In out) {
        EXPECT_FALSE(out[2].requires_grad());
        Tensors wanted{weights};
        if ((choice & 4) != 0 && inputs[0].requires_grad()) wanted.push_back(inputs[0]);
        return detail::pull_back({out[0], out[(choice & 8) != 0 ? 1 : 3]},
                                 {(choice & 16) != 0 ? Tensor() : ones_like(out[0]), seed}, wanted, false);
      };
      const Tensors found = gradients(graph(inputs));
      const Tensors expected = gradients(f(inputs));
      for (size_t k = 0; k < found.size(); ++k) EXPECT_TRUE(is_near(found[k], expected[k], 1e-13)) << choice;
    }
  }
}

TEST(Plan, ACallIsOneOpOnTheTape) {
  const Tensor x = leaf(reals({3}));
  const Tensor y = record([](In in) { return sum(sin(in[0]) * in[0]); }, {x})({x})[0];
  EXPECT_STREQ(y.impl().edge.entry->op().name, "Graph");
  EXPECT_EQ(y.impl().edge.entry->inputs()[0].entry.get(), x.impl().edge.entry.get());
}

TEST(Plan, AFinalZeroStaysFinalAcrossAGraph) {
  const Graph root = record([](In in) { return sqrt(in[0]) * 2; }, {vec({1, 1})});
  const Graph picks = record([](In in) { return sum(where(in[0] > 0, in[0], 0)) * 2; }, {vec({1, 1})});
  for (int call = 0; call < 2; ++call) {
    const Tensor x = leaf(vec({0, 4}));
    EXPECT_TRUE(has_values(gradient(root({x})[0][1], x), {0, 0.5}));
    EXPECT_TRUE(has_values(gradient(picks({sqrt(x)})[0], x), {0, 0.5}));
    EXPECT_TRUE(isnan(gradient(sum(cos(root({x})[0])), x)[0]).item<bool>());
  }
}

TEST(Plan, OpsThatNeedTheHostLieBetweenPlans) {
  const Tensor calls = zeros({}, kFloat64);
  const auto f = [&](In in) {
    const Tensor scratch = zeros({4}, kFloat64);
    const Tensor half = slice(scratch, 0, 2);
    const Tensor y = dropout(sin(in[0]) * 2 + calls, 0.3);
    half.add_(slice(y.detach(), 0, 0, 2));
    calls.add_(1);
    return Tensors{sum(exp(y) * scratch + calls)};
  };
  const Tensor x = leaf(reals({4}));
  const Graph graph = record(f, {x});
  const auto three_calls = [&](const ManyToManyFunction& g) {
    manual_seed(3);
    calls.zero_();
    Tensors seen;
    for (int call = 0; call < 3; ++call) seen.push_back(gradient(seen.emplace_back(g({x})[0]), x));
    return seen;
  };
  expect_same_bits(three_calls(graph), three_calls(f));
}

TEST(Plan, ThreadsShareOneAndTheirNumberMayChange) {
  const auto f = value_and_grad([](In in) { return sum(exp(in[0] * sum(in[1])) * in[0]); });
  const Graph graph = record(f, {reals({20000}), reals({3})});
  const auto work = [&](double scale) {
    const Tensors inputs{full({20000}, scale, kFloat64), full({3}, scale, kFloat64)};
    const Tensors expected = f(inputs);
    for (int call = 0; call < 30; ++call) expect_same_bits(graph(inputs), expected);
  };
  for (const int count : {1, 3}) {
    const ThreadCount threads(count);
    std::thread other(work, 0.1);
    work(0.2);
    other.join();
  }
}

TEST(Plan, AScanGivesTheBitsOfItsLoop) {
  for (const int64_t width : {2, 100}) {
    const Tensor move = reals({width});
    const auto step = [&](In carry, In x) {
      return std::pair(Tensors{carry[1], tanh(carry[0] * move + x[0]), carry[2] + 1}, Tensors{carry[1], x[0], move});
    };
    for (const int64_t length : {8, 9}) {
      const Tensors start{reals({width}), reals({width}), zeros({}, kInt64)};
      const Tensor xs = reals({width, length}).t();
      Tensors carry = start;
      Tensors firsts(length);
      for (int64_t at = length - 1; at >= 0; --at)
        std::tie(firsts[at], carry) = std::pair(carry[1], step(carry, {xs[at]}).first);
      const auto [last, stacked] = scan(step, start, {xs}, true);
      expect_same_bits(last, carry);
      expect_same_bits(stacked, {stack(firsts), xs, expand(move, {length, width})});
    }
  }
}

TEST(Plan, AScanThrowsAtTheStepThatFailsItsCheck) {
  const auto step = [](In carry, In) {
    return std::pair(Tensors{carry[0] - 1}, Tensors{distributions::Exponential(carry[0]).log_prob(1.0)});
  };
  EXPECT_FAILS(scan(step, {full({}, 20.5)}, 30), "Exponential", "-0.5");
}

}  // namespace
}  // namespace spool::test
