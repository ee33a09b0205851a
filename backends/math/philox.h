// Philox4x32-10 (Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy as 1, 2, 3", 2011).
// A block of bits depends on the seed and its counter alone, so any split of the work gives the same numbers.
#pragma once

#include <spool/backends/math/exponential.h>
#include <spool/backends/math/trigonometry.h>

namespace spool::detail::math {

struct RandomBlock {
  uint32_t words[4];

  SPOOL_INLINE uint64_t wide(int i) const { return uint64_t{words[2 * i + 1]} << 32 | words[2 * i]; }
};

/// A sampler that rejects takes further blocks for the same counter, by `attempt`.
SPOOL_INLINE RandomBlock philox(uint64_t seed, uint64_t counter, uint32_t attempt = 0) {
  auto c0 = static_cast<uint32_t>(counter);
  auto c1 = static_cast<uint32_t>(counter >> 32);
  uint32_t c2 = attempt;
  uint32_t c3 = 0;
  auto k0 = static_cast<uint32_t>(seed);
  auto k1 = static_cast<uint32_t>(seed >> 32);
  SPOOL_UNROLL
  for (int step = 0; step < 10; ++step) {
    const uint64_t p0 = uint64_t{0xD2511F53U} * c0;
    const uint64_t p1 = uint64_t{0xCD9E8D57U} * c2;
    c0 = static_cast<uint32_t>(p1 >> 32) ^ c1 ^ k0;
    c1 = static_cast<uint32_t>(p1);
    c2 = static_cast<uint32_t>(p0 >> 32) ^ c3 ^ k1;
    c3 = static_cast<uint32_t>(p0);
    k0 += 0x9E3779B9U;
    k1 += 0xBB67AE85U;
  }
  return {{c0, c1, c2, c3}};
}

/// How many numbers of type T one block gives.
template <class T>
inline constexpr int kPerBlock = 16 / sizeof(T);

/// The block's i-th number in [0, 1).
template <class T>
SPOOL_INLINE T unit_interval(const RandomBlock& block, int i) {
  if constexpr (sizeof(T) == 4) {
    return static_cast<float>(static_cast<int32_t>(block.words[i] >> 8)) * 0x1p-24F;
  } else {
    return static_cast<double>(static_cast<int64_t>(block.wide(i) >> 11)) * 0x1p-53;
  }
}

/// A number below `count`, with a bias of at most count / 2^128.
SPOOL_INLINE uint64_t integer_below(const RandomBlock& block, uint64_t count) {
  __extension__ using Wide = unsigned __int128;
  return static_cast<uint64_t>((Wide{block.wide(1)} * count + ((Wide{block.wide(0)} * count) >> 64)) >> 64);
}

template <class L>
struct NormalPair {
  L first, second;
};

/// Box and Muller's transform of two numbers in [0, 1).
template <Real L>
SPOOL_INLINE NormalPair<L> normal_pair(L u, L v) {
  const L radius = sqrt(-2 * log(1 - u));
  const Angle<L> angle = reduce_angle(v * (2 * kPiHigh<Element<L>>));
  return {radius * sine_after_quarters(angle, angle.quarters + 1), radius * sine_after_quarters(angle, angle.quarters)};
}

}  // namespace spool::detail::math
