#include <spool/core/error.h>
#include <spool/core/options.h>
#include <spool/core/recorder.h>

#include <atomic>

namespace spool {

using namespace detail;

namespace {
constinit std::atomic<Dtype> default_dtype = kFloat32;
}  // namespace

void set_default_dtype(Dtype dtype) {
  if (dtype != kFloat32 && dtype != kFloat64) fail("set_default_dtype", dtype, " is neither float32 nor float64");
  tell_recorder(&Recorder::refuse, "it sets the default dtype");
  default_dtype = dtype;
}

Dtype get_default_dtype() {
  const Dtype dtype = default_dtype.load(std::memory_order_relaxed);
  if (Recorder* recorder = Recorder::current()) [[unlikely]] {
    static const auto* const always = new Lifeline;
    recorder->guard(
        *always, Recorder::Owner::kMustLast, [dtype] { return default_dtype == dtype; }, "the default dtype changed");
  }
  return dtype;
}

}  // namespace spool
