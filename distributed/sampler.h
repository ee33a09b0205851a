#pragma once

#include <spool/distributed/world.h>

namespace spool::distributed {

struct SamplerOptions {
  uint64_t seed = 0;
  bool shuffle = true;
  /// Whether to leave out a last batch that is short.
  bool drop_last = false;
};

/// Deals out indices. The batches depend on the seed and the epoch, and not on the number of ranks.
class Sampler {
 public:
  /// `batch_size` is that of all ranks together. Every rank must give the same arguments.
  Sampler(const World& world, int64_t samples, int64_t batch_size, const SamplerOptions& options = {});

  int64_t steps_per_epoch() const;

  /// This rank's share of each batch, as int64 on the CPU. No sample is repeated to even the shares out, so they may
  /// differ by one, and one may be empty.
  Tensors batches(int64_t epoch) const;

 private:
  int64_t rank_, size_, samples_, batch_size_;
  SamplerOptions options_;
};

}  // namespace spool::distributed
