// Each trap runs one script twice, plainly and captured, and all that the script saw must be the same bits.
#include "support/check.h"

#include <thread>

namespace spool::test {
namespace {

using In = const Tensors&;
using Function = std::function<Tensors(In)>;

struct Script {
  bool is_captured;
  Tensors seen{};
  std::vector<CapturedFunction> functions{};

  Function wrap(const Function& function) { return is_captured ? functions.emplace_back(capture(function)) : function; }
  void see(In tensors) {
    for (const Tensor& each : tensors) seen.push_back(each.defined() ? each.detach().clone() : zeros({0}));
  }
};

/// Of the function that was wrapped last, which must have been replayed.
CaptureStatistics compare(const std::function<void(Script&)>& script) {
  const HoldFrom all(0);
  std::array<Script, 2> runs{{{false}, {true}}};
  for (Script& run : runs) {
    manual_seed(5);
    script(run);
    run.see({get_rng_state()});
  }
  EXPECT_EQ(runs[0].seen.size(), runs[1].seen.size());
  for (size_t k = 0; k < runs[0].seen.size(); ++k) EXPECT_TRUE(has_same_bits(runs[1].seen.at(k), runs[0].seen[k])) << k;
  CaptureStatistics counts = runs[1].functions.back().statistics();
  EXPECT_GT(counts.replays, 0) << counts.reason;
  return counts;
}

Tensor noise(IntArrayRef shape, Dtype dtype = kFloat32) {
  return randn(shape, TensorOptions(dtype).device(devices().back()));
}
Tensors batch(int64_t rows = 8) { return {noise({rows, 3}), randint(2, {rows}, devices().back())}; }

template <class Optimizer = optim::AdamW>
struct Trainer {
  template <class... Options>
  explicit Trainer(Options... options) : optimizer(net.to(devices().back()).parameters(), options...) {}

  Function step() {
    return [this](In in) {
      optimizer.zero_grad();
      const Tensor loss = cross_entropy_loss(net(in[0].to(net.parameters()[0].dtype())), in[1]);
      loss.backward();
      optimizer.step();
      return Tensors{loss};
    };
  }

