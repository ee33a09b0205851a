// Takes the place of backends/cuda/ in a build without it.
#include <spool/backends/cuda/backend.h>
#include <spool/core/cuda.h>
#include <spool/core/error.h>

namespace spool {
namespace {

[[noreturn]] void refuse() {
  detail::fail("cuda", "this build of Spool has no CUDA backend; build it with nvcc and SPOOL_CUDA=ON");
}

}  // namespace

const detail::Backend& detail::gpu::backend() { refuse(); }

namespace cuda {

int device_count() { return 0; }
int current_device() { refuse(); }
void set_device(int /*index*/) { refuse(); }
void synchronize(int /*index*/) { refuse(); }

Stream::Stream(Device /*device*/, CUstream_st* /*handle*/) { refuse(); }
void Stream::wait(const Stream& /*other*/) const { refuse(); }
void Stream::synchronize() const { refuse(); }
Stream current_stream(Device /*device*/) { refuse(); }
void set_current_stream(const Stream& /*stream*/) { refuse(); }
Stream stream_from_pool(Device /*device*/) { refuse(); }

size_t memory_allocated(Device /*device*/) { return 0; }
size_t memory_reserved(Device /*device*/) { return 0; }
void empty_cache() {}

}  // namespace cuda
}  // namespace spool
