// Checked calls to the CUDA runtime, and what Spool keeps for each stream.
#pragma once

#include <spool/core/device.h>

#include <cuda_runtime_api.h>

#include <cstdint>
#include <deque>
#include <mutex>

struct cublasContext;
struct cusolverDnContext;

namespace spool::detail::gpu {

/// Throws unless the call went well. `doing` says what it was for.
void check(cudaError_t status, const char* doing, const char* op = "cuda");

/// The GPU with its index filled in. Says why, if there is no such GPU.
Device resolve(Device device);

/// Waits for the default stream, the pool's, the caller's current one, and the work that Spool has put on any other.
/// cudaDeviceSynchronize will not do: it fails while any thread captures a graph, and spoils that graph.
[[nodiscard]] cudaError_t wait_for_streams(Device device);

/// Makes a GPU the current one for a scope. A null stream, a new event and new memory all belong to that one.
class DeviceScope {
 public:
  explicit DeviceScope(Device device);
  ~DeviceScope();
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;

 private:
  int before_ = 0;
  bool changed_;
};

/// Where a kernel reports an index out of range. A trap would destroy the context, and looking at once would stall
/// the host, so this lies in host memory and is read whenever the host waits anyway.
struct IndexFault {
  const char* op;  // null if there was none
  int64_t index;
  int64_t axis;
  int64_t size;
};

/// A stream and its belongings. It is never destroyed, for tensors that outlive main.
struct Queue {
  /// Pinned memory that an upload passes through. It is free again after `sent`.
  struct Staging {
    void* data = nullptr;
    cudaEvent_t sent = nullptr;
  };

  Device device;
  cudaStream_t stream = nullptr;
  int most_blocks = 0;  // in a grid
  volatile IndexFault* fault = nullptr;
  /// Only for a user's own stream, which may have been destroyed by the time that someone waits for its work.
  cudaEvent_t last_work = nullptr;

  std::mutex mutex;             // for the rest, since threads may share a stream
  std::deque<Staging> staging;  // oldest first
  cublasContext* blas = nullptr;
  void* blas_workspace = nullptr;
  cusolverDnContext* solver = nullptr;

  static Queue& of(Device device, cudaStream_t stream);
  /// This thread's.
  static Queue& current(Device device);
  /// Whether the program has ever used any but the default streams.
  static bool has_side_streams();

  bool is_users() const { return last_work != nullptr; }
  /// Call this after putting work on the stream. A failure here shows again at the next call.
  void mark_work() const noexcept {
    if (is_users()) cudaEventRecord(last_work, stream);
  }
  /// Makes the work that comes to this queue wait for what `other` has so far.
  void wait(const Queue& other) const;
  /// Waits for the work, and then reports a fault.
  void synchronize();
  void report_fault();
};

}  // namespace spool::detail::gpu
