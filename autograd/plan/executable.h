// A lowered program, which any number of threads may run at once.
#pragma once

#include <spool/autograd/plan/lowering.h>

#include <mutex>

namespace spool::detail::plan {

/// A few things that are each made on first need, and then found with no lock.
template <class T>
class Variants {
 public:
  /// Null if there are too many already.
  template <class Fits, class Make>
  T* find_or_make(const Fits& fits, const Make& make) const {
    for (size_t k = 0; k < all_.size(); ++k) {
      if (k >= count_.load(std::memory_order_acquire)) {
        const std::lock_guard lock(mutex_);
        if (k == count_) {
          all_[k] = make();
          count_ = k + 1;
          return all_[k].get();
        }
      }
      if (fits(*all_[k])) return all_[k].get();
    }
    return nullptr;
  }

 private:
  mutable std::array<std::shared_ptr<T>, 16> all_;
  mutable std::atomic<size_t> count_ = 0;
  mutable std::mutex mutex_;
};

std::vector<View> layouts_of(Inputs inputs);
bool have_layouts(Inputs inputs, std::span<const View> layouts);

class Executable {
 public:
  /// As in `lower`.
  Executable(const std::function<Tensors(const Tensors&)>& function, Inputs inputs, bool with_dense_outputs);
  ~Executable() { delete spare_.load(); }
  Executable(const Executable&) = delete;
  Executable& operator=(const Executable&) = delete;

  bool fits(Inputs inputs) const;
  /// Null if there is no plan.
  const std::vector<Operand>* outputs() const { return lowered_ ? &lowered_->outputs : nullptr; }

  /// False if there is no plan, or if a check was in doubt. Nothing has changed then.
  bool run(Inputs inputs, Tensors& outputs) const;

  /// A copy of the plan for this thread alone, for runs on memory that the caller has.
  class Lease {
   public:
    explicit Lease(const Executable& owner) : plan_(owner.take(), GiveBack{&owner}), runner_(*plan_) {}

    void point(int buffer, std::byte* data) { plan_->buffers[buffer].data = data; }
    /// False if a check was in doubt.
    bool run();

   private:
    struct GiveBack {
      const Executable* owner;
      void operator()(Plan* plan) const;
    };

    std::unique_ptr<Plan, GiveBack> plan_;
    Runner runner_;
  };

 private:
  Plan* take() const;

  std::vector<View> layouts_;
  std::optional<Lowered> lowered_;
  std::vector<int> homes_;  // of each output: an input, or the results after those

  // The copies that no thread has. One thread alone needs no lock.
  mutable std::atomic<Plan*> spare_ = nullptr;
  mutable std::vector<std::unique_ptr<Plan>> more_spares_;
  mutable std::mutex mutex_;
};

}  // namespace spool::detail::plan
