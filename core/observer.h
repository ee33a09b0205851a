// The one interceptor for tools that watch a thread's ops: graphs, the profiler, the anomaly guard and gradcheck.
// With none in place, it costs an op one test of a pointer.
#pragma once

#include <spool/core/op.h>

#include <functional>

namespace spool::detail {

class Entry;

/// Gives a variable another value for a scope.
template <class T>
class ScopedValue {
 public:
  ScopedValue(T& variable, std::type_identity_t<T> value)
      : variable_(variable), before_(std::exchange(variable, value)) {}
  ~ScopedValue() { variable_ = before_; }
  ScopedValue(const ScopedValue&) = delete;
  ScopedValue& operator=(const ScopedValue&) = delete;

 private:
  T& variable_;
  T before_;
};

/// What this thread's graphs are doing (autograd/graph/tracer.h), for the few ops that choose their path by it.
struct Tracing {
  bool is_active = false;  // a graph is being recorded
  bool sees_ops = false;   // and will hold the next op, which is inside no other. A bare kernel would be an error
  uint64_t general = 0;    // if not 0, names such a graph that will run on other values. No path may depend on these
};
inline constinit thread_local Tracing tracing;

/// It watches the thread that made it, and must end there. Each event must call `proceed` once, which does the work
/// and sends the events nested in that. The ops that an observer runs for itself are seen by none.
class Observer {
 public:
  using Proceed = std::function<void()>;

  Observer() : outer_(std::exchange(innermost_, this)) {}
  virtual ~Observer() { stop_observing(); }
  Observer(const Observer&) = delete;
  Observer& operator=(const Observer&) = delete;

  /// `outputs` are there after `proceed`.
  virtual void on_op(const Call& /*call*/, const Tensors& /*outputs*/, const Proceed& proceed) { proceed(); }
  /// `results`, one for each input, are there after `proceed`.
  virtual void on_gradient(Entry& /*entry*/, std::span<Tensor> /*arrived*/, Gradients& /*results*/,
                           const Proceed& proceed) {
    proceed();
  }
  /// A hook has put another gradient in the place of the one that it was given.
  virtual void on_replaced(const Tensor& /*gradient*/) {}
  /// A tensor is about to be read or written outside any op: by `item`, by `data_ptr`, or in place.
  virtual void on_touch(const Tensor& /*tensor*/) {}
  /// A write to `target` is about to go on the tape.
  virtual void on_taped_write(const Tensor& /*target*/) {}
  /// The host is about to read its elements, or with `may_write` is given a pointer to them.
  virtual void on_read(const char* /*op*/, const Tensor& /*tensor*/, bool /*may_write*/) {}
  /// New memory, perhaps at the address of some that was freed. This alone is told even while they are muted.
  virtual void on_allocated(const Storage& /*storage*/) {}
  /// What follows rests on a layer's mode being as it is now.
  virtual void on_mode(const std::shared_ptr<const bool>& /*is_training*/) {}
  /// Something is about to happen that is no op, and that a graph cannot repeat.
  virtual void on_side_effect(const char* /*op*/, const char* /*advice*/) {}
  /// A check of values is about to read these bools. True if the observer takes that upon itself.
  virtual bool on_check(const Tensor& /*holds*/) { return false; }
  virtual void on_kernel(const KernelCall& /*call*/, const Proceed& proceed) { proceed(); }

  static bool any() { return innermost_ != nullptr && !muted_; }
  /// Runs `work` inside `event` of every observer.
  static void notify(const std::function<void(Observer&, const Proceed&)>& event, const Proceed& work);

  /// Runs `work`, which is the kernel of that call, inside on_kernel of every observer.
  static void run_kernel(const KernelCall& call, const Proceed& work);

  /// Sends an event that has no `proceed` to every observer.
  template <class... Parameters, class... Arguments>
  static void tell(void (Observer::*event)(Parameters...), const Arguments&... arguments) {
    for (Observer* observer = innermost_; observer != nullptr && !muted_; observer = observer->outer_)
      (observer->*event)(arguments...);
  }
  static void tell_allocated(const Storage& storage) {
    for (Observer* observer = innermost_; observer != nullptr; observer = observer->outer_)
      observer->on_allocated(storage);
  }

  static bool take_check(const Tensor& holds) { return any() && innermost_->on_check(holds); }

  /// For a scope, nothing is observed.
  static ScopedValue<bool> mute() { return {muted_, true}; }

  /// For a scope, the observers so far are not there at all, so that one that is made meanwhile sees everything.
  class Alone {
    ScopedValue<Observer*> none_{innermost_, nullptr};
    ScopedValue<bool> heard_{muted_, false};
    ScopedValue<Tracing> untraced_{tracing, {}};
  };

 protected:
  void stop_observing();
  /// Runs `work`, from inside an event, in sight of the observers that are older than this one.
  void run_outside(const Proceed& work);

 private:
  static inline constinit thread_local Observer* innermost_ = nullptr;
  static inline constinit thread_local bool muted_ = false;
  Observer* outer_;
};

// Advice for `on_side_effect`.
inline constexpr const char* kDoItOutside = "do that outside the function";
inline constexpr const char* kUseFunctionalGradients = "use value_and_grad or autograd::grad, and return the gradients";

inline void tell_side_effect(const char* op, const char* advice = kDoItOutside) {
  Observer::tell(&Observer::on_side_effect, op, advice);
}

}  // namespace spool::detail
