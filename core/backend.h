// What a device provides: memory, and a kernel for each id and dtype.
#pragma once

#include <spool/core/kernel_id.h>
#include <spool/core/view.h>

#include <algorithm>
#include <array>
#include <functional>
#include <span>

struct CUstream_st;

namespace spool::detail {

/// An op's arguments other than tensors.
struct Attributes {
  std::array<int64_t, 3> ints{};
  std::array<double, 4> reals{};
};

using Views = std::span<const View* const>;

/// A kernel reads and writes the views that it is given. It knows nothing of the tape and allocates no results.
struct KernelCall {
  const char* op;  // for messages
  Views outputs;
  Views inputs;
  const Attributes& attributes;

  /// The first of those that are wanted.
  const View& output() const {
    return **std::find_if(outputs.begin(), outputs.end(), [](const View* v) { return v != nullptr; });
  }
};
using Kernel = void (*)(const KernelCall&);

class KernelTable {
 public:
  /// Null where the kernel does not exist for that dtype.
  Kernel find(KernelId id, Dtype dtype) const { return kernels_[static_cast<size_t>(id)][static_cast<size_t>(dtype)]; }

  /// Uses `kernel` for every dtype that is computed in `computed`.
  void add(KernelId id, Dtype computed, Kernel kernel) {
    for (const Dtype dtype : kDtypes) {
      if (compute_dtype(dtype) == computed) kernels_[static_cast<size_t>(id)][static_cast<size_t>(dtype)] = kernel;
    }
  }

  void add_exactly(KernelId id, Dtype dtype, Kernel kernel) {
    kernels_[static_cast<size_t>(id)][static_cast<size_t>(dtype)] = kernel;
  }

  /// Uses `kernel` for every dtype.
  void add(KernelId id, Kernel kernel) { kernels_[static_cast<size_t>(id)].fill(kernel); }

 private:
  std::array<std::array<Kernel, kDtypes.size()>, static_cast<size_t>(KernelId::kCount)> kernels_{};
};

struct Backend {
  void* (*allocate)(Device device, size_t bytes) = nullptr;  // null when out of memory
  void (*free)(Device device, void* data, size_t bytes) = nullptr;
  KernelTable kernels{};

  // The CPU has none of the rest.
  /// The device with its index filled in. Refuses one that does not exist.
  Device (*resolve)(Device device) = nullptr;
  /// Copies dense elements of one dtype to or from another device. Host memory is free for use on return.
  void (*transfer)(const View& to, const View& from) = nullptr;
  /// Waits for all the work on that device, and leaves any error to the next call.
  void (*drain)(Device device) noexcept = nullptr;
  /// Whether a user's pointer is to memory of that device.
  bool (*owns)(Device device, const void* data) = nullptr;
  /// Calls `launch(stream)` with the call's device current, and checks what it launched.
  void (*run_foreign)(const KernelCall& call, const std::function<void(CUstream_st*)>& launch) = nullptr;
};

/// Set up on first use. Declared here and defined in backends/.
const Backend& backend(Device device);

inline Device resolved(Device device) { return device.is_cpu() ? device : backend(device).resolve(device); }

}  // namespace spool::detail
