#include <spool/autograd/capture.h>
#include <spool/autograd/plan/held.h>
#include <spool/core/log.h>
#include <spool/core/observer.h>

#include <ostream>

namespace spool {
namespace detail {

struct Captured {
  static constexpr int kPatience = 16;  // calls that needed new plans, less those that did not

  std::function<Tensors(const Tensors&)> function;
  std::atomic<bool> is_busy = false;
  HeldKernels held;
  int debt = 0;
  int64_t plain_calls_to_come = 0;
  std::atomic<int64_t> recordings = 0, replays = 0, plain_calls = 0;
  std::atomic<const char*> reason = "";

  void count(std::atomic<int64_t>& calls, const char* why) {
    calls.store(calls.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
    if (why == nullptr || why == reason.load(std::memory_order_relaxed)) return;
    reason = why;
    write_log(LogLevel::kInfo, "capture: a call was not replayed, since ", why);
  }

  Tensors call(const Tensors& arguments) {
    if (plain_calls_to_come > 0) {
      --plain_calls_to_come;
      count(plain_calls, "its kernels keep changing");
      return function(arguments);
    }
    Tensors results;
    try {
      const ScopedValue holding(own_held_kernels, &held);
      results = function(arguments);
    } catch (...) {
      held.finish();  // what it did before it threw is done, as in a plain call
      throw;
    }
    const auto [replayed, planned] = held.finish();
    if (planned > 0) {
      count(recordings, "no plan had its kernels");
      if (++debt > kPatience) plain_calls_to_come = int64_t{1} << std::min(debt - kPatience, 10);
    } else if (replayed > 0) {
      count(replays, nullptr);
      debt = std::max(debt - 1, 0);
    } else {
      count(plain_calls, "it had no kernel that is worth holding back");
    }
    return results;
  }
};

}  // namespace detail

using namespace detail;
using namespace plan;

CapturedFunction::CapturedFunction(std::function<Tensors(const Tensors&)> function)
    : state_(std::make_shared<Captured>()) {
  if (!function) fail("capture", "the function is empty");
  state_->function = std::move(function);
}

Tensors CapturedFunction::operator()(const Tensors& inputs) const {
  if (state_ == nullptr) fail("capture", "the function was moved from");
  Captured& state = *state_;
  // Within another captured function, this one is a part of that. It is busy if another thread is in it.
  if (own_held_kernels != nullptr || state.is_busy.exchange(true)) return state.function(inputs);
  const auto leave = [](Captured* done) { done->is_busy.store(false, std::memory_order_release); };
  const std::unique_ptr<Captured, decltype(leave)> release(&state, leave);
  return state.call(inputs);
}

CaptureStatistics CapturedFunction::statistics() const {
  CaptureStatistics all{state_->recordings, state_->replays, state_->plain_calls, state_->reason.load()};
  const std::unique_ptr<Plan> last = state_->held.last_plan();
  if (last == nullptr) return all;
  all.recorded_kernels = last->recorded_steps;
  for (const Stage& stage : last->stages) {
    all.kernels += std::ssize(stage.steps);
    all.fused_groups += stage.is_fused() ? 1 : 0;
  }
  for (const auto& [device, bytes] : last->arena_bytes) all.arena_bytes += bytes;
  return all;
}

std::ostream& operator<<(std::ostream& out, const CapturedFunction& function) {
  if (const std::unique_ptr<Plan> last = function.state_->held.last_plan()) return out << describe(*last);
  const char* reason = function.state_->reason;
  return out << "no plan, since " << (*reason == '\0' ? "it has not been called" : reason) << '\n';
}

std::string to_dot(const CapturedFunction& function) {
  const std::unique_ptr<Plan> last = function.state_->held.last_plan();
  return last == nullptr ? "digraph {}\n" : draw(*last);
}

}  // namespace spool
