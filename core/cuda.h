// The GPUs and their streams. Declared here and defined in backends/.
#pragma once

#include <spool/core/device.h>

#include <cstddef>

struct CUstream_st;  // what a cudaStream_t points to

namespace spool::cuda {

/// 0 if there is no GPU, no driver, or this build has no CUDA backend.
int device_count();
inline bool is_available() { return device_count() > 0; }

/// The GPU that a plain `kCUDA` means on this thread. It is the CUDA runtime's own current device.
int current_device();
void set_device(int index);

/// Waits for all the work on a GPU; -1 is the current one. Throws if a kernel met an index out of range.
void synchronize(int index = -1);

/// A queue of work on one GPU. Ops go to the calling thread's current stream, and return before they have run.
class Stream {
 public:
  /// A stream of your own. It must outlive every tensor that was made or used on it.
  Stream(Device device, CUstream_st* handle);

  Device device() const { return device_; }
  CUstream_st* handle() const { return handle_; }

  /// Makes the work that comes to this stream from now on wait for what `other` has so far.
  void wait(const Stream& other) const;
  /// Waits for this stream's work. Throws if one of its kernels met an index out of range.
  void synchronize() const;

  friend bool operator==(const Stream& a, const Stream& b) = default;

 private:
  Device device_;
  CUstream_st* handle_;
};

/// Every thread starts on the GPU's default stream, so threads may share tensors without further care.
Stream current_stream(Device device = kCUDA);
void set_current_stream(const Stream& stream);

/// A stream that runs beside the default one. Each GPU has 32, which are handed out in turn.
Stream stream_from_pool(Device device = kCUDA);

/// Makes a stream the current one of its GPU, for a scope.
class StreamGuard {
 public:
  explicit StreamGuard(const Stream& stream) : before_(current_stream(stream.device())) { set_current_stream(stream); }
  ~StreamGuard() { set_current_stream(before_); }
  StreamGuard(const StreamGuard&) = delete;
  StreamGuard& operator=(const StreamGuard&) = delete;

 private:
  Stream before_;
};

/// Whether float32 matrix products may round their inputs to 10 bits, for the tensor cores. It is off at first.
void set_allow_tf32(bool allowed);
bool allow_tf32();

/// The bytes that tensors hold on a GPU, and those together with its cache.
size_t memory_allocated(Device device = kCUDA);
size_t memory_reserved(Device device = kCUDA);
/// Hands the cached memory of every GPU back to the driver.
void empty_cache();

}  // namespace spool::cuda
