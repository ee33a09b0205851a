#include <spool/backends/cpu/backend.h>
#include <spool/core/error.h>

namespace spool::detail {

const Backend& backend(Device device) {
  if (!device.is_cpu()) fail("to", "this build of Spool has no backend for device ", device);
  static const Backend host = cpu::make_backend();
  return host;
}

}  // namespace spool::detail
