#pragma once

#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <functional>
#include <stdexcept>
#include <string>

/// Prints the least time of three calls, and the peak memory that they add. They run in a process of their own, since
/// the peak never falls.
inline void measure_apart(const std::string& name, const std::function<void()>& work) {
  if (fork() != 0) {
    int status = 0;
    if (wait(&status) < 0 || status != 0) throw std::runtime_error(name + " failed");
    return;
  }
  const auto peak_megabytes = [] {
    rusage usage{};
    getrusage(RUSAGE_SELF, &usage);
    return static_cast<double>(usage.ru_maxrss) * 1.024e-3;
  };
  const double before = peak_megabytes();
  double least = INFINITY;
  for (int round = 0; round < 3; ++round) {
    const auto start = std::chrono::steady_clock::now();
    work();
    least = std::min(least, std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  std::printf("%s: %.0f ms, %.0f MB\n", name.c_str(), 1e3 * least, peak_megabytes() - before);
  std::exit(0);
}
