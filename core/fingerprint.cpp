#include <spool/core/view.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <span>
#include <vector>

namespace spool::detail {
namespace {

/// A change of either argument alone always changes the result. The factor is 2^64 over the golden ratio.
uint64_t mixed(uint64_t state, uint64_t word) { return std::rotl((state ^ word) * 0x9E3779B97F4A7C15, 29); }

uint64_t word_at(const std::byte* at, int64_t bytes = 8) {
  uint64_t word = 0;
  std::memcpy(&word, at, bytes);
  return word;
}

uint64_t hash_of_run(uint64_t state, const std::byte* at, int64_t bytes) {
  constexpr int64_t kLanes = 8;  // whose multiplications overlap
  if (bytes >= 8 * kLanes) {
    uint64_t lanes[kLanes] = {};
    for (; bytes >= 8 * kLanes; bytes -= 8 * kLanes, at += 8 * kLanes) {
      for (int64_t k = 0; k < kLanes; ++k) lanes[k] = mixed(lanes[k], word_at(at + 8 * k));
    }
    for (const uint64_t lane : lanes) state = mixed(state, lane);
  }
  for (; bytes > 0; bytes -= 8, at += 8) state = mixed(state, word_at(at, std::min<int64_t>(bytes, 8)));
  return state;
}

/// Single elements with gaps between them, which are gathered first so that the lanes can work.
template <int64_t Bytes>
uint64_t hash_of_scattered(uint64_t state, const std::byte* at, int64_t stride, int64_t count) {
  constexpr int64_t kAtOnce = 512;
  std::byte gathered[kAtOnce * Bytes];
  for (; count > 0; count -= kAtOnce) {
    const int64_t some = std::min(count, kAtOnce);
    for (int64_t i = 0; i < some; ++i, at += stride) std::memcpy(gathered + i * Bytes, at, Bytes);
    state = hash_of_run(state, gathered, some * Bytes);
  }
  return state;
}

/// Each step of the axes leads to a run of so many bytes.
uint64_t hash_of_runs(uint64_t state, const std::byte* at, std::span<const std::pair<int64_t, int64_t>> axes,
                      int64_t bytes) {
  if (axes.empty()) return hash_of_run(state, at, bytes);
  const auto [stride, size] = axes.back();
  if (axes.size() == 1 && bytes == 2) return hash_of_scattered<2>(state, at, stride, size);
  if (axes.size() == 1 && bytes == 4) return hash_of_scattered<4>(state, at, stride, size);
  if (axes.size() == 1 && bytes == 8) return hash_of_scattered<8>(state, at, stride, size);
  for (int64_t i = 0; i < size; ++i) state = hash_of_runs(state, at + i * stride, axes.first(axes.size() - 1), bytes);
  return state;
}

}  // namespace

uint32_t fingerprint(const View& view) {
  if (view.numel == 0) return 1;
  // In the order of the memory, so that a transposed matrix is one run too.
  int64_t run = element_size(view.dtype);
  std::vector<std::pair<int64_t, int64_t>> axes;  // a stride in bytes, and a size
  for (int64_t axis = 0; axis < view.sizes.rank(); ++axis) {
    if (view.strides[axis] != 0 && view.sizes[axis] > 1) axes.emplace_back(view.strides[axis] * run, view.sizes[axis]);
  }
  std::sort(axes.begin(), axes.end());
  std::span<const std::pair<int64_t, int64_t>> outer = axes;
  for (; !outer.empty() && outer[0].first == run; outer = outer.subspan(1)) run *= outer[0].second;
  const uint64_t hash = mixed(hash_of_runs(0, view.data, outer, run), 0);
  return std::max(static_cast<uint32_t>(hash ^ (hash >> 32)), 1U);
}

}  // namespace spool::detail
