#include <spool/core/error.h>
#include <spool/core/recorder.h>
#include <spool/nn/schedules.h>
#include <spool/ops/creation.h>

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

Scheduler::Scheduler(Optimizer& optimizer, Schedule schedule) : optimizer_(&optimizer), schedule_(std::move(schedule)) {
  if (!schedule_) fail("Scheduler", "the schedule is empty");
  go_to(0);
}

void Scheduler::step() {
  tell_recorder(&Recorder::guard, lifeline_, Recorder::Owner::kMustLast, nullptr, "a schedule was replaced");
  change_on_host("Scheduler", [this] { go_to(step_ + 1); });
}

void Scheduler::go_to(int64_t step) {
  const double factor = schedule_(step);
  check_option("Scheduler", "the schedule's factor", factor);
  const std::vector<OptimizerParamGroup>& groups = optimizer_->param_groups();
  for (size_t k = 0; k < groups.size(); ++k) {
    if (k == first_rates_.size()) first_rates_.push_back(groups[k].options().get_lr());
    groups[k].options().set_lr(first_rates_[k] * factor);
  }
  step_ = step;
}

StateDict Scheduler::state_dict() const {
  return {{"step", tensor(step_)}, {"first_rates", tensor(first_rates_, kFloat64)}};
}

void Scheduler::load_state_dict(const StateDict& state) {
  check_state(state, state_dict(), true);
  check_option("load_state_dict", "the step", state.at("step").item<double>(), 0x1p62);
  std::vector<double> rates;
  for (int64_t k = 0; k < std::ssize(first_rates_); ++k)
    check_option("load_state_dict", "a learning rate", rates.emplace_back(state.at("first_rates")[k].item<double>()));
  first_rates_ = rates;
  go_to(state.at("step").item<int64_t>());
}

}  // namespace spool::optim
