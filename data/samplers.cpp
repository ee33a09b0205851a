#include <spool/data/samplers.h>
#include <spool/ops/ops.h>
#include <spool/ops/random/draws.h>

namespace spool::detail {

void Dealing::check(const char* op) const {
  if (samples < 0 || batch_size < 1) fail(op, "there are no batches of ", batch_size, " from ", samples, " samples");
}

int64_t Dealing::steps() const { return samples / batch_size + (samples % batch_size != 0 && !drop_last ? 1 : 0); }

Tensor Dealing::order(int64_t epoch) const {
  // The complement keeps these numbers apart from those of the generator with the same seed.
  const RandomKey key{~seed, static_cast<uint64_t>(epoch) * static_cast<uint64_t>(samples)};
  return shuffle ? permutation_at(key, samples) : Tensor();
}

Tensor Dealing::share(const Tensor& order, int64_t step) const {
  const int64_t count = std::min(batch_size, samples - step * batch_size);
  const auto start = [&](int64_t of) { return step * batch_size + count / ranks * of + std::min(of, count % ranks); };
  return shuffle ? slice(order, 0, start(rank), start(rank + 1)) : arange(start(rank), start(rank + 1));
}

}  // namespace spool::detail
