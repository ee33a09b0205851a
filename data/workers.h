#pragma once

#include <spool/data/loader.h>

#include <condition_variable>
#include <map>
#include <mutex>
#include <thread>

namespace spool::detail {

/// Threads that make the batches from `first` up to `end`, in turns, and at most `most_ahead` before they are taken.
class Workers {
 public:
  using Make = std::function<Fetched(int64_t worker, int64_t step)>;

  Workers(int64_t count, int64_t first, int64_t end, int64_t most_ahead, Make make);
  /// Waits for the batches that are being made, and for no others.
  ~Workers() { stop(); }
  Workers(const Workers&) = delete;
  Workers& operator=(const Workers&) = delete;

  /// The next batch. If making it threw, so does this, at every call.
  Fetched take();

 private:
  struct Made {
    Fetched fetched;
    std::exception_ptr error;
  };

  void serve(int64_t worker, int64_t step);
  void stop();

  int64_t count_, end_, most_ahead_;
  Make make_;
  std::vector<std::thread> threads_;

  std::mutex mutex_;  // for the rest
  std::condition_variable was_made_, was_taken_;
  std::map<int64_t, Made> made_;
  int64_t next_;
  bool is_stopping_ = false;
};

}  // namespace spool::detail
