#include <spool/backends/cpu/cpu_quota.h>
#include <spool/backends/cpu/thread_pool.h>
#include <spool/core/device.h>
#include <spool/core/log.h>

#include <pthread.h>
#include <sched.h>

#include <array>
#include <atomic>
#include <charconv>
#include <chrono>
#include <cmath>
#include <condition_variable>
#include <cstdlib>
#include <cstring>
#include <exception>
#include <mutex>
#include <thread>
#include <utility>

namespace spool::detail::cpu {
namespace {

constexpr int kMaxThreads = 1024;
constexpr size_t kCacheLine = 64;

using Clock = std::chrono::steady_clock;
using std::chrono::microseconds;

/// After a job a thread spins for about as long as it would take to sleep and wake, and longer only by twice the time
/// that it has worked. So a loop of small ops finds it awake, and a process that is mostly idle costs next to nothing.
constexpr microseconds kLeastSpin{50};
constexpr microseconds kMostSpin{500};

/// Returns whether `is_done` came true by the deadline. A long wait offers the CPU to other threads, and ends if one
/// takes it, since there are then too few.
template <class IsDone>
bool spin_until(Clock::time_point deadline, const IsDone& is_done) {
  for (int turn = 1; !is_done(); ++turn) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("yield");
#endif
    if (turn % 64 != 0) continue;
    const Clock::time_point now = Clock::now();
    if (now >= deadline) return false;
    if (turn < 512) continue;
    std::this_thread::yield();
    if (Clock::now() - now > kLeastSpin) return is_done();
  }
  return true;
}

/// Where one thread sleeps.
class alignas(kCacheLine) Bed {
 public:
  template <class IsDone>
  void sleep_until(const IsDone& is_done) {
    std::unique_lock lock(mutex_);
    for (is_asleep_ = true; !is_done(); is_asleep_ = true) woken_.wait(lock, [&] { return !is_asleep_; });
    is_asleep_ = false;
  }

  /// For whoever has just made `is_done` true.
  void wake() {
    if (!is_asleep_ || !is_asleep_.exchange(false)) return;
    { const std::lock_guard lock(mutex_); }  // it is then waiting, or has yet to look
    woken_.notify_one();
  }

 private:
  std::atomic<bool> is_asleep_{false};
  std::mutex mutex_;
  std::condition_variable woken_;
};

/// Those that the process may run on, or as many as its container has time for.
int usable_cpus() {
  auto count = static_cast<double>(std::thread::hardware_concurrency());
#ifdef __linux__
  if (cpu_set_t allowed; sched_getaffinity(0, sizeof allowed, &allowed) == 0) count = CPU_COUNT(&allowed);
  count = std::min(count, std::ceil(cpu_quota().value_or(count)));
#endif
  return std::clamp(static_cast<int>(count), 1, kMaxThreads);
}

int default_thread_count() {
  if (const char* text = std::getenv("SPOOL_NUM_THREADS"); text != nullptr && *text != '\0') {
    int count = 0;
    if (*std::from_chars(text, text + std::strlen(text), count).ptr == '\0' && count >= 1 && count <= kMaxThreads) {
      return count;
    }
    throw Error(concat("SPOOL_NUM_THREADS: '", text, "' is not a number from 1 to ", kMaxThreads));
  }
  return usable_cpus();
}

std::atomic<int> thread_count{0};  // 0 until first asked for
constinit thread_local bool works_alone = false;

/// Runs one job at a time. Each thread starts on its own stretch of the pieces, so that it meets the same data
/// op after op, and then helps the others. The caller never waits for a worker that has not joined.
class Pool {
 public:
  using Function = void (*)(const void*, int64_t);

  /// Never destroyed. The child of a fork has none of the workers, and starts a pool of its own.
  static Pool& instance() {
    static Pool* pool = [] {
      pthread_atfork(nullptr, nullptr, [] { new (&instance()) Pool; });
      return new Pool;
    }();
    return *pool;
  }

  /// False if another job has the pool.
  bool try_run(int threads, int64_t pieces, Function function, const void* context) {
    if (taken_.load(std::memory_order_relaxed) || taken_.exchange(true, std::memory_order_acquire)) return false;
    threads = std::min(threads, hire(threads - 1) + 1);
    function_ = function;
    context_ = context;
    for (int t = 0; t < threads; ++t) {
      stretches_[t].next.store(pieces * t / threads, std::memory_order_relaxed);
      stretches_[t].end = pieces * (t + 1) / threads;
    }
    threads_.store(threads);
    last_job_ = {last_job_.load(std::memory_order_relaxed).number + 1, threads};
    for (int rank = 1; rank < threads; ++rank) beds_[rank].wake();
    work(0, threads);
    threads_.store(0);
    const auto have_left = [&] { return helpers_ == 0; };
    if (!have_left() && !spin_until(Clock::now() + (threads <= cpus_ ? kMostSpin : microseconds(0)), have_left))
      beds_[0].sleep_until(have_left);

    const std::exception_ptr error = std::exchange(error_, nullptr);
    taken_.store(false, std::memory_order_release);
    if (error) std::rethrow_exception(error);
    return true;
  }

