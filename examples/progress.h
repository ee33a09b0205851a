#pragma once

#include <unistd.h>

#include <chrono>
#include <cstdint>
#include <cstdio>
#include <string>

/// A bar that is redrawn in place while stderr is a terminal. In a log it prints nothing.
class ProgressBar {
 public:
  ProgressBar(std::string label, int64_t total) : label_(std::move(label)), total_(total) {}
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar() {
    if (on_terminal_) std::fputs("\r\033[K", stderr);
  }

  bool is_due() const { return on_terminal_ && Clock::now() >= next_drawing_; }

  void show(int64_t done, double loss) {
    next_drawing_ = Clock::now() + std::chrono::milliseconds(50);
    std::string bar(static_cast<size_t>(kWidth * done / total_), '=');
    bar.resize(kWidth, ' ');
    std::fprintf(stderr, "\r%s [%s] loss %.4f\033[K", label_.c_str(), bar.c_str(), loss);
  }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr int64_t kWidth = 30;

  std::string label_;
  int64_t total_;
  bool on_terminal_ = isatty(STDERR_FILENO) != 0;
  Clock::time_point next_drawing_;
};
