#include <spool/core/error.h>
#include <spool/core/observer.h>
#include <spool/ops/arithmetic.h>
#include <spool/ops/creation.h>
#include <spool/optim/schedules.h>

#include <algorithm>
#include <cmath>
#include <numbers>

namespace spool::optim {

using namespace detail;

namespace {

/// From 0 to 1.
double progress(int64_t step, int64_t steps) {
  return step >= steps ? 1 : static_cast<double>(std::max<int64_t>(step, 0)) / static_cast<double>(steps);
}

}  // namespace

Schedule linear_warmup(int64_t steps) {
  check_option("linear_warmup", "the number of steps", static_cast<double>(steps));
  return [=](int64_t step) { return progress(step + 1, steps); };
}

Schedule cosine_decay(int64_t steps, double least) {
  check_option("cosine_decay", "the number of steps", static_cast<double>(steps));
  check_option("cosine_decay", "the least factor", least);
  return
      [=](int64_t step) { return least + (1 - least) * (1 + std::cos(std::numbers::pi * progress(step, steps))) / 2; };
}

Schedule warmup_cosine(int64_t warmup_steps, int64_t total_steps, double least) {
  const OpScope scope("warmup_cosine");
  if (total_steps < warmup_steps)
    fail("warmup_cosine", "a warm-up of ", warmup_steps, " steps does not fit in ", total_steps);
  return [=, rise = linear_warmup(warmup_steps), fall = cosine_decay(total_steps - warmup_steps, least)](int64_t step) {
    return step < warmup_steps ? rise(step) : fall(step - warmup_steps);
  };
}

Schedule step_decay(int64_t steps, double gamma) {
  if (steps < 1) fail("step_decay", "the number of steps is ", steps, ", not positive");
  check_option("step_decay", "gamma", gamma);
  return [=](int64_t step) {
    const int64_t falls = std::max<int64_t>(step, 0) / steps;
    return std::pow(gamma, falls);
  };
}

StepLR::StepLR(Optimizer& optimizer, int64_t step_size, double gamma)
    : Scheduler(optimizer,
                [decay = (OpScope("StepLR"), step_decay(step_size, gamma))](int64_t step) { return decay(step - 1); }) {
}

Scheduler::Scheduler(Optimizer& optimizer, Schedule schedule) : optimizer_(&optimizer), schedule_(std::move(schedule)) {
  if (!schedule_) fail("Scheduler", "the schedule is empty");
  optimizer.scheduling_.factors.push_back(factor_);
  go_to(0);
}

void Scheduler::step() {
  tell_side_effect("Scheduler");
  go_to(step_ + 1);
}

double Scheduler::factor_at(int64_t step) const {
  const double factor = schedule_(step);
  check_option("Scheduler", "the schedule's factor", factor);
  return factor;
}

/// Zeros are left out, since a rate could not be recovered from them.
double Scheduler::others_factor() const {
  double product = 1;
  for (const auto& each : optimizer_->scheduling_.factors) product *= each != factor_ && *each > 0 ? *each : 1;
  return product;
}

/// A group that is new, or whose rate was set by hand, gets another base. A scheduler that is gone leaves its last
/// factor in the bases.
std::vector<double> Scheduler::bases() const {
  auto& [factors, known, last_rates] = optimizer_->scheduling_;
  const auto is_gone = [](const std::shared_ptr<double>& factor) { return factor.use_count() == 1; };
  for (const auto& factor : factors) {
    for (double& base : known) base *= is_gone(factor) ? *factor : 1;
  }
  std::erase_if(factors, is_gone);

  std::vector<double> found;
  for (const OptimizerParamGroup& group : optimizer_->param_groups()) {
    const size_t k = found.size();
    const double rate = group.options().get_lr();
    if (k >= known.size()) {
      found.push_back(rate);
    } else if (rate == last_rates[k]) {
      found.push_back(known[k]);
    } else {
      found.push_back(rate);
      for (const auto& factor : factors) found.back() /= *factor > 0 ? *factor : 1;
    }
  }
  return found;
}

void Scheduler::go_to(int64_t step) {
  const double factor = factor_at(step);
  auto& [factors, known, last_rates] = optimizer_->scheduling_;
  known = bases();
  // A rate that was set after a schedule had run down to zero starts afresh.
  if (!last_rates.empty() && optimizer_->lr() != last_rates[0]) {
    for (const auto& each : factors) *each = *each > 0 ? *each : 1;
  }
  apply(step, factor);
}

void Scheduler::apply(int64_t step, double factor) {
  auto& [factors, known, last_rates] = optimizer_->scheduling_;
  *factor_ = factor;
  last_rates = known;
  for (size_t k = 0; k < known.size(); ++k) {
    for (const auto& each : factors) last_rates[k] *= *each;
    optimizer_->param_groups()[k].options().set_lr(last_rates[k]);
  }
  step_ = step;
}

/// The "first rates" are those without this scheduler's factor.
StateDict Scheduler::state_dict() const {
  const Tensor found = tensor(bases());
  return {{"step", tensor(step_)}, {"first_rates", found * others_factor()}};
}

void Scheduler::load_state_dict(const StateDict& state) {
  check_state(state, state_dict(), true);
  check_option("load_state_dict", "the step", state.at("step").item<double>(), 0x1p62);
  const auto step = state.at("step").item<int64_t>();
  const double factor = factor_at(step);
  std::vector<double> loaded = bases();
  for (int64_t k = 0; k < std::ssize(loaded); ++k) {
    const auto rate = state.at("first_rates")[k].item<double>();
    check_option("load_state_dict", "a learning rate", rate);
    loaded[k] = rate / others_factor();
  }
  optimizer_->scheduling_.bases = loaded;
  apply(step, factor);
}

}  // namespace spool::optim
