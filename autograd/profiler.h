#pragma once

#include <cstdint>
#include <iosfwd>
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

}  // namespace spool
