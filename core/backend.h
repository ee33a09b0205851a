// What a device provides: memory, and a kernel for each id and dtype.
#pragma once

#include <spool/core/attributes.h>
#include <spool/core/instruction.h>
#include <spool/core/kernel_id.h>
#include <spool/core/view.h>

#include <algorithm>
#include <array>
#include <functional>
#include <memory>
#include <span>
#include <vector>

struct CUstream_st;

namespace spool::detail {

using Views = std::span<const View* const>;

/// A kernel reads and writes the views that it is given. It knows nothing of the tape and allocates no results.
struct KernelCall {
  const char* op;  // for messages
  Views outputs;
  Views inputs;
  const Attributes& attributes;
  KernelId id = KernelId::kNone;  // these two are for observers
  Dtype dtype = kFloat32;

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

  /// Null where the kernel has no instructions of its own. Only those for float32 and float64 may.
  Encoder encoder(KernelId id, Dtype dtype) const {
    return dtype == kFloat32 || dtype == kFloat64 ? encoders_[static_cast<size_t>(id)][dtype == kFloat64] : nullptr;
  }
  void add_encoder(KernelId id, Dtype dtype, Encoder encode) {
    encoders_[static_cast<size_t>(id)][dtype == kFloat64] = encode;
  }

 private:
  std::array<std::array<Encoder, 2>, static_cast<size_t>(KernelId::kCount)> encoders_{};
  std::array<std::array<Kernel, kDtypes.size()>, static_cast<size_t>(KernelId::kCount)> kernels_{};
};

/// How a call may be cut along the first axis of some operands, with the same bits as a result.
struct RowSplit {
  int64_t rows = 0;       // none if it may not
  int64_t granule = 1;    // a part starts at a multiple of this, and is at least as long
  unsigned operands = 0;  // a bit for each that is cut, from the first output on
};

/// Elementwise kernels that run as one. Values are numbered: first the call's inputs, and then the result of each link.
struct KernelChain {
  static constexpr size_t kMostLinks = 32;
  static constexpr size_t kMostOperands = 10;

  struct Link {
    KernelId id;
    uint8_t inputs[3] = {};
  };

  Dtype dtype;
  std::vector<Link> links{};
  std::vector<uint8_t> outputs{};  // the value that each gets
};

/// Kernels that a GPU launches all at once, with the same addresses each time.
class DeviceGraph {
 public:
  virtual ~DeviceGraph() = default;
  virtual void launch(std::span<const void* const> touched) = 0;
};

struct Backend {
  void* (*allocate)(Device device, size_t bytes) = nullptr;  // null when out of memory
  void (*free)(Device device, void* data, size_t bytes) = nullptr;
  KernelTable kernels{};

  // For the CPU alone.
  RowSplit (*split_rows)(KernelId id, const KernelCall& call) = nullptr;
  /// Calls `run(context, piece)` for each piece, on any threads. A kernel that it calls stays on that thread.
  void (*run_pieces)(int64_t pieces, void (*run)(const void* context, int64_t piece), const void* context) = nullptr;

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
  /// Whether a fused kernel of the table suits these operands and this GPU. If not, the op composes its result.
  bool (*suits)(KernelId id, const KernelCall& call) = nullptr;
  bool (*can_chain)(KernelId id, Dtype dtype) = nullptr;
  void (*run_chain)(const KernelChain& chain, const KernelCall& call) = nullptr;
  /// Of the kernels that the function launches, which do not run now. Null if that failed.
  std::unique_ptr<DeviceGraph> (*make_graph)(Device device, const std::function<void()>& launch_kernels) = nullptr;
};

/// Set up on first use. Declared here and defined in backends/.
const Backend& backend(Device device);

inline Device resolved(Device device) { return device.is_cpu() ? device : backend(device).resolve(device); }

}  // namespace spool::detail
