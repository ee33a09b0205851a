#include <spool/data/example_draws.h>
#include <spool/ops/random/draws.h>

namespace spool::detail {

// SplitMix64's output function (Steele, Lea and Flood, "Fast splittable pseudorandom number generators", 2014).
uint64_t derived_seed(uint64_t seed, uint64_t number) {
  const auto mixed = [](uint64_t z) {
    z += 0x9E3779B97F4A7C15;
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9;
    z = (z ^ (z >> 27)) * 0x94D049BB133111EB;
    return z ^ (z >> 31);
  };
  return mixed(mixed(seed) + number);
}

// No two batches of an epoch open with the same example.
BatchDraws::BatchDraws(uint64_t seed, ArrayRef<size_t> indices)
    : indices_(indices.vec()), guard_(Generator(derived_seed(~seed, indices.empty() ? SIZE_MAX : indices[0]))) {
  for (const size_t index : indices) places_.push_back({derived_seed(seed, index), 0});
}

void for_each_example(size_t count, const std::function<void(size_t)>& work) {
  BatchDraws* const batch = BatchDraws::current_;
  const ScopedValue inside(BatchDraws::current_, nullptr);  // an example may be made of another data set's batch
  if (batch == nullptr || batch->places_.size() != count) {
    for (size_t position = 0; position < count; ++position) work(position);
    return;
  }
  const GeneratorGuard guard(Generator(0));
  for (size_t position = 0; position < count; ++position) {
    set_generator_state(batch->places_[position]);
    work(position);
    batch->places_[position] = generator_state();
  }
}

size_t index_of_example(size_t position, size_t count) {
  const BatchDraws* batch = BatchDraws::current_;
  return batch != nullptr && batch->indices_.size() == count ? batch->indices_[position] : position;
}

}  // namespace spool::detail
