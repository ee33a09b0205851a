// Stands in for nccl_transport.cpp in a build without it.
#include <spool/core/error.h>
#include <spool/distributed/transport.h>

namespace spool::detail {

std::unique_ptr<Transport> open_nccl(Transport& /*hosts*/, Device device, int /*rank*/, int /*size*/,
                                     Seconds /*timeout*/) {
  fail("NCCL", "a tensor is on ", device, ", but nccl.h was not found when Spool was built");
}

}  // namespace spool::detail
