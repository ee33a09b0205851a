#pragma once

#include <memory>

namespace spool {

namespace detail {
class Observer;
}

struct AnomalyOptions {
  bool allow_infinity = false;  // for code that masks with -inf
};

/// While it lives, the first op or gradient function on this thread that gives a NaN or an infinity throws, with its
/// name and the shapes of its inputs. It reads every result, and so waits for a GPU after each op.
class AnomalyGuard {
 public:
  explicit AnomalyGuard(AnomalyOptions options = {});
  ~AnomalyGuard();
  AnomalyGuard(const AnomalyGuard&) = delete;
  AnomalyGuard& operator=(const AnomalyGuard&) = delete;

 private:
  std::unique_ptr<detail::Observer> watcher_;
};

}  // namespace spool
