#include <spool/backends/cpu/backend.h>
#include <spool/backends/cuda/backend.h>
#include <spool/core/cuda.h>
#include <spool/core/held.h>

#include <atomic>

namespace spool {
namespace {
constinit std::atomic<bool> tf32_allowed{false};
}  // namespace

const detail::Backend& detail::backend(Device device) {
  if (device.is_cuda()) return gpu::backend();
  static const Backend host = cpu::make_backend();
  return host;
}

void cuda::set_allow_tf32(bool allowed) {
  detail::run_all_held(true);
  tf32_allowed = allowed;
}
bool cuda::allow_tf32() { return tf32_allowed; }

}  // namespace spool
