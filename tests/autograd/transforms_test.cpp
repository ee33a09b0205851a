#include <spool/autograd/gtest.h>

#include "support/check.h"

namespace spool::test {
namespace {

using In = const Tensors&;
using Pair = std::pair<Tensors, Tensors>;

TEST(Vmap, TakesOtherAxesAndSharedArgumentsAndNests) {
  const Tensor a = randn({3, 4}, kFloat64);
  const Tensor b = randn({4, 5}, kFloat64);
  const auto row_by_columns = vmap([](In in) { return dot(in[0], in[1]); }, {.in_dims = {std::nullopt, 1}});
  EXPECT_TRUE(
      is_near(vmap(row_by_columns, {.in_dims = {0, std::nullopt}, .out_dim = -1})({a, b})[0], t(mm(a, b)), 1e-14));
  EXPECT_EQ(vmap([](In in) { return sum(in[0]); })({zeros({0, 3})})[0].sizes(), Shape({0}));
  EXPECT_TRUE(has_values(vmap([](In) { return vec({7}); })({zeros({2})})[0], {7, 7}));
}

TEST(Vmap, GivesEachExampleTheGradientsOfAModel) {
  for (const Device device : devices()) {
    nn::Sequential model(nn::Linear(3, 4), nn::Tanh(), nn::Linear(4, 2));
    model.to(device);
    const Tensor xs = randn({5, 3}, device);
    const Tensor labels = tensor({0, 1, 1, 0, 1}, device);
    const Tensors each = vmap([&](In in) {
      return value_and_grad([&](In p) { return cross_entropy_loss(model.with_parameters(p)(in[0]), in[1]); })(
          model.parameters());
    })({xs, labels});
    for (int64_t n = 0; n < 5; ++n) {
      const Tensors expected = autograd::grad({cross_entropy_loss(model(xs[n]), labels[n])}, model.parameters());
      for (size_t k = 0; k < expected.size(); ++k) EXPECT_TRUE(is_near(each[k + 1][n], expected[k], 1e-6));
    }
  }
}

TEST(Vmap, GivesEachExampleItsOwnDrawsMemoryAndChecks) {
  for (const Device device : devices()) {
    const Tensors draws = vmap([](In in) {
      return Tensors{rand({}, in[0].options()), dropout(ones({64}, in[0].options())), randperm(20, in[0].device())};
    })({zeros({2}, device)});
    for (const Tensor& each : draws) EXPECT_FALSE(equal(each[0], each[1]));
  }
  const auto written = [](In in) {
    Tensor own = zeros({2}, kFloat64);
    own[1] = in[0];
    return own;
  };
  EXPECT_TRUE(has_values(vmap(written)({vec({3, 4})})[0], {0, 3, 0, 4}));
  EXPECT_THROW(vmap([](In in) { return linalg_cholesky(in[0]); })({stack({eye(2), -eye(2)})}), DomainError);
}

TEST(Transforms, TakeTensorsOnSeveralDevices) {
  for (const Device device : devices()) {
    const Tensor near = leaf(randn({3}, kFloat64));
    const Tensor far = leaf(randn({3}, kFloat64).to(device));
    const ManyToManyFunction f = [&](In in) { return Tensors{sin(near).to(device) * far * in[0] + sum(exp(near))}; };
    const Tensor x = randn({3}, far.options());
    const auto slopes = [&](const Tensor& y) { return autograd::grad({sum(y)}, {near, far}); };
    const Tensors expected = slopes(f({x})[0]);
    const auto step = [&](In, In each) { return Pair{{}, f(each)}; };
    for (const Tensor& y : {record(f, {x})({x})[0], checkpoint(f, {x})[0], vmap(f)({unsqueeze(x, 0)})[0],
                            scan(step, {}, {expand(x, {9, 3})}).second[0] / 9}) {
      const Tensors found = slopes(y);
      for (const size_t k : {0, 1}) EXPECT_TRUE(is_near(found[k], expected[k], 1e-14));
    }
  }
}

TEST(Vmap, KeepsFinalZerosApartFromOthers) {
  const auto slope = [](const ManyToOneFunction& f) { return vmap(value_and_grad(f))({vec({4, 0})})[1]; };
  EXPECT_TRUE(has_values(slope([](In in) { return where(in[0] > 0, sqrt(in[0]), 0); }), {0.25, 0}));
  EXPECT_TRUE(has_values(slope([](In in) { return cos(sqrt(in[0])); }), {-std::sin(2) / 4, kNan}, 1e-15));
}

TEST(Vmap, LoopsOverAUsersOp) {
  const auto cube = define_op(
      "cube", [](In in) { return pow(in[0], 3); },
      [](In in, const Tensor&, const Tensor& g) { return Tensors{3 * square(in[0]) * g}; });
  EXPECT_GRADCHECK(cube, {vec({1, 2})}, {.order = 2, .under_record = true, .under_vmap = true});
}

TEST(Vmap, RefusesBadArguments) {
  const auto first = [](In in) { return in[0]; };
  const Tensor total = vec({0});
  EXPECT_FAILS(vmap(first)({ones({2}), ones({3})}), "vmap", "argument 1 has 3 examples");
  EXPECT_FAILS(vmap(first)({ones({})}), "vmap", "0-d");
  EXPECT_FAILS(vmap(first, {.in_dims = {0, 0}})({ones({2})}), "vmap", "2 entries for 1 arguments");
  EXPECT_FAILS(vmap([](In in) { return in[0] * in[0].item<double>(); })({ones({2})}), "item", "under vmap");
  EXPECT_FAILS(vmap([&](In in) { return total.add_(in[0]); })({vec({1, 2})}), "add_", "from outside");
}

/// A recurrent network of (weights, start, sequence).
Tensors by_scan(In in, bool reverse = false) {
  const auto step = [&](In h, In x) {
    const Tensor next = tanh(mv(in[0], h[0]) + x[0]);
    return Pair{{next, h[1] + 1}, {sum(next) * h[1]}};
  };
  const auto [last, stacked] = scan(step, {in[1], zeros({}, in[1].options().dtype(kInt64))}, {in[2]}, reverse);
  return {last[0], stacked[0]};
}

TEST(Scan, IsALoopInEitherDirection) {
  for (const Device device : devices()) {
    const auto options = TensorOptions(kFloat64).device(device);
    const Tensors in{leaf(randn({2, 2}, options)), leaf(randn({2}, options)), leaf(randn({4, 2}, options))};
    Tensor h = in[1];
    Tensors sums;
    for (const Tensor& x : unbind(in[2])) sums.push_back(sum(h = tanh(mv(in[0], h) + x)) * std::ssize(sums));
    const Tensor expected = cat({h, stack(sums)});
    const Tensors back = by_scan({in[0], in[1], flip(in[2], 0)}, true);
    for (const Tensor& found : {cat(by_scan(in)), cat({back[0], flip(back[1], 0)})}) {
      EXPECT_TRUE(is_near(found, expected, 1e-14));
      for (const Tensor& x : in) EXPECT_TRUE(is_near(gradient(sin(found), x), gradient(sin(expected), x), 1e-13));
    }
  }
}

TEST(Scan, HasDerivativesOfAnyOrderUnderRecordAndVmap) {
  EXPECT_GRADCHECK([](In in) { return by_scan(in); }, {randn({2, 2}), randn({2}), randn({3, 2})},
                   {.order = 3, .under_record = true, .under_vmap = true});
  const auto [last, stacked] = scan([](In h, In) { return Pair{{h[0] * 2}, {h[0]}}; }, {vec({3})}, 0);
  EXPECT_TRUE(has_values(last[0], {3}) && stacked[0].sizes() == Shape({0, 1}));
}

TEST(Scan, DrawsAtEachStepAndTheSameOnTheWayBack) {
  const Tensor x = leaf(vec({1}));
  const auto [last, path] = scan([](In h, In) { return Pair{{h[0] * rand_like(h[0])}, {h[0]}}; }, {x}, 3);
  EXPECT_FALSE(allclose(path[0][2] / path[0][1], path[0][1]));
  EXPECT_TRUE(is_near(gradient(last[0], x), last[0], 1e-15));
}

TEST(Scan, HasAGradientInsideAnotherRecording) {
  const Tensor w = leaf(vec({0.5}));
  const ManyToManyFunction twice = [&](In carry) {
    return scan([&](In c, In) { return Pair{{c[0] * w}, {}}; }, carry, 2).first;
  };
  const Tensor fourth = scan([&](In c, In) { return Pair{twice(c), {}}; }, {vec({1})}, 2).first[0];
  EXPECT_TRUE(has_values(gradient(fourth, w), {0.5}));
  EXPECT_TRUE(has_values(gradient(gradient(fourth, w), w), {3}));
  const ManyToManyFunction slope = [&](In in) { return autograd::grad(twice(in), in); };
  EXPECT_TRUE(has_values(record(slope, {vec({1})})({vec({2})})[0], {0.25}));
  EXPECT_TRUE(has_values(vmap(slope)({leaf(view(vec({1, 2}), {2, 1}))})[0], {0.25, 0.25}));
}

TEST(Transforms, RefuseAHookOnAnyValueOfAStepOrAnExample) {
  const Tensor w = leaf(vec({2}));
  const auto hooked = [](const Tensor& x) { return x.register_hook([](const Tensor& g) { return g / 2; }), x; };
  const auto on_carry = [&](In c, In) { return Pair{{hooked(c[0]) * 3}, {}}; };
  const auto on_shared = [&](In c, In) { return Pair{{c[0] + hooked(w * 1)}, {}}; };
  EXPECT_FAILS(scan(on_carry, {w * 1}, 3), "register_hook", "under scan");
  EXPECT_FAILS(scan(on_shared, {vec({1})}, 3), "register_hook", "under scan");
  EXPECT_FAILS(vmap([&](In in) { return in[0] + hooked(w * 1); })({vec({1, 2})}), "register_hook", "under vmap");
}

TEST(Scan, KeepsOnlyItsCarries) {
  const auto step = [](In h, In) { return Pair{{sin(exp(cos(h[0])))}, {}}; };
  EXPECT_NE(to_dot(scan(step, {leaf(ones({250}))}, 10).first[0]).find("10.0 kB saved in all"), std::string::npos);
}

TEST(Scan, LooksUpInASharedTable) {
  const Tensor words = tensor({{3, 7}, {7, 7}, {0, 39}, {3, 1}, {2, 2}, {5, 7}, {9, 8}, {3, 3}, {1, 0}});
  const auto through = [&](bool scans, bool reads_all) {
    return [=](const Tensors& in) {
      const auto step = [&](const Tensors& h, const Tensors& x) {
        const Tensor next_word = argmax(h[0], 1) * 9;  // known only as the steps go
        Tensor next = tanh(h[0] * embedding(in[0], x[0]) + in[0].index({next_word, indexing::Slice()}));
        next = next + index_select(in[1], 1, x[0]).t() + in[0].index({x[0], remainder(x[0], 3)}).unsqueeze(1);
        return std::pair<Tensors, Tensors>{{reads_all ? next * mean(in[0] * sum(next)) : next}, {}};
      };
      Tensors h{in[2]};
      for (int64_t t = 0; t < words.size(0) && !scans; ++t) h = step(h, {words[t]}).first;
      return sum(sin(scans ? scan(step, h, {words}).first[0] : h[0]));
    };
  };
  const Tensors in{leaf(randn({40, 3}, kFloat64)), leaf(randn({3, 40}, kFloat64)), leaf(randn({2, 3}, kFloat64))};
  for (const bool reads_all : {false, true}) {
    const auto derivatives = [&](bool scans) {
      const Tensors first = autograd::grad({through(scans, reads_all)(in)}, in, {}, true, true);
      Tensors all = autograd::grad({sum(square(first[0])) + sum(square(first[1]))}, in);
      all.insert(all.end(), first.begin(), first.end());
      return all;
    };
    const Tensors scanned = derivatives(true);
    const Tensors looped = derivatives(false);
    for (size_t k = 0; k < looped.size(); ++k) EXPECT_TRUE(allclose(scanned[k], looped[k], 1e-10, 1e-12)) << k;
  }
}

TEST(Scan, LookupsGoInBlocksOfSteps) {
  const Tensor words = randint(3000, {75, 300});  // so a block has 35 steps
  const Tensors in{leaf(randn({3000, 100}, kFloat64)), leaf(randn({75, 100}, kFloat64)), leaf(randn({100}, kFloat64))};
  const auto step = [&](const Tensors& h, const Tensors& x) {
    const Tensor next = h[0] + sin(h[0] + x[1]) * mean(embedding(in[0], x[0]), 0);
    return std::pair<Tensors, Tensors>{{next}, {dot(next, x[1])}};
  };
  for (const bool reverse : {false, true}) {
    Tensors h{in[2]};
    Tensor total = zeros({}, kFloat64);
    for (int64_t k = 0; k < 75; ++k) {
      const int64_t t = reverse ? 74 - k : k;
      const auto [next, stacked] = step(h, {words[t], in[1][t]});
      h = next;
      total = total + square(stacked[0]);
    }
    const Tensors looped = autograd::grad({total}, in);
    const Tensors scanned = autograd::grad({sum(square(scan(step, {in[2]}, {words, in[1]}, reverse).second[0]))}, in);
    for (size_t k = 0; k < in.size(); ++k) EXPECT_TRUE(is_near(scanned[k], looped[k], 1e-12)) << reverse << k;
  }
}

TEST(Scan, LookupsCostTheirRowsAndKeepFinalZeros) {
  const Tensor squares = leaf(arange(1 << 20, kFloat64).unsqueeze(1));
  const Tensor table = sqrt(squares);  // infinitely steep in row 0, which no step reads
  const auto step = [&](const Tensors& total, const Tensors& x) {
    return std::pair<Tensors, Tensors>{{total[0] + embedding(table, x[0])}, {}};
  };
  // With a whole gradient at each step, this would take minutes.
  const Tensor found = gradient(sum(scan(step, {zeros({1}, kFloat64)}, {full({200000}, 4, kInt64)}).first[0]), squares);
  EXPECT_TRUE(has_values(found.slice(0, 0, 6), {0, 0, 0, 0, 50000, 0}));
}

TEST(Scan, KeepsFinalZerosApartFromOthers) {
  const Tensor x = leaf(vec({0, 16}));
  const Tensor root = scan([](In h, In) { return Pair{{sqrt(h[0])}, {}}; }, {x}, 2).first[0];
  EXPECT_TRUE(has_values(gradient(root[1], x), {0, 1.0 / 32}));
  EXPECT_TRUE(std::isnan(values_of(gradient(cos(root), x))[0]));
}

TEST(Scan, RefusesBadArguments) {
  const auto grows = [](In h, In) { return Pair{{cat({h[0], h[0]})}, {}}; };
  EXPECT_FAILS(scan(grows, {ones({1})}, 2), "scan", "carry 0 is float32 [1], but the step makes it float32 [2]");
  EXPECT_FAILS(scan(grows, {ones({1})}, -1), "scan", "-1 is negative");
  EXPECT_FAILS(scan(grows, {ones({1})}, {ones({2}), ones({3})}), "scan", "sequence 1 has 3 steps");
}

}  // namespace
}  // namespace spool::test
