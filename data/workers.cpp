#include <spool/backends/cpu/thread_pool.h>
#include <spool/data/workers.h>

namespace spool::detail {

Workers::Workers(int64_t count, int64_t first, int64_t end, int64_t most_ahead, Make make)
    : count_(count), end_(end), most_ahead_(most_ahead), make_(std::move(make)), next_(first) {
  try {
    for (int64_t step = first; step < end && step - first < count; ++step)
      threads_.emplace_back([this, step] { serve(step % count_, step); });
  } catch (const std::exception& error) {
    stop();
    fail("DataLoader", "cannot start ", count, " workers: ", error.what());
  }
}

void Workers::serve(int64_t worker, int64_t step) {
  cpu::leave_pool_to_others();
  std::unique_lock lock(mutex_);
  for (; step < end_; step += count_) {
    was_taken_.wait(lock, [&] { return is_stopping_ || step - next_ < most_ahead_; });
    if (is_stopping_) return;
    Made& made = made_[step];
    lock.unlock();
    Made result;
    try {
      result.fetched = make_(worker, step);
    } catch (...) {
      result.error = std::current_exception();
    }
    lock.lock();
    made = std::move(result);
    was_made_.notify_one();
  }
}

Fetched Workers::take() {
  std::unique_lock lock(mutex_);
  Made& made = made_[next_];
  was_made_.wait(lock, [&] { return made.fetched.batch != nullptr || made.error != nullptr; });
  if (made.error) std::rethrow_exception(made.error);
  Fetched fetched = std::move(made.fetched);
  made_.erase(next_++);
  was_taken_.notify_all();
  return fetched;
}

void Workers::stop() {
  {
    const std::lock_guard lock(mutex_);
    is_stopping_ = true;
  }
  was_taken_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

}  // namespace spool::detail