  nn::Sequential net{nn::Linear(3, 4), nn::BatchNorm(4), nn::Tanh(), nn::Dropout(0.2), nn::Linear(4, 2)};
  Optimizer optimizer;
};

TEST(Capture, PlansATrainingStepOnceForEachShapeAndMode) {
  const CaptureStatistics counts = compare([](Script& s) {
    Trainer t(0.1);
    const Function step = s.wrap(t.step());
    for (int epoch = 0; epoch < 4; ++epoch) {
      t.net.train(epoch != 2);
      t.optimizer.set_lr(0.1 / (epoch + 1));
      for (const int64_t rows : {8, 8, 8, 3}) s.see(step(batch(rows)));
      s.see(t.net.parameters());
      s.see(t.net.buffers());
      s.see({t.net.parameters()[0].grad(), t.optimizer.state_dict().at("0.step")});
    }
  });
  EXPECT_LE(counts.recordings, 5);  // and once more, since the first step makes the optimizer's state
  EXPECT_EQ(counts.recordings + counts.replays, 16);
}

TEST(Capture, FollowsOptimizersSchedulesAndSixteenBits) {
  compare([](Script& s) {
    Trainer<optim::SGD> t(optim::SGDOptions(0.1).momentum(0.9).dampening(0.5));
    t.net.to(kBFloat16);
    optim::Scheduler schedule(t.optimizer, optim::cosine_decay(9));
    const Function step = s.wrap([&](In in) {
      t.net.train();
      t.net.zero_grad();
      cross_entropy_loss(t.net(in[0].to(kBFloat16)), in[1]).backward();
      const Tensor norm = clip_gradients_(t.net.parameters(), 0.5);
      t.optimizer.step();
      schedule.step();
      return Tensors{norm};
    });
    for (int k = 0; k < 9; ++k) {
      if (k == 5) static_cast<optim::SGDOptions&>(t.optimizer.param_groups()[0].options()).momentum(0.5);
      t.net.eval();
      s.see(step(batch()));
      s.see({t.net.parameters()[0], tensor({t.optimizer.lr(), t.net.is_training() ? 1.0 : 0.0})});
    }
  });
}

TEST(Capture, SeesWeightsThatAreChangedLoadedFrozenOrMoved) {
  compare([](Script& s) {
    Trainer t(0.1);
    Trainer other(0.3);
    other.step()(batch());
    const Function step = s.wrap(t.step());
    StateDict held;
    for (const std::function<void()>& change : std::vector<std::function<void()>>{
             [] {}, [&] { t.net.parameters()[0].detach().mul_(2); },
             [&] { t.net.load_state_dict(other.net.state_dict()); },
             [&] { held = t.optimizer.state_dict(), t.optimizer.load_state_dict(other.optimizer.state_dict()); },
             [&] { t.net.parameters()[1].requires_grad_(false); }, [&] { t.net.parameters()[1].requires_grad_(); },
             [&] { t.net.parameters()[0].register_hook([](const Tensor& g) { return -g; }); },
             [&] { t.net.to(kFloat64); }}) {
      change();
      for (int k = 0; k < 2; ++k) s.see(step(batch()));
      s.see(t.net.parameters());
    }
  });
}

TEST(Capture, TakesOtherStridesDtypesAndAliases) {
  compare([](Script& s) {
    const Tensor own = noise({3, 3});
    const Function f = s.wrap([&](In in) { return Tensors{exp(in[0]) * in[1] + own, in[0][1], in[2]}; });
    for (int round = 0; round < 2; ++round) {
      const Tensor x = noise({3, 3});
      for (In in : std::vector<Tensors>{{own, own, {}},
                                        {x, x, {}},
                                        {x, noise({3, 3}), {}},
                                        {x.t(), x, {}},
                                        {x, own, {}},
                                        {x.to(kFloat64), x, own}})
        s.see(f(in));
    }
  });
}

TEST(Capture, WritesToArgumentsWhateverTheyShare) {
  compare([](Script& s) {
    const Tensor own = noise({6});
    const Function f = s.wrap([&](In in) {
      const Tensor before = in[1].clone();
      in[0].add_(1);
      return Tensors{before * in[1] + slice(own, 0, 0, 3)};
    });
    for (int round = 0; round < 3; ++round) {
      const Tensor x = noise({6});
      for (In in : std::vector<Tensors>{
               {noise({3}), noise({3})}, {slice(x, 0, 0, 3), slice(x, 0, 1, 4)}, {slice(own, 0, 1, 4), noise({3})}}) {
        s.see(f(in));
        s.see({in[0], x, own});
      }
    }
  });
}

TEST(Capture, ResultsLastAndMayBeFedBack) {
  const CaptureStatistics counts = compare([](Script& s) {
    const Function f = s.wrap([](In in) {
      return Tensors{sin(in[0]) + tensor(std::vector<float>{1, 2}).to(in[0].device()), tensor({4, 5})};
    });
    Tensors kept{noise({2})};
    for (int k = 0; k < 6; ++k) {
      const Tensors results = f({kept.back()});
      s.see(results);
      results[1].zero_();
      kept.push_back(results[0]);
    }
    s.see(kept);
  });
  EXPECT_EQ(counts.replays, 5);
}

TEST(Capture, DrawsWhatThePlainFunctionDraws) {
  compare([](Script& s) {
    const Tensor a = leaf(noise({5}).abs() + 1);
    const Function f = s.wrap([&](In) {
      rand({7});  // dead, but the generator moves on
      const Tensor y = checkpoint([](In in) { return dropout(exp(in[0])); }, {distributions::Gamma(a, 2).rsample()});
      return Tensors{y, autograd::grad({sum(y)}, {a})[0], randperm(9), distributions::Poisson(a).sample(),
                     multinomial(a, 2)};
    });
    for (int k = 0; k < 4; ++k) s.see(f({}));
    const Function seeded = s.wrap([](In) { return manual_seed(3), Tensors{rand({2})}; });
    for (int k = 0; k < 3; ++k) s.see({seeded({})[0], rand({1})});
    EXPECT_TRUE(!s.is_captured || s.functions[0].statistics().replays > 0) << s.functions[0];
  });
}

TEST(Capture, GradientsAddUpOverCalls) {
  compare([](Script& s) {
    Trainer t(0.1);
    const Function add = s.wrap([&](In in) { return cross_entropy_loss(t.net(in[0]), in[1]).backward(), Tensors(); });
    const Tensor weight = t.net.parameters()[0];
    for (int k = 0; k < 12; ++k) {
      const Tensor held = k == 7 ? weight.grad() : Tensor();
      add(batch());
      s.see({held, weight.grad()});
      if (k % 3 != 2) continue;
      t.optimizer.step();
      t.optimizer.zero_grad(k != 8);
    }
  });
}

TEST(Capture, ALateErrorIsThePlainOneAndChangesTheSame) {
  compare([](Script& s) {
    Trainer t(0.1);
    const Function step = s.wrap([&](In in) {
      const distributions::Normal checked(0, in[2]);
      return t.step()(in);
    });
    for (int k = 0; k < 8; ++k) {
      Tensors in = batch();
      in.push_back(vec({k == 5 ? -1.0 : 1.0}));
      if (k == 3) in[1][2] = 9;
      if (k == 3 || k == 5)
        EXPECT_FAILS(step(in)[0].item(), k == 3 ? "cross_entropy_loss" : "Normal", k == 3 ? "9" : "-1");
      else
        s.see(step(in));
      s.see(t.net.parameters());
    }
  });
}

TEST(Capture, AnExceptionWhileRecordingLeavesNoPlan) {
  compare([](Script& s) {
    bool throws = true;
    const Function f = s.wrap([&](In in) {
      const Tensor y = exp(in[0]);
      if (std::exchange(throws, false)) throw std::runtime_error("the user's");
      return Tensors{y * 2};
    });
    EXPECT_THROW(f({noise({2})}), std::runtime_error);
    for (int k = 0; k < 3; ++k) s.see(f({noise({2})}));
  });
}

TEST(Capture, Nests) {
  compare([](Script& s) {
    const Function inner = s.wrap([](In in) { return Tensors{sin(in[0])}; });
    const Function outer = s.wrap([&](In in) {
      const Tensor x = leaf(in[0]);
      return autograd::grad({sum(inner({x * x})[0])}, {x});
    });
    for (int k = 0; k < 3; ++k) s.see({inner({noise({2})})[0], outer({noise({2})})[0]});
  });
}

TEST(Capture, TheHostMayReadAndKeepWhatItLikes) {
  Tensor kept;
  std::array<float, 3> memory{};
  for (const Function& function : std::vector<Function>{
           [](In in) { return Tensors{in[0] * sum(in[0]).item<float>()}; },
           [](In in) { return Tensors{masked_select(exp(in[0]), abs(in[0]) > 0)}; },
           [](In in) { return Tensors{full({1}, *exp(in[0]).cpu().data_ptr<float>())}; },
           [](In in) { return Tensors{full({1}, std::hash<std::string>()(detail::concat(exp(in[0]))) % 1000)}; },
           [&](In in) {
             const Tensor before = from_blob(memory.data(), {3}) + exp(in[0]).cpu();
             return memory[0] += 1, Tensors{before};
           },
           [](In in) {
             const Tensor total = empty({});
             const float* early = total.data_ptr<float>();
             total.copy_(sum(in[0]));
             return Tensors{in[0] / *early};
           },
           [](In in) {
             const Tensor x = in[0].cpu().clone();
             const Tensor before = x * 2;
             *x.data_ptr<float>() = 7;
             return Tensors{before, x * 2};
           },
           [&](In in) { return Tensors{kept = kept + in[0]}; },
           [&](In in) { return Tensors{std::exchange(kept, in[0].detach()) * 2}; },
           [](In in) { return autograd::grad({sum(exp(in[0].requires_grad_()))}, in); }}) {
    compare([&](Script& s) {
      kept = noise({3});
      memory = {};
      const Function f = s.wrap(function);
      for (int k = 0; k < 3; ++k) s.see(f({noise({3})}));
    });
  }
}

TEST(Capture, NumbersWindowsAndDrawsMayChangeWithNoNewPlan) {
  const CaptureStatistics counts = compare([](Script& s) {
    const Tensor data = noise({40, 3});
    std::array<Tensor, 2> buffers{noise({4, 3}), noise({4, 3})};
    int64_t call = 0;
    const Function f = s.wrap([&](In) {
      buffers[1].copy_(dropout(narrow(data, 0, 4 * call, 4), 0.05 * static_cast<double>(call + 1)) + buffers[0]);
      return Tensors{sum(buffers[1] * (0.1 * static_cast<double>(call)))};
    });
    for (; call < 10; ++call, std::swap(buffers[0], buffers[1])) s.see(f({}));
  });
  EXPECT_EQ(counts.replays, 9);
}

TEST(Capture, FollowsABranchOnACounter) {
  compare([](Script& s) {
    Trainer t(0.1);
    int call = 0;
    const Function step = s.wrap([&](In in) {
      cross_entropy_loss(t.net(in[0]), in[1]).backward();
      if (call % 4 == 3) t.optimizer.step(), t.optimizer.zero_grad();
      return Tensors{};
    });
    for (; call < 12; ++call) step(batch()), s.see(t.net.parameters());
  });
}

TEST(Capture, AnotherThreadMayReadWriteAndFreeWhatIsHeldBack) {
  compare([](Script& s) {
    const Function f = s.wrap([](In in) {
      const Tensor x = in[0].clone();
      const Tensor y = exp(x);
      double seen = 0;
      std::thread([&] { seen = sum(y).item<double>(); }).join();
      const Tensor before = x * 2;
      std::thread([&] { x.add_(1); }).join();
      Tensor passing = x * 3;
      const Tensor after = passing + y;
      std::thread([&] { passing = Tensor(); }).join();
      return Tensors{full({}, seen), before, after};
    });
    for (int k = 0; k < 3; ++k) s.see(f({noise({5})}));
  });
}

TEST(Capture, MayCallGraphsAndScans) {
  compare([](Script& s) {
    const Graph graph = record([](In in) { return sum(sin(in[0]) * in[0]); }, {noise({20})});
    const Function f = s.wrap([&](In in) {
      const Tensor x = leaf(exp(in[0]));
      const auto step = [](In carry, In each) { return std::pair(Tensors{tanh(carry[0] + each[0])}, carry); };
      const Tensor y = graph({scan(step, {x[0] * 2}, {x * 3}).second[0] + x})[0];
      return Tensors{y * 2, gradient(y, x) * 2};
    });
    for (int k = 0; k < 3; ++k) s.see(f({noise({20})}));
  });
}

TEST(Capture, SmallKernelsRunAtOnceUnlessTheyFollowLargeOnes) {
  const CapturedFunction f = capture([](In in) {
    Tensor total = sum(exp(in[0]));
    for (int k = 0; k < 100; ++k) total = total + 1;
    return Tensors{total};
  });
  EXPECT_TRUE(has_values(f({zeros({100})})[0], {200}));
  EXPECT_EQ(f.statistics().plain_calls, 1);
  for (int k = 0; k < 2; ++k) EXPECT_TRUE(has_values(f({zeros({1 << 15})})[0], {(1 << 15) + 100}));
  EXPECT_EQ(f.statistics().replays, 1);
  EXPECT_GT(f.statistics().recorded_kernels, 2);
  EXPECT_LT(f.statistics().recorded_kernels, 50);
}

TEST(Capture, FollowsWhatIsReadFromAnOptimizer) {
  for (int use = 0; use < 4; ++use) {
    compare([use](Script& s) {
      Trainer t(0.1);
      t.step()(batch());
      const Tensor steps = t.optimizer.state_dict().at("0.step");
      optim::Scheduler schedule(t.optimizer,
                                [&](int64_t) { return 1 + sum(abs(t.net.parameters()[0].grad())).item<double>(); });
      const Function f = s.wrap([&](In in) {
        const Tensor before = steps.clone();
        if (use == 0) t.optimizer.set_lr(t.optimizer.lr() / 2);
        if (use == 1) t.optimizer.param_groups()[0].options().set_lr(0.3);
        const Tensor loss = t.step()(in)[0];
        if (use == 2) schedule.step();
        return Tensors{loss, before * 2};
      });
      for (int k = 0; k < 4; ++k) {
        s.see(f(batch()));
        t.optimizer.set_lr(t.optimizer.lr() * 0.9);
      }
    });
  }
}

TEST(Capture, GivesUpOnPlansThatNeverPay) {
  const HoldFrom all(0);
  const CapturedFunction f = capture([](In in) { return Tensors{in[0] + 1}; });
  for (int64_t size = 1; size <= 200; ++size) EXPECT_EQ(f({zeros({size})})[0].numel(), size);
  EXPECT_LT(f.statistics().recordings, 30);
}

TEST(Capture, SeesAClosedOverVariableThatIsGivenAnotherTensor) {
  compare([](Script& s) {
    const Tensors all{noise({4, 2}), noise({2})};
    Tensor x = all[1];
    Tensor lazy;
    const Function f = s.wrap([&](In) {
      if (!lazy.defined()) lazy = zeros_like(x);
      return Tensors{lazy.add_(x) * 2, x};
    });
    for (int k = 0; k < 12; ++k) {
      if (k % 4 == 3) x = all[0][k / 4];
      s.see(f({}));
    }
  });
}

TEST(Capture, AGradientPassesBackThroughAResult) {
  compare([](Script& s) {
    const Tensor w = leaf(noise({2}));
    const Function f = s.wrap([&](In in) { return Tensors{sin(exp(w * in[0]))}; });
    for (int k = 0; k < 3; ++k) s.see({gradient(sum(f({w * 3})[0]), w)});
  });
}

TEST(Capture, AWriteInAReplayIsSeenByTheTape) {
  const HoldFrom all(0);
  const Tensor w = vec({1, 2});
  const CapturedFunction f = capture([&](In) { return w.add_(1), Tensors(); });
  f();
  const Tensor x = leaf(vec({1, 1}));
  const Tensor y = sum(x * w);
  f();
  EXPECT_THROW(y.backward(), Error);
}

TEST(Capture, ThreadsMayShareAFunctionOrItsParameters) {
  const HoldFrom all(0);
  const Tensor w = leaf(ones({3}, kFloat64));
  const Function add = [&](In in) { return sum(w * in[0]).backward(), Tensors{in[0] * 2}; };
  const CapturedFunction shared = capture(add);
  const auto work = [&](double value) {
    const CapturedFunction own = capture(add);
    for (int k = 0; k < 300; ++k) {
      EXPECT_TRUE(has_values((k % 2 == 0 ? own : shared)({full({3}, value, kFloat64)})[0], Values(3, 2 * value)));
    }
  };
  std::thread other(work, 1);
  work(1000);
  other.join();
  EXPECT_TRUE(has_values(w.grad(), Values(3, 300300)));
  EXPECT_GT(shared.statistics().replays, 0);
}

TEST(Capture, HigherDerivativesShareASlopeUntilItsArgumentIsWritten) {
  const std::vector<Tensor (*)(const Tensor&)> activations{
      tanh, sigmoid, erf, [](const Tensor& x) { return softplus(x); }, [](const Tensor& x) { return gelu(x); }};
  for (const Dtype dtype : {kFloat16, kFloat32, kFloat64}) {
    compare([&](Script& s) {
      const Tensor x = leaf(noise({70, 3}, dtype));
      const Function f = s.wrap([&](In in) {
        Tensors found;
        for (const auto activation : activations) {
          for (int round = 0; round < 2; ++round) {
            const Tensor first = autograd::grad({activation(x)}, {x}, {in[0]}, true, true)[0];
            found.push_back(autograd::grad({sum(first * first + activation(x) * in[1])}, {x})[0]);
            x.detach().mul_(0.9);
          }
        }
        return found;
      });
      for (int k = 0; k < 3; ++k) s.see(f({relu(noise({70, 3}, dtype)), noise({3}, dtype)}));
    });
  }

  const HoldFrom all(0);
  const Tensor x = leaf(ones({5}));
  const CapturedFunction f = capture([&](In in) {
    Tensors found;
    for (const Tensor& g : in) {
      for (const Tensor& y : {tanh(x), sigmoid(x)}) found.push_back(autograd::grad({y}, {x}, {g})[0]);
    }
    return found;
  });
  f({rand({5}), rand({5})});
  EXPECT_EQ(f.statistics().kernels, 6) << f;  // two slopes, and four products
}

TEST(Capture, APlanIsSmallerThanItsRecordingAndCanBeShown) {
  const HoldFrom all(0);
  const ThreadCount two(2);
  const CapturedFunction f = capture([](In in) {
    cos(in[0]);
    return Tensors{sum(exp(in[0]) * exp(in[0]) + sqrt(ones({64})), 1)};
  });
  EXPECT_EQ(detail::concat(f), "no plan, since it has not been called\n");
  f({ones({4096, 64})});
  const CaptureStatistics counts = f.statistics();
  EXPECT_EQ(std::tuple(counts.recorded_kernels, counts.kernels, counts.fused_groups), std::tuple(8, 6, 1));
  EXPECT_LT(counts.arena_bytes, 4096 * 64);  // a quarter of one temporary
  EXPECT_PRED_FORMAT2(::testing::IsSubstring, "6 kernels of 8 recorded, 1 fused groups, an arena of",
                      detail::concat(f));
  EXPECT_PRED_FORMAT2(::testing::IsSubstring, "n4 -> n5", to_dot(f));
  EXPECT_FAILS(capture(nullptr), "capture", "empty");
}

}  // namespace
}  // namespace spool::test
