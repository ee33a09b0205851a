#include "support/check.h"

#include <thread>

namespace spool::test {
namespace {

using Drawer = std::function<Tensor(const Generator&)>;

/// What `draw` gives from the process's generator with that seed.
Tensor with_seed(uint64_t seed, const std::function<Tensor()>& draw) {
  manual_seed(seed);
  return draw();
}

TEST(Generator, GivesTheNumbersOfItsSeedAndLeavesTheProcessAlone) {
  const Tensor x = full({40}, 0.5);
  const std::vector<std::pair<Drawer, std::function<Tensor()>>> forms{
      {[](auto& g) { return rand({40}, g, kFloat64); }, [] { return rand({40}, kFloat64); }},
      {[](auto& g) { return randn({40}, g); }, [] { return randn({40}, {}); }},
      {[&](auto& g) { return rand_like(x, g); }, [&] { return rand_like(x); }},
      {[&](auto& g) { return randn_like(x, g); }, [&] { return randn_like(x); }},
      {[](auto& g) { return randint(9, {40}, g); }, [] { return randint(9, {40}); }},
      {[](auto& g) { return randint(3, 9, {40}, g); }, [] { return randint(3, 9, {40}); }},
      {[](auto& g) { return randperm(40, g); }, [] { return randperm(40); }},
      {[](auto& g) { return empty({40}).uniform_(1, 2, g); }, [] { return empty({40}).uniform_(1, 2); }},
      {[](auto& g) { return empty({40}).normal_(1, 2, g); }, [] { return empty({40}).normal_(1, 2); }},
      {[](auto& g) { return empty({40}).bernoulli_(0.5, g); }, [] { return empty({40}).bernoulli_(); }},
      {[&](auto& g) { return bernoulli(x, g); }, [&] { return bernoulli(x, 0.5); }},
      {[&](auto& g) { return normal(x, x, g); }, [&] { return x + x * randn({40}); }},
      {[](auto& g) { return normal(1, 2, {40}, g); }, [] { return empty({40}).normal_(1, 2); }},
      {[&](auto& g) { return multinomial(x, 9, true, g); }, [&] { return multinomial(x, 9, true); }}};
  for (const auto& [own, shared] : forms) {
    const Tensor expected = with_seed(7, shared);
    const Tensor before = get_rng_state();
    EXPECT_TRUE(has_same_bits(own(Generator(7)), expected));
    EXPECT_TRUE(equal(get_rng_state(), before));
  }
}

TEST(Generator, CopiesShareTheirPlace) {
  const Generator g(1);
  const std::vector<Generator> copies{g, g.clone()};
  const Tensor state = g.get_state();
  const Tensor first = rand({4}, g);
  EXPECT_FALSE(equal(rand({4}, copies[0]), first));
  EXPECT_TRUE(equal(rand({4}, copies[1]), first));
  g.set_state(state);
  EXPECT_TRUE(equal(rand({4}, g), first));
  g.set_current_seed(2);
  EXPECT_EQ(copies[0].current_seed(), 2);
  copies[1].load_state_dict(g.state_dict());
  EXPECT_TRUE(equal(rand({4}, copies[1]), rand({4}, Generator(2))));
  EXPECT_FAILS(g.set_state(ones({3})), "set_state", "[3]");
  EXPECT_FAILS(g.load_state_dict({}), "load_state_dict", "Generator");
}

TEST(Generator, AGuardServesItsOwnThreadAndScope) {
  const auto draw = [] { return dropout(nn::Linear(8, 8).weight.detach()); };
  const Tensor inner = with_seed(4, draw);
  const Tensor outer = with_seed(3, draw);
  manual_seed(4);
  const GeneratorGuard guard(Generator(3));
  {
    const GeneratorGuard nested(Generator(0));
    EXPECT_TRUE(equal(with_seed(4, draw), inner));
  }
  std::thread([&] { EXPECT_TRUE(equal(draw(), inner)); }).join();
  EXPECT_TRUE(equal(draw(), outer));
}

TEST(Generator, TransformationsDrawFromIt) {
  const Tensor x = leaf(ones({12, 3}));
  const auto run_all = [&](const std::optional<Generator>& g) {
    const ManyToOneFunction f = [&](const Tensors& in) {
      const GeneratorGuard guard(g);
      return sin(in[0] * rand_like(in[0]));
    };
    const auto step = [&](const Tensors& carry, const Tensors& row) { return std::pair(carry, Tensors{f(row)}); };
    const Graph graph = record(vmap(f), {x});
    const auto captured = capture([&](const Tensors& in) { return Tensors{f(in)}; });
    const Tensor y = stack({graph({x})[0], graph({x})[0], vmap(f)({x})[0], scan(step, {zeros({})}, {x}).second[0],
                            checkpoint(f, {x}), captured({x})[0], captured({x})[0]});
    return cat({flatten(y), flatten(gradient(y, x))}).detach();
  };
  const Tensor expected = with_seed(5, [&] { return run_all({}); });
  const Tensor before = get_rng_state();
  EXPECT_TRUE(has_same_bits(run_all(Generator(5)), expected));
  EXPECT_TRUE(equal(get_rng_state(), before));
}

TEST(Generator, AGraphKeepsItsOwnAndElseTakesTheThreads) {
  const Tensor x = zeros({4});
  const Graph own = record([g = Generator(1)](const Tensors& in) { return rand_like(in[0], g); }, {x});
  const Graph plain = record([](const Tensors& in) { return rand_like(in[0]); }, {x});
  const Generator other(2);
  const auto guarded = [&](const Tensors& in) {
    const GeneratorGuard guard(other);
    return plain(in);
  };
  const Generator twin(1);
  rand({4}, twin);  // as the recording did
  EXPECT_TRUE(equal(own({x})[0], rand({4}, twin)));
  EXPECT_TRUE(equal(guarded({x})[0], rand({4}, Generator(2))));
  EXPECT_FAILS(record(guarded, {x}), "rand_like", "another graph");
  EXPECT_FAILS(record([](const Tensors& in) { return rand_like(in[0], Generator(1)); }, {x}), "Generator", "outside");
}

TEST(Bernoulli, FollowsItsChances) {
  manual_seed(0);
  const Tensor p = tensor({0.0, 0.2, 1.0});
  const Tensor draws = bernoulli(expand(p, {20000, 3}));
  EXPECT_EQ(draws.dtype(), kFloat32);
  EXPECT_TRUE(is_near(mean(draws, 0), p, 0.01));
  EXPECT_TRUE(all(empty({9}, kBool).bernoulli_(1)).item<bool>());
  EXPECT_FAILS(bernoulli(tensor({0.5, 1.5})), "bernoulli", "1.5");
  EXPECT_FAILS(bernoulli(tensor({0, 1})), "bernoulli", "int64");
  EXPECT_FAILS(empty({2}).bernoulli_(kNan), "bernoulli_", "nan");
}

TEST(NormalDraws, BroadcastAndPassNoGradient) {
  manual_seed(0);
  const Tensor deviation = leaf(vec({0, 2}));
  const Tensor draws = normal(full({20000, 1}, 3.0, kFloat64), deviation);
  EXPECT_FALSE(draws.requires_grad());
  EXPECT_TRUE(is_near(mean(draws, 0), vec({3, 3}), 0.02));
  EXPECT_TRUE(is_near(draws.std(0), deviation, 0.02));
  EXPECT_TRUE(has_values(normal(2, zeros({1})), {2}));
  EXPECT_FAILS(normal(0, vec({1, -2})), "normal", "-2");
  EXPECT_FAILS(normal(deviation, -1), "normal", "-1");
}

}  // namespace
}  // namespace spool::test