 private:
  /// Returns how many workers there are, which is fewer than wanted if the system refuses more.
  int hire(int wanted) {
    try {
      if (cpus_ == 0) cpus_ = usable_cpus();
      for (; workers_ < wanted; ++workers_) std::thread([this, rank = workers_ + 1] { serve(rank); }).detach();
    } catch (const std::exception& error) {
      thread_count = workers_ + 1;
      write_log(LogLevel::kWarn, "going on with ", workers_ + 1, " threads: ", error.what());
    }
    return workers_;
  }

  void work(int rank, int threads) {
    for (int k = 0; k < threads; ++k) {
      Stretch& stretch = stretches_[(rank + k) % threads];
      while (stretch.next.load(std::memory_order_relaxed) < stretch.end) {
        const int64_t piece = stretch.next.fetch_add(1, std::memory_order_relaxed);
        if (piece >= stretch.end) break;
        try {
          function_(context_, piece);
        } catch (...) {
          const std::lock_guard lock(mutex_);
          if (!error_) error_ = std::current_exception();
        }
      }
    }
  }

  [[noreturn]] void serve(int rank) {
    Clock::duration earned{};
    Clock::time_point idle_since = Clock::now();
    for (Job seen{};;) {
      // A job that has no place for this worker neither wakes it nor keeps it spinning.
      const auto is_wanted = [&] {
        const Job job = last_job_;
        return job.number != std::exchange(seen, job).number && rank < job.threads;
      };
      const Clock::duration extra = std::min<Clock::duration>(earned, kMostSpin);
      const Clock::duration patience = seen.threads <= cpus_ ? kLeastSpin + extra : Clock::duration();
      if (!spin_until(idle_since + patience, is_wanted)) beds_[rank].sleep_until(is_wanted);
      const Clock::time_point start = Clock::now();
      ++helpers_;
      if (const int threads = threads_; rank < threads) work(rank, threads);
      if (--helpers_ == 0) beds_[0].wake();
      earned -= std::clamp<Clock::duration>(start - idle_since - kLeastSpin, {}, extra);
      idle_since = Clock::now();
      earned = std::min<Clock::duration>(earned + 2 * (idle_since - start), 8 * kMostSpin);
    }
  }

  struct alignas(8) Job {
    uint32_t number;
    int threads;
  };

  struct alignas(kCacheLine) Stretch {
    std::atomic<int64_t> next{0};
    int64_t end = 0;
  };

  std::array<Stretch, kMaxThreads> stretches_;
  std::array<Bed, kMaxThreads> beds_;  // the first is the caller's
  int cpus_ = 0;                       // with more threads than these, none spins
  alignas(kCacheLine) std::atomic<Job> last_job_{};
  std::atomic<int> threads_{0};  // of the open job; 0 if there is none
  Function function_ = nullptr;
  const void* context_ = nullptr;
  alignas(kCacheLine) std::atomic<int> helpers_{0};
  alignas(kCacheLine) std::atomic<bool> taken_{false};
  int workers_ = 0;
  std::exception_ptr error_;
  std::mutex mutex_;  // for that
};

}  // namespace

void leave_pool_to_others() { works_alone = true; }

void run_pieces(int64_t pieces, void (*run)(const void*, int64_t), const void* context) {
  const auto threads = static_cast<int>(std::min<int64_t>(get_num_threads(), pieces));
  if (threads > 1 && !works_alone && Pool::instance().try_run(threads, pieces, run, context)) return;
  for (int64_t piece = 0; piece < pieces; ++piece) run(context, piece);
}

}  // namespace spool::detail::cpu

void spool::set_num_threads(int count) {
  using detail::cpu::kMaxThreads;
  if (count < 1 || count > kMaxThreads) detail::fail("set_num_threads", count, " is not from 1 to ", kMaxThreads);
  detail::cpu::thread_count = count;
}

int spool::get_num_threads() {
  std::atomic<int>& count = detail::cpu::thread_count;
  if (int unset = 0; count.load(std::memory_order_relaxed) == unset) {
    count.compare_exchange_strong(unset, detail::cpu::default_thread_count());
  }
  return count.load(std::memory_order_relaxed);
}
