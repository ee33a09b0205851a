// auto step = capture(f) gives a function that calls f, and fuses its large kernels. See docs/graphs.md.
#pragma once

#include <spool/core/tensor.h>

#include <functional>
#include <iosfwd>
#include <memory>
#include <string>

namespace spool {

namespace detail {
struct Captured;
}

struct CaptureStatistics {
  /// The calls that needed a new plan, that found all their plans made, and that held no kernel back.
  int64_t recordings = 0, replays = 0, plain_calls = 0;
  /// Why the last call that was not a replay was not.
  std::string reason;
  // Of the plan that was used last.
  int64_t recorded_kernels = 0, kernels = 0, fused_groups = 0, arena_bytes = 0;
};

/// Copies share their plans.
class CapturedFunction {
 public:
  explicit CapturedFunction(std::function<Tensors(const Tensors&)> function);

  /// Calls the function. Its results, and all else that it does, are those of a plain call.
  Tensors operator()(const Tensors& inputs = {}) const;

  CaptureStatistics statistics() const;

  /// The plan that was used last: its kernels, their groups and its arena; as text, and in Graphviz's DOT language.
  friend std::ostream& operator<<(std::ostream& out, const CapturedFunction& function);
  friend std::string to_dot(const CapturedFunction& function);

 private:
  std::shared_ptr<detail::Captured> state_;
};

std::string to_dot(const CapturedFunction& function);

inline CapturedFunction capture(std::function<Tensors(const Tensors&)> function) {
  return CapturedFunction(std::move(function));
}

}  // namespace spool
