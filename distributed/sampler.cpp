#include <spool/distributed/ranks.h>
#include <spool/distributed/sampler.h>
#include <spool/ops/ops.h>
#include <spool/ops/random/draws.h>

namespace spool::distributed {

using namespace detail;

Sampler::Sampler(const World& world, int64_t samples, int64_t batch_size, const SamplerOptions& options)
    : rank_(world.rank()), size_(world.size()), samples_(samples), batch_size_(batch_size), options_(options) {
  Ranks::of(world)->agree("Sampler", concat("a Sampler of ", samples, " samples in batches of ", batch_size,
                                            options.shuffle ? concat(" with seed ", options.seed) : " in order",
                                            options.drop_last ? " and no short one" : ""));
  if (samples < 0 || batch_size < 1)
    fail("Sampler", "there are no batches of ", batch_size, " from ", samples, " samples");
}

int64_t Sampler::steps_per_epoch() const {
  return samples_ / batch_size_ + (samples_ % batch_size_ != 0 && !options_.drop_last ? 1 : 0);
}

Tensors Sampler::batches(int64_t epoch) const {
  const OpScope scope("Sampler");
  if (epoch < 0) fail("Sampler", "the epoch is ", epoch);
  // The complement keeps these numbers apart from those of the generator with the same seed.
  const RandomKey key{~options_.seed, static_cast<uint64_t>(epoch) * static_cast<uint64_t>(samples_)};
  const Tensor order = options_.shuffle ? permutation_at(key, samples_) : arange(samples_);

  Tensors shares;
  for (int64_t step = 0; step < steps_per_epoch(); ++step) {
    const int64_t count = std::min(batch_size_, samples_ - step * batch_size_);
    const auto start = [&](int64_t rank) { return count / size_ * rank + std::min(rank, count % size_); };
    shares.push_back(narrow(order, 0, step * batch_size_ + start(rank_), start(rank_ + 1) - start(rank_)));
  }
  return shares;
}

}  // namespace spool::distributed
