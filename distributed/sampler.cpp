#include <spool/distributed/ranks.h>
#include <spool/distributed/sampler.h>

namespace spool::distributed {

using namespace detail;

Sampler::Sampler(const World& world, int64_t samples, int64_t batch_size, const SamplerOptions& options)
    : dealing_{samples, batch_size, options.seed, options.shuffle, options.drop_last, world.rank(), world.size()} {
  Ranks::of(world)->agree("Sampler", concat("a Sampler of ", samples, " samples in batches of ", batch_size,
                                            options.shuffle ? concat(" with seed ", options.seed) : " in order",
                                            options.drop_last ? " and no short one" : ""));
  dealing_.check("Sampler");
}

Tensors Sampler::batches(int64_t epoch) const {
  const OpScope scope("Sampler");
  if (epoch < 0) fail("Sampler", "the epoch is ", epoch);
  const Tensor order = dealing_.order(epoch);
  Tensors shares;
  for (int64_t step = 0; step < steps_per_epoch(); ++step) shares.push_back(dealing_.share(order, step));
  return shares;
}

}  // namespace spool::distributed
