#pragma once

#include <spool/core/shape.h>

#include <algorithm>
#include <cstdint>

namespace spool::detail::cpu {

/// Work is counted in cheap operations on one element. Less than this is not worth a piece of its own.
inline constexpr int64_t kWorkPerPiece = 8192;

/// From now on this thread runs its kernels by itself, so that it never takes the pool from another.
void leave_pool_to_others();

void run_pieces(int64_t pieces, void (*run)(const void* context, int64_t piece), const void* context);

/// Calls `body(piece)` for each piece, on any threads and in any order. The first exception is rethrown.
template <class Body>
void parallel_for(int64_t pieces, const Body& body) {
  if (pieces == 1) return body(0);
  run_pieces(
      pieces, [](const void* context, int64_t piece) { (*static_cast<const Body*>(context))(piece); }, &body);
}

/// How to cut `count` items of `work_each` into pieces. It depends on the sizes alone, never on the thread count.
struct Partition {
  int64_t count;
  int64_t per_piece;

  Partition(int64_t items, int64_t work_each, int64_t multiple = 1, int64_t most_pieces = 256) : count(items) {
    const int64_t least = divide_up(kWorkPerPiece, std::max<int64_t>(work_each, 1));
    int64_t wanted = std::clamp<int64_t>(items / least, 1, most_pieces);
    if (wanted > 2) wanted &= ~int64_t{1};  // an odd piece would leave a thread idle
    per_piece = round_up(divide_up(std::max<int64_t>(items, 1), wanted), multiple);
  }

  int64_t pieces() const { return divide_up(count, per_piece); }
  int64_t begin(int64_t piece) const { return piece * per_piece; }
  int64_t end(int64_t piece) const { return std::min(count, (piece + 1) * per_piece); }
};

/// Calls `body(begin, end)` for each piece.
template <class Body>
void parallel_for(const Partition& partition, const Body& body) {
  parallel_for(partition.pieces(), [&](int64_t piece) { body(partition.begin(piece), partition.end(piece)); });
}

}  // namespace spool::detail::cpu
