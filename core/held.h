// `capture` holds kernels back, to run several as one plan. Whatever uses a tensor's memory, other than through
// `launch`, calls `settle` first. Declared here and defined in autograd/plan/held.cpp.
#pragma once

#include <spool/core/backend.h>
#include <spool/core/storage.h>

namespace spool::detail {

class HeldKernels;

/// Those of the captured function that this thread is in.
inline constinit thread_local HeldKernels* own_held_kernels = nullptr;
/// A bit for each thread that is holding kernels back. A storage has the same bit while one of them uses it.
inline constinit std::atomic<uint8_t> all_holders = 0;

inline bool may_be_holding() { return own_held_kernels != nullptr || all_holders.load(std::memory_order_acquire) != 0; }

/// Holds the kernel back, or else runs it after those that it must follow.
void hold_or_run(KernelId id, Dtype dtype, Kernel kernel, const KernelCall& call);

/// Runs the held kernels, of any thread, that write to this memory, or with `will_write` that use it at all.
void run_held(const Storage& storage, bool will_write);

inline void settle(const View& view, bool will_write) {
  if (view.storage != nullptr && view.storage->holders() != 0) [[unlikely]]
    run_held(*view.storage, will_write);
}

/// Before a stream is changed or waited for. An error is left for the captured call to report.
void run_all_held(bool of_every_thread) noexcept;

/// For a storage whose last owner has let go. If a held kernel needs its elements, it is destroyed after that.
bool is_kept_for_held(Storage& storage) noexcept;

}  // namespace spool::detail
