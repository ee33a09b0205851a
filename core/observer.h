// The seam for tools that watch a thread's work: the profiler, the anomaly guard, gradcheck and checkpoint.
// With none in place, it costs an op one test of a pointer.
#pragma once

#include <spool/core/op.h>

#include <functional>

namespace spool::detail {

class Entry;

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
  /// A tensor with memory of its own was made outside any op: by `empty`, `rand` and their like.
  virtual void on_made(const Tensor& /*tensor*/) {}
  virtual void on_kernel(const KernelCall& /*call*/, const Proceed& proceed) { proceed(); }

  static bool any() { return innermost_ != nullptr && !muted_; }
  /// Runs `work` inside `event` of every observer.
  static void notify(const std::function<void(Observer&, const Proceed&)>& event, const Proceed& work);

  /// Runs `work`, which is the kernel of that call, inside on_kernel of every observer.
  static void run_kernel(const KernelCall& call, const Proceed& work);

  /// Sends an event that has no `proceed` to every observer.
  static void tell(void (Observer::*event)(const Tensor&), const Tensor& tensor);

 protected:
  void stop_observing();
  /// Runs `work`, from inside an event, in sight of the observers that are older than this one.
  void run_outside(const Proceed& work);

 private:
  static inline constinit thread_local Observer* innermost_ = nullptr;
  static inline constinit thread_local bool muted_ = false;
  Observer* outer_;
};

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

}  // namespace spool::detail
