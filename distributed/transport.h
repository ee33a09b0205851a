// What moves the elements: MPI for the CPU, and NCCL for a GPU.
#pragma once

#include <spool/core/error.h>
#include <spool/distributed/watchdog.h>
#include <spool/distributed/world.h>

namespace spool::detail {

using distributed::ReduceOp;

/// The most bytes that one call moves. It keeps counts within MPI's int, and staging small.
inline constexpr int64_t kPieceBytes = int64_t{1} << 26;

/// The views are dense. What is reduced is int32, int64, float32 or float64, and the op is never Mean.
class Transport {
 public:
  virtual ~Transport() = default;

  virtual void all_reduce(const View& values, ReduceOp op) = 0;
  virtual void broadcast(const View& values, int root) = 0;
  virtual void all_gather(const View& all, const View& own) = 0;

  /// Sums in the background. It holds both tensors until `finish_sums`, after which ops see the sums.
  virtual void start_sum(const Tensor& sums, const Tensor& terms) = 0;
  virtual void finish_sums() = 0;
};

inline int64_t bytes_of(const View& dense) { return dense.numel * element_size(dense.dtype); }

/// Every rank calls this at once. NCCL's ranks find each other through `hosts`.
std::unique_ptr<Transport> open_nccl(Transport& hosts, Device device, int rank, int size, Seconds timeout);

}  // namespace spool::detail
