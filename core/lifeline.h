#pragma once

#include <atomic>
#include <memory>

namespace spool::detail {

/// A member that lets others tell when its owner is gone. It costs one byte, and nothing more until it is watched.
/// To be assigned to, or moved from, counts as being gone.
class Lifeline {
 public:
  using Watch = std::weak_ptr<void>;

  Lifeline() = default;
  Lifeline(const Lifeline& /*other*/) {}
  Lifeline(Lifeline&& other) noexcept { other.cut(); }
  Lifeline& operator=(Lifeline /*other*/) noexcept {  // NOLINT(performance-unnecessary-value-param): it moves too
    cut();
    return *this;
  }
  ~Lifeline() { cut(); }

  Watch watch() const;
  /// Ends the watches so far.
  void cut() noexcept {
    if (is_watched_.load(std::memory_order_relaxed)) end_watches();
  }

 private:
  void end_watches() noexcept;

  mutable std::atomic<bool> is_watched_{false};
};

}  // namespace spool::detail
