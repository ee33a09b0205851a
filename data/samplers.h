// Which examples go into which batch, and to which rank.
#pragma once

#include <spool/core/tensor.h>

namespace spool {

namespace detail {

/// The batches depend on the seed and the epoch, and not on the number of ranks.
struct Dealing {
  int64_t samples = 0;
  int64_t batch_size = 1;  // of all ranks together
  uint64_t seed = 0;
  bool shuffle = true;
  bool drop_last = false;
  int64_t rank = 0, ranks = 1;

  void check(const char* op) const;
  int64_t steps() const;
  /// The epoch's permutation; undefined if there is no shuffle.
  Tensor order(int64_t epoch) const;
  /// This rank's part of a batch, as int64 on the CPU.
  Tensor share(const Tensor& order, int64_t step) const;
};

}  // namespace detail

namespace data::samplers {

/// The first `size` examples, each once in an epoch.
template <bool Shuffles>
struct FirstExamples {
  explicit FirstExamples(size_t count) : size(count) {}
  size_t size;
};

using RandomSampler = FirstExamples<true>;
using SequentialSampler = FirstExamples<false>;

}  // namespace data::samplers
}  // namespace spool
