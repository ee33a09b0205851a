// Tools that show what a program does: where its time goes, where a NaN begins, and its tape as a picture.
#pragma once

#include <spool/core/tensor.h>

#include <cstdint>
#include <iosfwd>
#include <map>
#include <memory>
#include <string>
#include <vector>

namespace spool {

/// Times the ops on this thread, from its construction until `stop` or its end. It waits for a GPU after each kernel,
/// so that the time goes to the right op; that makes a program of small kernels slower than it really is.
class Profiler {
 public:
  /// An op with all that it runs inside. Kernels outside any op, such as an optimizer's, have rows too.
  struct Row {
    std::string op;
    bool is_backward = false;
    int64_t calls = 0;
    double seconds = 0;
    int64_t bytes = 0;  // of the operands that its kernels read and wrote
  };

  Profiler();
  ~Profiler();
  Profiler(const Profiler&) = delete;
  Profiler& operator=(const Profiler&) = delete;

  void stop();

  /// The slowest first.
  std::vector<Row> rows() const;
  friend std::ostream& operator<<(std::ostream& out, const Profiler& profiler);

  /// Writes the first million events in the JSON trace format, which Perfetto and Chrome open.
  void save_trace(const std::string& path) const;

 private:
  class Recorder;
  std::unique_ptr<Recorder> recorder_;
};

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

/// The graph behind `outputs` in Graphviz's DOT language: each op with its shapes, and the bytes that it keeps for
/// the backward pass. `names` labels some of its tensors.
std::string to_dot(const Tensors& outputs, const std::map<std::string, Tensor>& names = {});

template <std::same_as<Tensor> T>
std::string to_dot(const T& output, const std::map<std::string, Tensor>& names = {}) {
  return to_dot(Tensors{output}, names);
}

}  // namespace spool
