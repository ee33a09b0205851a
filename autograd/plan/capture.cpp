// Decides for each call whether to replay, to record, or to run plainly.
#include <spool/autograd/capture.h>
#include <spool/autograd/plan/recording.h>
#include <spool/autograd/plan/replay.h>
#include <spool/core/log.h>
#include <spool/core/memory.h>
#include <spool/core/observer.h>
#include <spool/ops/random.h>

#include <ostream>

namespace spool {
namespace detail {

using namespace plan;

struct Captured {
  static constexpr size_t kMostPlans = 16;
  static constexpr int kPatience = 16;  // recordings in a row that no replay has paid for
  static constexpr int64_t kLargeArena = 1 << 20;

  std::function<Tensors(const Tensors&)> function;
  std::atomic<bool> is_busy = false;
  std::recursive_mutex mutex;                // for those who look at the rest meanwhile
  std::vector<std::unique_ptr<Plan>> plans;  // the one that was used last is first
  Arena arena;
  CaptureStatistics statistics;
  int debt = 0;
  int64_t calls_until_recording = 0;
  bool has_warned = false;

  Tensors call(const Tensors& arguments) {
    Tensors results;
    Mismatch nearest{"this is the first call", false, true};
    for (size_t k = 0; k < plans.size();) {
      const Mismatch mismatch = try_replay(*plans[k], arena, arguments, results);
      if (mismatch.reason == nullptr) {
        std::rotate(plans.begin(), plans.begin() + k, plans.begin() + k + 1);
        ++statistics.replays;
        debt = std::max(debt - 1, 0);
        return results;
      }
      if (mismatch.needs_plain_call) return call_plainly(arguments, mismatch.reason);
      if (nearest.is_about_arguments) nearest = mismatch;
      mismatch.is_final ? void(plans.erase(plans.begin() + k)) : void(++k);
    }
    if (calls_until_recording > 0) {
      --calls_until_recording;
      return call_plainly(arguments, statistics.reason);
    }
    if (!plans.empty() || !nearest.is_about_arguments || statistics.reason.empty()) statistics.reason = nearest.reason;
    return record(arguments);
  }

  Tensors call_plainly(const Tensors& arguments, std::string reason) {
    if (statistics.plain_calls++ == 0 || reason != statistics.reason)
      write_log(LogLevel::kInfo, "capture: running plainly, since ", reason);
    statistics.reason = std::move(reason);
    return function(arguments);
  }

  Tensors record(const Tensors& arguments) {
    write_log(LogLevel::kInfo, "capture: recording, since ", statistics.reason);
    arena.release();
    ++statistics.recordings;
    Recorded recorded = record_call(function, arguments);
    debt += recorded.plan != nullptr ? 1 : kPatience / 3;
    if (recorded.plan != nullptr) {
      keep(std::move(recorded.plan));
    } else {
      statistics.reason = recorded.refusal;
      write_log(LogLevel::kInfo, "capture: that call cannot be replayed, since ", statistics.reason);
    }
    if (debt > kPatience) {
      calls_until_recording = int64_t{1} << std::min(debt - kPatience, 10);
      if (!std::exchange(has_warned, true))
        write_log(LogLevel::kWarn, "capture: the function runs plainly, since ", statistics.reason);
    }
    return std::move(recorded.results);
  }

  void keep(std::unique_ptr<Plan> made) {
    for (const auto pass : {simplify, stage_for_graphs, schedule, find_segments, place_temporaries, prepare_replay})
      pass(*made);
    for (const auto& [device, bytes] : made->arena_bytes) {
      if (device.is_cpu() && bytes >= kLargeArena) empty_cache();  // the arena takes over from the blocks in there
    }
    plans.insert(plans.begin(), std::move(made));
    if (plans.size() > kMostPlans) plans.pop_back();
  }
};

}  // namespace detail

using namespace detail;

CapturedFunction::CapturedFunction(std::function<Tensors(const Tensors&)> function)
    : state_(std::make_shared<Captured>()) {
  if (!function) fail("capture", "the function is empty");
  state_->function = std::move(function);
}

Tensors CapturedFunction::operator()(const Tensors& inputs) const {
  if (state_ == nullptr) fail("capture", "the function was moved from");
  Captured& state = *state_;
  // Within another recording, this one is a part of that. A tool that watches ops needs to see them.
  if (Recorder::installed() != nullptr || Observer::any()) return state.function(inputs);
  if (state.is_busy.exchange(true)) return state.function(inputs);  // on another thread, or further up this one
  const std::unique_ptr<Captured, void (*)(Captured*)> release(&state, [](Captured* done) { done->is_busy = false; });
  const std::lock_guard lock(state.mutex);
  for (const Tensor& input : inputs) {
    if (input.defined() && !input.is_leaf())
      return state.call_plainly(inputs, "an argument is the result of an op on the tape");
  }
  return state.call(inputs);
}

CaptureStatistics CapturedFunction::statistics() const {
  const std::lock_guard lock(state_->mutex);
  CaptureStatistics all = state_->statistics;
  if (state_->plans.empty()) return all;
  const Plan& last = *state_->plans[0];
  all.recorded_kernels = last.recorded_steps;
  for (const Stage& stage : last.stages) {
    all.kernels += std::ssize(stage.steps);
    all.fused_groups += stage.is_fused() ? 1 : 0;
  }
  for (const auto& [device, bytes] : last.arena_bytes) all.arena_bytes += bytes;
  return all;
}

std::ostream& operator<<(std::ostream& out, const CapturedFunction& function) {
  Captured& state = *function.state_;
  const std::lock_guard lock(state.mutex);
  if (!state.plans.empty()) return out << describe(*state.plans[0]);
  return out << "no plan, since "
             << (state.statistics.reason.empty() ? "it has not been called" : state.statistics.reason) << '\n';
}

std::string to_dot(const CapturedFunction& function) {
  const std::lock_guard lock(function.state_->mutex);
  return function.state_->plans.empty() ? "digraph {}\n" : draw(*function.state_->plans[0]);
}

}  // namespace spool
