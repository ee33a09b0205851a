#include "support/check.h"

#include <cmath>

namespace spool::test {
namespace {

using namespace optim;

Tensor rosenbrock(const Tensor& x) {
  return sum(100 * square(x.slice(0, 1) - square(x.slice(0, 0, -1))) + square(1 - x.slice(0, 0, -1)));
}

void descend(Optimizer& optimizer, int steps, Tensor (*f)(const Tensor&) = rosenbrock) {
  for (int step = 0; step < steps; ++step) {
    optimizer.step([&] {
      optimizer.zero_grad();
      Tensor loss = f(parameters_to_vector(optimizer.parameters()));
      loss.backward();
      return loss;
    });
  }
}

/// It must also end on the same bits if another optimizer takes over its state half way.
template <class Kind, class Options>
void expect_path(const Options& options, int steps, const Values& end) {
  const Tensor start = vec({-1.2, 1, 0.5}).to(devices().back());
  const Tensors x{leaf(start.slice(0, 0, 2)), leaf(start[2])};
  Kind first(x, options);
  descend(first, steps / 2);
  const Tensors y{leaf(x[0]), leaf(x[1])};
  Kind second(y, Options(options).lr(7));
  second.load_state_dict(first.state_dict());
  descend(first, steps - steps / 2);
  descend(second, steps - steps / 2);
  EXPECT_TRUE(has_values(parameters_to_vector(x), end, 1e-8));
  EXPECT_TRUE(has_same_bits(parameters_to_vector(y), parameters_to_vector(x)));
}

// The ends are PyTorch 2.14.1's, with the same options.
TEST(Trajectory, IsPyTorchsForSgd) {
  expect_path<SGD>(SGDOptions(1e-4).momentum(0.9).nesterov(true).weight_decay(0.1), 20,
                   {-0.8322491630240891, 0.759930615499397, 0.6329134020600004});
  expect_path<SGD>(SGDOptions(1e-4).momentum(0.9).dampening(0.3), 20,
                   {-0.7552878234213983, 0.7216411978349029, 0.6956994495014779});
}

TEST(Trajectory, IsPyTorchsForAdam) {
  expect_path<Adam>(AdamOptions(0.05).weight_decay(0.1), 20,
                    {-0.8560575963794891, 0.7889646581312284, 0.6986283366080573});
  expect_path<AdamW>(AdamWOptions(0.05).betas({0.8, 0.99}).weight_decay(0.1), 20,
                     {-0.8665242268559086, 0.7508806765482811, 0.5648984503423911});
}

/// The loss of scripts/optimizer_paths.py.
void descend_quartic(Optimizer& optimizer, int steps) {
  for (int step = 0; step < steps; ++step) {
    optimizer.zero_grad();
    const Tensor v = cat({flatten(view_as_real(optimizer.parameters()[1])), optimizer.parameters()[0]});
    sum(pow(v, 4) - v * sum(v)).backward();
    optimizer.step();
  }
}

/// From the start, and from PyTorch's state half way.
template <class Kind, class Options>
void expect_recorded_path(const std::string& name, const Options& options) {
  static const StateDict recorded = io::load_npz(SPOOL_TESTS_DIR "/nn/optimizer_paths.npz");
  const auto at = [&](const std::string& place) {
    return Tensors{leaf(recorded.at(place + "/real").to(devices().back())),
                   leaf(recorded.at(place + "/complex").to(devices().back()))};
  };
  const std::string prefix = name + "/state/";
  StateDict state;
  for (const auto& [key, values] : recorded) {
    if (key.starts_with(prefix)) state[key.substr(prefix.size())] = values;
  }
  Kind whole(at("start"), options), resumed(at(name + "/half"), Options(options).lr(7));
  resumed.load_state_dict(state);
  descend_quartic(whole, 20);
  descend_quartic(resumed, 10);
  for (const Kind* optimizer : {&whole, &resumed}) {
    for (size_t k = 0; k < 2; ++k)
      EXPECT_TRUE(is_near(optimizer->parameters()[k], at(name + "/end")[k], 1e-12)) << name;
    EXPECT_EQ(optimizer->state_dict().size(), state.size()) << name;
    EXPECT_EQ(optimizer->state_dict().at("0.step").template item<int64_t>(), 20) << name;
  }
}

TEST(Trajectory, IsPyTorchsAndResumesFromItsState) {
  expect_recorded_path<RMSprop>("rmsprop", RMSpropOptions());
  expect_recorded_path<RMSprop>(
      "centered", RMSpropOptions(0.02).alpha(0.8).eps(0.01).weight_decay(0.1).momentum(0.5).centered(true));
  expect_recorded_path<Adagrad>("adagrad", AdagradOptions());
  expect_recorded_path<Adagrad>(
      "decaying", AdagradOptions(0.3).lr_decay(0.1).weight_decay(0.1).initial_accumulator_value(2).eps(0.01));
  expect_recorded_path<Adam>("adam", AdamOptions(0.1).betas({0.5, 0.7}).eps(0.01).weight_decay(0.1).amsgrad(true));
  expect_recorded_path<AdamW>("adamw", AdamWOptions(0.1).betas({0.5, 0.7}).amsgrad(true));
}

using MakeOptimizer = std::function<std::unique_ptr<Optimizer>(const Tensor&)>;

std::vector<MakeOptimizer> composed_optimizers() {
  return {[](const Tensor& x) {
            return std::make_unique<RMSprop>(Tensors{x}, RMSpropOptions(1e-4).momentum(0.5).centered(true));
          },
          [](const Tensor& x) { return std::make_unique<Adagrad>(Tensors{x}, AdagradOptions(1e-3).lr_decay(0.01)); },
          [](const Tensor& x) { return std::make_unique<AdamW>(Tensors{x}, AdamWOptions(1e-3).amsgrad(true)); }};
}

TEST(ComposedOptimizers, StepAMasterAsTheyDoFloat32) {
  for (const MakeOptimizer& make : composed_optimizers()) {
    const Tensor wide = leaf(ones({2}, devices().back())), narrow = leaf(wide.to(kBFloat16));
    const auto total = [](const Tensor& v) { return sum(v); };
    descend(*make(wide), 20, total);
    const auto first = make(narrow), second = make(narrow);
    descend(*first, 10, total);
    second->load_state_dict(first->state_dict());
    descend(*second, 10, total);
    EXPECT_TRUE(has_same_bits(second->state_dict().at("0.master"), wide));
    EXPECT_TRUE(has_same_bits(narrow, wide.to(kBFloat16)));
    EXPECT_LT(narrow[0].item<double>(), 1);
  }
}

TEST(ComposedOptimizers, AreReplayedOnAScheduleAndNotRecorded) {
  const HoldFrom all(0);
  for (const MakeOptimizer& make : composed_optimizers()) {
    const Tensor x = leaf(vec({-1.2, 1, 0.5}).to(devices().back())), y = leaf(x);
    const auto plain = make(x), held = make(y);
    Scheduler a(*plain, cosine_decay(9)), b(*held, cosine_decay(9));
    const auto step = [&](const Tensors& in) { return descend(*held, 1), in; };
    const CapturedFunction captured = capture(step);
    for (int k = 0; k < 8; ++k, a.step(), b.step()) descend(*plain, 1), captured({});
    EXPECT_GT(captured.statistics().replays, 3) << captured.statistics().reason;
    EXPECT_THROW(record([&](const Tensors& in) { return held->step(), in; }, {x}), Error);
    EXPECT_TRUE(has_same_bits(y, x));
  }
}

TEST(ComposedOptimizers, ASteadyGradientHasNoNegativeVariance) {
  const Tensor x = leaf(zeros({64}));
  RMSprop rmsprop({x}, RMSpropOptions().alpha(0.3).centered(true));
  x.mutable_grad() = linspace(0.1, 1, 64);
  for (int step = 0; step < 30; ++step) rmsprop.step();
  EXPECT_TRUE(all(x < 0).item<bool>());
}

TEST(ComposedOptimizers, RefuseBadOptionsAndStates) {
  const Tensor x = leaf(vec({1, 2}));
  EXPECT_FAILS(RMSprop({x}, RMSpropOptions().alpha(1)), "RMSprop", "alpha is 1");
  EXPECT_FAILS(Adagrad({x}, AdagradOptions().lr_decay(-1)), "Adagrad", "lr_decay is -1");
  Adagrad adagrad({x});
  descend(adagrad, 1);
  StateDict state = adagrad.state_dict();
  EXPECT_FAILS(RMSprop({x}).load_state_dict(state), "load_state_dict", "0.square_avg");
  state["0.step"] = tensor(-1);
  EXPECT_FAILS(adagrad.load_state_dict(state), "load_state_dict", "the step is -1");
}

TEST(Optimizer, TakesLibTorchsSpellings) {
  const Tensor x = leaf(vec({1, 2}));
  std::vector<OptimizerParamGroup> groups;
  groups.emplace_back(Tensors{x}, std::make_unique<AdamOptions>(0.5F));
  auto adam = Adam(groups, AdamOptions(2e-4).betas(std::make_tuple(0.5F, 0.999F)));
  for (OptimizerParamGroup& group : adam.param_groups()) static_cast<AdamOptions&>(group.options()).lr(3);
  EXPECT_EQ(adam.lr(), 3);

  adam.param_groups()[0].set_options(std::make_unique<AdamOptions>(8));
  const std::unique_ptr<LRScheduler> schedule = std::make_unique<StepLR>(adam, 2, 0.5);
  Values rates;
  for (int step = 0; step < 6; ++step, schedule->step()) rates.push_back(adam.lr());
  EXPECT_EQ(rates, (Values{8, 8, 8, 4, 4, 2}));  // LibTorch's
  EXPECT_EQ(step_decay(2, 0.5)(2), 0.5);
  EXPECT_FAILS(StepLR(adam, 0), "StepLR", "steps is 0");

  adam.param_groups().emplace_back(Tensors{leaf(x)}, AdamOptions());
  EXPECT_FAILS(adam.step(), "Adam", "add_param_group");
  adam.param_groups().pop_back();
  adam.param_groups()[0].set_options(std::make_unique<SGDOptions>(1));
  EXPECT_FAILS(adam.step(), "Adam", "another optimizer's options");
}

TEST(Trajectory, IsPyTorchsForLbfgs) {
  expect_path<LBFGS>(LBFGSOptions(0.5).line_search_fn(std::nullopt).max_iter(4).history_size(3), 3,
                     {-0.8536332400903937, 0.7505505359832395, 0.5788322737686816});
  LBFGSOptions wolfe = LBFGSOptions().max_eval(99).line_search_fn("strong_wolfe");
  expect_path<LBFGS>(LBFGSOptions(wolfe).max_iter(6).history_size(5), 4,
                     {0.29553329238142534, 0.07526331435348965, 0.014852380702691348});
  expect_path<LBFGS>(wolfe.lr(0.01).max_iter(5), 3, {-0.6474084867401791, 0.4139482241451607, 0.16548997495435624});
}

/// Whether it converged.
bool fit(const Tensor& x, const UnaryFunction& f, const LBFGSOptions& options = {}) {
  LBFGS lbfgs({x}, options);
  lbfgs.step([&] {
    lbfgs.zero_grad();
    Tensor loss = f(x);
    loss.backward();
    return loss;
  });
  return lbfgs.converged();
}

TEST(Lbfgs, SearchesTheLineAndBacksAwayFromADomainError) {
  const auto cost = [](const Tensor& rate) { return -sum(distributions::Exponential(rate).log_prob(8)); };
  const Tensor rate = leaf(vec({0.9}));
  EXPECT_TRUE(fit(rate, cost, LBFGSOptions().max_iter(50)));
  EXPECT_TRUE(has_values(rate, {0.125}, 1e-5));
  EXPECT_THROW(fit(leaf(vec({-1})), cost), DomainError);
}

TEST(Lbfgs, SaysWhenItStopsShort) {
  EXPECT_FALSE(fit(
      leaf(vec({9, 3})), [](const Tensor& x) { return sum(cosh(x)); }, LBFGSOptions().max_iter(2)));
  const auto wrong_slope = [](const Tensor& x) { return sum(2 * x.detach() - x); };
  EXPECT_FALSE(fit(leaf(vec({1})), wrong_slope));
}

TEST(Lbfgs, GoesOnWhereTheFirstGradientIsSmall) {
  const Tensor x = leaf(vec({0}));
  EXPECT_TRUE(fit(x, [](const Tensor& w) { return sum(square((w - 1000) * 1e-4)); }));
  EXPECT_TRUE(has_values(x, {1000}, 1e-2));
}

TEST(Schedulers, ResumeBySteppingAfterTheOptimizerIsLoaded) {
  SGD sgd({leaf(vec({0}))}, 1.0);
  const StateDict saved = sgd.state_dict();
  Scheduler rise(sgd, linear_warmup(4));
  sgd.load_state_dict(saved);
  for (int step = 0; step < 9; ++step) rise.step();
  EXPECT_EQ(sgd.lr(), 1);
}

TEST(Schedulers, ResumeWhileAFactorIsZero) {
  const auto cycle = [](int64_t step) { return static_cast<double>(step % 2); };
  const auto halve = [](int64_t step) { return std::pow(0.5, step); };
  SGD first({leaf(vec({0}))}, 1.0), second({leaf(vec({0}))}, 1.0);
  Scheduler a(first, cycle), b(first, halve), c(second, cycle), d(second, halve);
  for (int step = 0; step < 2; ++step) a.step(), b.step();
  c.load_state_dict(a.state_dict()), d.load_state_dict(b.state_dict());
  c.step(), d.step();
  EXPECT_EQ(second.lr(), 0.125);
}

TEST(Schedulers, OneThatIsGoneLeavesANewGroupAlone) {
  SGD sgd({leaf(vec({0}))}, 1.0);
  Scheduler(sgd, cosine_decay(1, 0.25)).step();
  sgd.add_param_group({Tensors{leaf(vec({0}))}});
  const Scheduler again(sgd, linear_warmup(2));
  EXPECT_EQ(sgd.lr(), 0.125);
  EXPECT_EQ(sgd.param_groups()[1].options().get_lr(), 0.5);
}

TEST(Schedulers, MultiplyAndResumeInAnyOrder) {
  SGD sgd({leaf(vec({0}))}, 2.0);
  Scheduler rise(sgd, [](int64_t step) { return std::min(0.25 * static_cast<double>(step), 1.0); });
  Scheduler fall(sgd, [](int64_t step) { return std::pow(0.5, step + 1); });
  EXPECT_EQ(sgd.lr(), 0);
  for (int step = 0; step < 2; ++step) rise.step(), fall.step();
  EXPECT_EQ(sgd.lr(), 0.125);
  const std::array states{rise.state_dict(), fall.state_dict()};
  sgd.set_lr(1);
  rise.step(), fall.step();
  EXPECT_EQ(sgd.lr(), 0.75);
  fall.load_state_dict(states[1]), rise.load_state_dict(states[0]);
  EXPECT_EQ(sgd.lr(), 0.125);
}

TEST(Schedulers, ARateMayBeSetAgainAfterOneHasRunDown) {
  SGD sgd({leaf(vec({0}))}, 1.0);
  Scheduler(sgd, cosine_decay(1)).step();
  sgd.set_lr(0.5);
  const Scheduler again(sgd, linear_warmup(2));
  EXPECT_EQ(sgd.lr(), 0.25);
}

TEST(Lbfgs, BacksAwayFromALossThatIsNotANumber) {
  const Tensor x = leaf(vec({0.5}));
  LBFGS lbfgs({x}, LBFGSOptions().line_search_fn("strong_wolfe"));
  descend(lbfgs, 3, [](const Tensor& v) { return sum(100 * v - log(v)); });
  EXPECT_TRUE(has_values(x, {0.01}, 1e-5));
  EXPECT_FAILS(lbfgs.step(nullptr), "LBFGS", "closure");
  EXPECT_FAILS(LBFGS({x}, LBFGSOptions().line_search_fn("armijo")), "LBFGS", "'armijo'");
}

TEST(Lbfgs, RefusesAGradientThatIsNotANumber) {
  const Tensor x = leaf(vec({1}));
  x.mutable_grad() = vec({kNan});
  EXPECT_FAILS(optim::LBFGS({x}).step([&] { return sum(x); }), "LBFGS", "gradient has a nan");
}

TEST(Optimizer, GroupsKeepTheirRatiosOnASchedule) {
  const Tensor a = leaf(vec({0}));
  const Tensor b = leaf(vec({0}));
  SGD sgd({OptimizerParamGroup({a}), OptimizerParamGroup({b}, std::make_unique<SGDOptions>(10))}, 1);
  Scheduler schedule(sgd, warmup_cosine(2, 4, 0.2));
  Values rates;
  for (int step = 0; step < 6; ++step, schedule.step()) {
    rates.push_back(sgd.lr());
    descend(sgd, 1, [](const Tensor& v) { return -sum(v); });
  }
  EXPECT_TRUE(has_values(vec(rates), {0.5, 1, 1, 0.6, 0.2, 0.2}, 1e-15));
  EXPECT_TRUE(has_values(cat({a, b}), {3.5, 35}, 1e-15));

  Adam adam({OptimizerParamGroup({a}), OptimizerParamGroup({b})});
  Scheduler resumed(adam, warmup_cosine(2, 4, 0.2));
  resumed.load_state_dict(schedule.state_dict());
  EXPECT_DOUBLE_EQ(adam.param_groups()[1].options().get_lr(), 2);
  EXPECT_FAILS(sgd.add_param_group({{leaf(a)}, AdamOptions()}), "SGD", "another optimizer's options");
  descend(adam, 1);
  EXPECT_FAILS(sgd.load_state_dict(adam.state_dict()), "load_state_dict", "0.exp_avg");
}

TEST(Optimizer, AMasterKeepsStepsTooSmallForSixteenBits) {
  const Tensor x = leaf(ones({2}, kBFloat16));
  SGD sgd({x}, 0x1p-12);
  const auto total = [](const Tensor& v) { return sum(v); };
  descend(sgd, 512, total);
  x.detach()[1] = 0.5;
  descend(sgd, 512, total);
  EXPECT_TRUE(has_values(x, {0.75, 0.375}));
}

TEST(Parameters, AreClippedAndFlattenedTogether) {
  const Tensors all{leaf(zeros({2, 1})), leaf(zeros({})), leaf(zeros({1}))};
  vector_to_parameters(vec({3, 4, 12, 1}), all);
  (sum(square(all[0])) / 2 + square(all[1]) / 2).backward();
  EXPECT_DOUBLE_EQ(clip_grad_norm_(all, 20), 13);
  EXPECT_DOUBLE_EQ(nn::utils::clip_grad_norm_(all, 6.5), 13);
  clip_grad_value_(all, 5);
  EXPECT_TRUE(has_values(parameters_to_vector({all[0].grad(), all[1].grad()}), {1.5, 2, 5}, 1e-6));
  EXPECT_FAILS(vector_to_parameters(ones({3}), all), "vector_to_parameters", "4 elements");
}

}  // namespace
}  // namespace spool::test
