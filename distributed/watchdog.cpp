#include <spool/core/log.h>
#include <spool/distributed/watchdog.h>

#include <algorithm>
#include <condition_variable>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>
#include <vector>

namespace spool::detail {

class Watchdog {
 public:
  /// Never destroyed, for a world that outlives main.
  static Watchdog& instance() {
    static auto* const watchdog = new Watchdog;
    return *watchdog;
  }

  void add(Chore& chore) {
    const std::lock_guard lock(mutex_);
    chores_.push_back(&chore);
    if (chore.pace_ == Chore::Pace::kFast) wake_.notify_one();
  }

  void remove(Chore& chore) {
    const std::lock_guard lock(mutex_);
    std::erase(chores_, &chore);
  }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr std::chrono::microseconds kFast{200};
  static constexpr std::chrono::microseconds kSlow{100'000};

  Watchdog() {
    std::thread([this] { serve(); }).detach();
  }

  [[noreturn]] void serve() {
    std::unique_lock lock(mutex_);
    for (auto last = Clock::now();;) {
      const auto is_fast = [](const Chore* chore) { return chore->pace_ == Chore::Pace::kFast; };
      wake_.wait_for(lock, std::any_of(chores_.begin(), chores_.end(), is_fast) ? kFast : kSlow);
      const auto before = std::exchange(last, Clock::now());
      // A job that a scheduler has suspended was not waiting meanwhile.
      const Seconds passed = std::min<Seconds>(last - before, 2 * kSlow);
      for (Chore* chore : chores_) chore->work_(passed);
    }
  }

  std::mutex mutex_;
  std::condition_variable wake_;
  std::vector<Chore*> chores_;
};

void end_job(const std::string& message) {
  spool_write_log(LogLevel::kWarn, ("ending the job: " + message).c_str());  // whatever SPOOL_LOG says
  std::fflush(stdout);
  std::_Exit(1);
}

Chore::Chore(Pace pace, std::function<void(Seconds)> work) : pace_(pace), work_(std::move(work)) {
  Watchdog::instance().add(*this);
}

Chore::~Chore() { Watchdog::instance().remove(*this); }

Chore deadline(Seconds limit, int rank, std::string what) {
  return {
      Chore::Pace::kSlow, [=, what = std::move(what), waited = std::optional<Seconds>()](Seconds passed) mutable {
        waited = waited ? *waited + passed : Seconds(0);  // the first period began before the wait did
        if (*waited < limit) return;
        end_job(concat(rank >= 0 ? concat("rank ", rank) : "a rank", " has waited ", limit.count(), " s for ", what));
      }};
}

}  // namespace spool::detail
