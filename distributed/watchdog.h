// One thread in the background, since a rank that waits in MPI or NCCL can do nothing else.
#pragma once

#include <chrono>
#include <functional>
#include <string>

namespace spool::detail {

using Seconds = std::chrono::duration<double>;

/// Logs the message and ends this process with status 1. The launcher then ends the other ranks.
[[noreturn]] void end_job(const std::string& message);

/// While it lives, the watchdog calls `work`, which must not block, with the time since the last call.
class Chore {
 public:
  enum class Pace : bool { kSlow, kFast };

  Chore(Pace pace, std::function<void(Seconds)> work);
  ~Chore();
  Chore(const Chore&) = delete;
  Chore& operator=(const Chore&) = delete;

 private:
  friend class Watchdog;

  Pace pace_;
  std::function<void(Seconds)> work_;
};

/// Ends the job if it lives for longer than `limit`. `what` completes "has waited 600 s for".
Chore deadline(Seconds limit, int rank, std::string what);

}  // namespace spool::detail
