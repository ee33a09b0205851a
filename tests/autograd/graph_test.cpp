#include <spool/autograd/gtest.h>

#include "support/check.h"

#include <future>

namespace spool::test {
namespace {

using In = const Tensors&;

TEST(Graph, HoldsNumbersByValueAndTensorsByHandle) {
  double scale = 2;
  int calls = 0;
  const Tensor weight = leaf(vec({3}));
  const Graph graph = record([&](In in) { return ++calls, in[0] * exp(weight) * scale; }, {vec({1})});
  scale = 100;
  weight.detach().zero_();
  const Tensor y = graph({vec({5})})[0];
  y.backward();
  EXPECT_TRUE(has_values(y, {10}) && has_values(weight.grad(), {10}));
  EXPECT_EQ(calls, 1);
}

TEST(Graph, NestsAndHasDerivativesOfAnyOrder) {
  const Tensors point{vec({0.5, 2}), vec({3, -1})};
  const Graph inner =
      record(value_and_grad([](In in) { return sum(lgamma(in[0]) * cumprod(in[1], 0)); }), {vec({1, 1}), vec({1, 1})});
  const Graph outer = record([&](In in) { return inner({in[0], inner(in)[2]})[1] * in[1]; }, point);
  EXPECT_TRUE(is_near(outer(point)[0], digamma(point[0]) * cumprod(inner(point)[2], 0) * point[1], 1e-14));
  EXPECT_GRADCHECK(outer, point, {.order = 3, .under_record = true, .under_vmap = true});
}

TEST(Graph, DrawsAsThePlainFunctionDoes) {
  for (const Device device : devices()) {
    const auto f = [](In in) { return dropout(in[0], 0.5) + randn_like(in[0]) + randperm(8, in[0].options()); };
    const Tensors x{ones({8}, device)};
    const Graph graph = record(f, x);
    manual_seed(5);
    const Tensors expected{f(x), f(x)};
    manual_seed(5);
    for (const Tensor& each : expected) EXPECT_TRUE(has_same_bits(graph(x)[0], each));
  }
}

TEST(Graph, WritesToBuffersAtEachCallAndNotWhileRecording) {
  const nn::BatchNorm layer(1);
  const Tensor x = reshape(vec({9, 11}, kFloat32), {2, 1});
  const Tensor count = vec({0});
  const Graph graph = record(
      [&](In in) {
        Tensor own = zeros({2}, kFloat64);
        own[1] = count.add_(1)[0];
        return Tensors{layer(in[0]), own};
      },
      {x});
  EXPECT_TRUE(has_values(layer.running_mean, {0}));
  const Tensor first = graph({x})[1];
  EXPECT_TRUE(has_values(layer.running_mean, {1}, 1e-6));
  EXPECT_TRUE(has_values(graph({x})[1], {0, 2}) && has_values(first, {0, 1}));
}

TEST(Graph, MasksAndChecksAnewAtEachCall) {
  const Graph masked =
      record(value_and_grad([](In in) { return sum(where(in[0] > 0, sqrt(in[0]), 0)); }), {vec({1, 2})});
  EXPECT_TRUE(has_values(masked({vec({0, 4})})[1], {0, 0.25}));
  const Graph factor = record([](In in) { return linalg_cholesky(in[0]); }, {eye(2)});
  EXPECT_FAILS(factor({-eye(2)}), "linalg_cholesky", "positive definite");
  const Graph picked = record([](In in) { return in[0][argmax(in[1])]; }, {vec({1, 2}), vec({1, 0})});
  EXPECT_TRUE(has_values(picked({vec({5, 6}), vec({0, 1})})[0], {6}));
}

TEST(Graph, IsSharedByThreads) {
  const Tensor weight = leaf(vec({2}));
  const Graph graph = record([&](In in) { return sum(in[0] * weight); }, {vec({1})});
  const auto work = [&](double x) {
    for (int k = 0; k < 200; ++k) {
      EXPECT_TRUE(has_values(graph({vec({x})})[0], {2 * x}));
      graph({vec({x})})[0].backward();
    }
  };
  auto other = std::async(std::launch::async, work, 1);
  work(2);
  other.get();
  EXPECT_TRUE(has_values(weight.grad(), {600}));
}

TEST(Graph, IsPrintedAndDrawnWithoutItsDeadOps) {
  const Graph graph = record([](In in) { return sin(in[0]), exp(in[0] * 2); }, {vec({1, 2})});
  EXPECT_EQ(graph.size(), 2);
  EXPECT_EQ(detail::concat(graph),
            "graph(%0: float64 [2])\n  %2: float64 [2] = mul(%0, 2)\n  %3: float64 [2] = exp(%2)\n  return %3");
  EXPECT_NE(to_dot(graph).find("n0 -> n1"), std::string::npos);
}

TEST(Graph, RefusesWhatItCannotHold) {
  const Tensors x{vec({1, 2})};
  const Tensor weight = leaf(vec({1}));
  optim::SGD sgd({weight}, 0.1);
  EXPECT_FAILS(record([](In in) { return in[0] * in[0][0].item<double>(); }, x), "item", "reads a value on the host");
  EXPECT_FAILS(record([&](In in) { return in[0] * weight.item<double>(); }, x), "item", "reads a value on the host");
  EXPECT_FAILS(record([](In in) { return masked_select(in[0], in[0] > 1); }, x), "masked_select", "depends on data");
  EXPECT_FAILS(record([&](In in) { return sum(in[0] * weight).backward(), in[0]; }, x), "backward", "value_and_grad");
  EXPECT_THROW(record([&](In in) { return sgd.step(), in[0]; }, x), Error);
  nn::Dropout drop(0.5);
  const Graph graph = record([&](In in) { return drop(in[0]); }, x);
  EXPECT_FAILS(graph({vec({1})}), "Graph", "argument 0 is float64 [1], but was float64 [2]");
  EXPECT_FAILS(graph({ones({2})}), "Graph", "argument 0 is float32 [2]");
  EXPECT_FAILS(graph({}), "Graph", "0 arguments");
  drop.eval();
  EXPECT_FAILS(graph(x), "Graph", "training mode");
}

TEST(Graph, NeverLosesAnUpdateOfAVariableFromOutside) {
  Tensor state = vec({0});
  const Tensors x{vec({1})};
  EXPECT_FAILS(record([&](In in) { return state += in[0]; }, x), "operator+=", "from outside");
  const auto step = [&](In carry, In) { return state += carry[0], std::pair(carry, Tensors{}); };
  EXPECT_FAILS(scan(step, x, 5), "operator+=", "from outside");
  const Graph graph = record([&](In in) { return clone(state += in[0].detach()); }, x);
  EXPECT_TRUE(has_values(state, {0}));
  for (const double total : {1, 2, 3}) EXPECT_TRUE(has_values(graph(x)[0], {total}));
}

TEST(Graph, RefusesAStridedViewOfWhatItWrites) {
  const Tensor state = zeros({2, 2});
  const Graph graph = record([&](In in) { return state.add_(1), sum(in[0]); }, {state});
  EXPECT_TRUE(has_values(graph({state})[0], {4}));
  EXPECT_FAILS(graph({t(state)}), "Graph", "a strided view");
}

TEST(Graph, NoticesAThawedTensorByAnyHandle) {
  const Tensors x{ones({1, 1})};
  const Tensor weight = ones({1, 1});
  const nn::Linear layer(1, 1);
  const Graph direct = record(
      [&](In in) {
        const Tensor first = weight.detach() * in[0];
        return first + weight;
      },
      x);
  const Graph replaced = record([&](In in) { return layer.with_parameters({weight, ones({1})})(in[0]); }, x);
  const Graph nested = record(replaced, x);
  weight.requires_grad_();
  for (const Graph& graph : {direct, replaced, nested}) EXPECT_FAILS(graph(x), "Graph", "record it again");
}

}  // namespace
}  // namespace spool::test
