#pragma once

#include <spool/data/samplers.h>
#include <spool/distributed/world.h>

namespace spool::distributed {

struct SamplerOptions {
  uint64_t seed = 0;
  bool shuffle = true;
  /// Whether to leave out a last batch that is short.
  bool drop_last = false;
};

/// Deals out indices, by itself or for `data::make_data_loader`. The batches depend on the seed and the epoch, and not
/// on the number of ranks.
class Sampler {
 public:
  /// `batch_size` is that of all ranks together. Every rank must give the same arguments.
  Sampler(const World& world, int64_t samples, int64_t batch_size, const SamplerOptions& options = {});

  int64_t steps_per_epoch() const { return dealing_.steps(); }

  /// This rank's share of each batch, as int64 on the CPU. No sample is repeated to even the shares out, so they may
  /// differ by one, and one may be empty.
  Tensors batches(int64_t epoch) const;

  /// For the loader.
  const detail::Dealing& dealing() const { return dealing_; }

 private:
  detail::Dealing dealing_;
};

}  // namespace spool::distributed
