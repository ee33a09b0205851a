#pragma once

#include <spool/optim/optimizer.h>

namespace spool::optim {

/// A factor for the learning rate, from the number of steps that have been taken.
using Schedule = std::function<double(int64_t step)>;

/// Rises in a line, to 1 at the last of `steps`, and stays there.
Schedule linear_warmup(int64_t steps);
/// Falls along half a cosine from 1, to `least` after `steps`, and stays there.
Schedule cosine_decay(int64_t steps, double least = 0);
/// The one, then the other, in `total_steps` altogether.
Schedule warmup_cosine(int64_t warmup_steps, int64_t total_steps, double least = 0);
/// Is multiplied by `gamma` each time that `steps` more have been taken.
Schedule step_decay(int64_t steps, double gamma = 0.1);

/// Keeps each group's learning rate at the schedule's factor times what it was at first. The factors of several
/// multiply, and a rate that is set by hand goes on from there. It refers to the optimizer.
class Scheduler {
 public:
  Scheduler(Optimizer& optimizer, Schedule schedule);
  virtual ~Scheduler() = default;
  Scheduler(const Scheduler&) = default;
  Scheduler(Scheduler&&) = default;
  Scheduler& operator=(const Scheduler&) = default;
  Scheduler& operator=(Scheduler&&) = default;

  /// Call it after the optimizer's step.
  void step();

  StateDict state_dict() const;
  void load_state_dict(const StateDict& state);

 private:
  void go_to(int64_t step);
  double factor_at(int64_t step) const;
  double others_factor() const;
  std::vector<double> bases() const;
  void apply(int64_t step, double factor);

  Optimizer* optimizer_;
  Schedule schedule_;
  std::shared_ptr<double> factor_ = std::make_shared<double>(1);
  int64_t step_ = 0;
};

using LRScheduler = Scheduler;

/// `step_decay`, one step late, as LibTorch's is: the rate first falls at call `step_size + 1` of `step`.
class StepLR : public Scheduler {
 public:
  StepLR(Optimizer& optimizer, int64_t step_size, double gamma = 0.1);
};

}  // namespace spool::optim
