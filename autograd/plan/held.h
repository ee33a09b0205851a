// The kernels that a captured function has held back, and the plans for those that it held before.
//
// The function really runs, and its tensors really exist; only their elements are late. The held kernels run when the
// call ends, or as soon as anything else, on any thread, needs memory that they use. A tensor that is gone by then was
// a temporary, and lives in the plan's arena or its tiles.
#pragma once

#include <spool/autograd/plan/plan.h>
#include <spool/core/cuda.h>
#include <spool/core/held.h>

#include <list>
#include <mutex>
#include <unordered_map>

namespace spool::detail {

/// A kernel on the CPU with fewer elements runs at once, unless it must follow one that is held. Tests lower it.
inline constinit std::atomic<int64_t> least_held_elements = 16384;

class HeldKernels {
 public:
  /// Of the runs during one call.
  struct Counts {
    int replayed = 0, planned = 0;
  };

  /// Ends a call: runs the rest, and throws if any kernel did.
  Counts finish();

  /// The plan that ran last, or null. Any thread may ask.
  std::unique_ptr<plan::Plan> last_plan() const;

 private:
  friend void hold_or_run(KernelId id, Dtype dtype, Kernel kernel, const KernelCall& call);
  friend void run_held(const Storage& storage, bool will_write);
  friend void run_all_held(bool of_every_thread) noexcept;
  friend bool is_kept_for_held(Storage& storage) noexcept;

  struct Memory {
    Storage* storage;   // null once it is gone
    std::byte* origin;  // the first element of its first use. Offsets count from here, so a window may move
    Device device;
    int64_t bytes;  // 0 unless its first use overwrites it all
    bool is_written = false;
    bool is_abandoned = false;  // by its owners, and so ours to destroy
  };
  struct Known {
    std::vector<int64_t> words;
    plan::Plan plan;
  };

  bool wants(KernelId id, const KernelCall& call);
  bool take_seat();
  void hold(KernelId id, Dtype dtype, Kernel kernel, const KernelCall& call);
  void add_operand(const View* view, bool is_written, bool overwrites);
  bool conflicts(const Storage& storage, bool will_write) const;
  plan::Plan& find_plan();
  plan::Plan make_plan() const;
  /// Gives up the lock, which is the seat's.
  void run(std::unique_lock<std::mutex>& lock) noexcept;

  int seat_ = -1;
  int64_t credit_ = 0;  // how many more small kernels the large ones have paid for

  // These are under the seat's lock.
  std::vector<int64_t> words_;  // all that a plan depends on, kernel by kernel
  std::vector<Attributes> draws_;
  std::vector<Memory> memories_;
  std::unordered_map<const Storage*, int> indices_;
  std::vector<cuda::Stream> streams_;
  int64_t abandoned_bytes_ = 0;
  Counts counts_;
  std::exception_ptr error_;

  mutable std::mutex plans_mutex_;
  std::list<Known> plans_;  // the one that ran last is first
};

}  // namespace spool::detail
