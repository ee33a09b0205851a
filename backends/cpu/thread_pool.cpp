#include <spool/backends/cpu/thread_pool.h>
#include <spool/core/device.h>
#include <spool/core/log.h>

#include <pthread.h>
#include <sched.h>

#include <array>
#include <atomic>
#include <charconv>
#include <chrono>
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

/// One turn of a busy wait. A long one lets other threads have the CPU, in case there are too few.
void relax(int turn) {
  if (turn >= 1024 && turn % 16 == 0) return std::this_thread::yield();
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

int default_thread_count() {
  if (const char* text = std::getenv("SPOOL_NUM_THREADS"); text != nullptr && *text != '\0') {
    int count = 0;
    if (*std::from_chars(text, text + std::strlen(text), count).ptr == '\0' && count >= 1 && count <= kMaxThreads) {
      return count;
    }
    throw Error(concat("SPOOL_NUM_THREADS: '", text, "' is not a number from 1 to ", kMaxThreads));
  }
#ifdef __linux__
  if (cpu_set_t allowed; sched_getaffinity(0, sizeof allowed, &allowed) == 0) return CPU_COUNT(&allowed);
#endif
  return std::clamp(static_cast<int>(std::thread::hardware_concurrency()), 1, kMaxThreads);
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
    ++epoch_;
    if (sleepers_ > 0) {
      const std::lock_guard lock(mutex_);
      wake_.notify_all();
    }
    work(0, threads);
    threads_.store(0);
    for (int turn = 0; helpers_ > 0; turn = std::min(turn + 1, 1024)) relax(turn);

    const std::exception_ptr error = std::exchange(error_, nullptr);
    taken_.store(false, std::memory_order_release);
    if (error) std::rethrow_exception(error);
    return true;
  }

 private:
  /// Returns how many workers there are, which is fewer than wanted if the system refuses more.
  int hire(int wanted) {
    try {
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
    for (uint64_t seen = 0;;) {
      // A worker that set_num_threads has made spare does not spin.
      seen = await_job(seen, rank < thread_count.load(std::memory_order_relaxed));
      ++helpers_;
      if (const int threads = threads_; rank < threads) work(rank, threads);
      --helpers_;
    }
  }

  uint64_t await_job(uint64_t seen, bool spin) {
    using Clock = std::chrono::steady_clock;
    const auto give_up = Clock::now() + std::chrono::microseconds(spin ? 500 : 0);
    for (int turn = 0; epoch_ == seen; ++turn) {
      if (turn % 64 != 63 || Clock::now() < give_up) {
        relax(turn);
        continue;
      }
      std::unique_lock lock(mutex_);
      ++sleepers_;
      wake_.wait(lock, [&] { return epoch_ != seen; });
      --sleepers_;
    }
    return epoch_;
  }

  struct alignas(kCacheLine) Stretch {
    std::atomic<int64_t> next{0};
    int64_t end = 0;
  };

  std::array<Stretch, kMaxThreads> stretches_;
  alignas(kCacheLine) std::atomic<uint64_t> epoch_{0};
  std::atomic<int> threads_{0};  // of the open job; 0 if there is none
  Function function_ = nullptr;
  const void* context_ = nullptr;
  alignas(kCacheLine) std::atomic<int> helpers_{0};
  alignas(kCacheLine) std::atomic<bool> taken_{false};
  std::atomic<int> sleepers_{0};
  int workers_ = 0;
  std::exception_ptr error_;
  std::mutex mutex_;
  std::condition_variable wake_;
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
