// The seam for `capture`. Whatever a step does, other than launch kernels, it must tell the recorder: else a replay
// would leave it out. With no recorder in place, each of these costs one test of a pointer.
#pragma once

#include <spool/core/backend.h>
#include <spool/core/observer.h>
#include <spool/core/tensor.h>

#include <string>
#include <utility>

namespace spool::detail {

struct Leaf;

using HostFunction = std::function<void(const KernelCall&)>;

class Recorder {
 public:
  /// This thread's, unless it is paused.
  static Recorder* current() { return is_paused_ ? nullptr : installed_; }
  static Recorder* installed() { return installed_; }

  /// What is done meanwhile is not replayed, and what is made counts as having been there before.
  class Pause {
   public:
    Pause() = default;
    ~Pause() { is_paused_ = before_; }
    Pause(const Pause&) = delete;
    Pause& operator=(const Pause&) = delete;

   private:
    bool before_ = std::exchange(is_paused_, true);
  };

  // These two do the work as well.
  virtual void run_kernel(KernelId id, Dtype dtype, Kernel kernel, const KernelCall& call) = 0;
  virtual void run_function(const KernelCall& call, const HostFunction& function) = 0;

  virtual void on_allocated(Storage& storage) = 0;
  virtual void on_freed(const Storage& storage) noexcept = 0;
  virtual void on_made(const TensorImpl& tensor) = 0;
  virtual void on_used(const Tensor& tensor) = 0;
  /// The host is about to read the elements, or is given a pointer to them.
  virtual void on_host_access(const char* op, const Tensor& tensor) = 0;
  /// The host fills a new tensor, before anything uses it.
  virtual void on_filled(const Tensor& tensor) = 0;
  /// A leaf's gradient is about to be used, or dropped unread.
  virtual void on_gradient(Leaf& leaf, bool is_dropped) = 0;
  /// The generator gave this seed and first counter, for so many numbers.
  virtual void on_draw(uint64_t seed, uint64_t counter, int64_t count) = 0;

  enum class Owner : bool { kMustLast, kMayBeTemporary };
  /// A replay is right only while the owner of `lifeline` lives, and `holds`. Only its first guard counts.
  virtual void guard(const Lifeline& lifeline, Owner owner, std::function<bool()> holds, const char* change) = 0;
  /// This call cannot be replayed.
  virtual void refuse(const std::string& reason) = 0;

  Recorder(const Recorder&) = delete;
  Recorder& operator=(const Recorder&) = delete;

 protected:
  Recorder() { installed_ = this; }
  ~Recorder() { installed_ = nullptr; }

 private:
  static inline constinit thread_local Recorder* installed_ = nullptr;
  static inline constinit thread_local bool is_paused_ = false;
};

/// Calls an event of the recorder, if there is one.
template <class... Parameters, class... Arguments>
void tell_recorder(void (Recorder::*event)(Parameters...), Arguments&&... arguments) {
  if (Recorder* recorder = Recorder::current()) [[unlikely]]
    (recorder->*event)(std::forward<Arguments>(arguments)...);
}

/// The elements of a new tensor on the CPU, for the host to fill at once. A replay has the same values there.
inline std::byte* data_to_fill(const Tensor& fresh) {
  tell_recorder(&Recorder::on_filled, fresh);
  return fresh.impl().view.data;
}

/// Work for the host that each replay does again, in its turn. `function` must own what it captures, and touch no
/// tensor but the views of the call.
template <class Function>
void run_on_host(const KernelCall& call, const Function& function) {
  Observer::tell(&Observer::on_side_effect, call.op, kDoItOutside);
  Recorder* recorder = Recorder::current();
  recorder != nullptr ? recorder->run_function(call, function) : function(call);
}

/// The same, for a change of settings.
template <class Change>
void change_on_host(const char* op, const Change& change) {
  run_on_host({op, {}, {}, {}}, [change](const KernelCall& /*call*/) { change(); });
}

/// The same, for a check that reads values, and does nothing but throw. It may call ops.
void check_on_host(const char* op, const Tensors& values, const std::function<void(const Tensors&)>& check);

}  // namespace spool::detail
