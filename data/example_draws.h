// Each example has random numbers of its own, so that it does not matter which thread fetches it, or when.
#pragma once

#include <spool/core/observer.h>
#include <spool/data/dataset.h>
#include <spool/ops/random.h>

namespace spool::detail {

/// A seed that bears no likeness to that of any other pair.
uint64_t derived_seed(uint64_t seed, uint64_t number);

/// For a scope, this thread fetches the examples with those indices. Draws that are for no one example come from a
/// sequence of the batch.
class BatchDraws {
 public:
  BatchDraws(uint64_t seed, ArrayRef<size_t> indices);

 private:
  friend void for_each_example(size_t count, const std::function<void(size_t)>& work);
  friend size_t index_of_example(size_t position, size_t count);

  static inline constinit thread_local BatchDraws* current_ = nullptr;
  std::vector<size_t> indices_;
  std::vector<RandomKey> places_;  // of each example in its sequence, between one transform and the next
  GeneratorGuard guard_;
  ScopedValue<BatchDraws*> is_current_{current_, this};
};

}  // namespace spool::detail
