// What the factorisations are written in: products of matrices, on the threads, and of matrices with vectors.
#pragma once

#include <spool/backends/cpu/kernels/simd.h>
#include <spool/backends/cpu/matrix.h>
#include <spool/backends/cpu/thread_pool.h>
#include <spool/core/memory.h>

#include <optional>
#include <tuple>

namespace spool::detail::cpu::dense {

inline constexpr int64_t kLanes = kWidth<Doubles>;

/// A matrix with memory of its own, and dense columns. They start on whole lanes, and in many sets of the cache.
class Workspace : public Matrix {
 public:
  Workspace(int64_t height, int64_t width)
      : Matrix{nullptr, height, width, 1, round_up(height, 8) | 8}, memory_(across * std::max<int64_t>(width, 1)) {
    data = memory_.data();
  }

 private:
  Scratch<double> memory_;
};

/// Calls `body(begin, end)`, on the threads if there is enough work. The cuts depend on the sizes alone.
template <class Body>
void for_ranges(int64_t count, int64_t work_each, const Body& body) {
  if (count * work_each < 4 * kWorkPerPiece) return body(0, count);
  parallel_for(Partition(count, work_each / 2 + 1, count >= 64 ? 8 : 1, 32), body);
}

// Each matrix that these write to has dense rows or dense columns.
void copy(const Matrix& to, const Matrix& from);
void fill(const Matrix& a, double value);
void set_identity(const Matrix& a);
void scale(const Matrix& a, double factor);

/// Divides by the power of two that brings the largest element between 1 and 2, and returns its exponent. There is
/// none if an element is not finite. The columns are dense.
std::optional<int> normalise(const Matrix& a);

enum class Update : uint8_t { kSet, kAdd, kSubtract };

/// c = a b, or c += a b, or c -= a b.
void multiply(const Matrix& c, const Matrix& a, const Matrix& b, Update update = Update::kSet);

/// c -= a b, for a square with dense rows: on and above the diagonal, and in whole blocks of 8 by 8 along it.
void subtract_from_upper(const Matrix& c, const Matrix& a, const Matrix& b);

/// out = a' x, and y -= a weights, where the columns are dense.
void dot_columns(double* out, const Matrix& a, const double* x);
void subtract_columns(double* y, const Matrix& a, const double* weights);

SPOOL_INLINE double total_of(Doubles lane) {
  return fold_lane(lane, [](Doubles a, Doubles b) { return a + b; });
}

double dot(const double* x, const double* y, int64_t count);
/// With no overflow or underflow in the squares.
double norm(const double* x, int64_t count);

/// The rotation that takes (x, y) to (length, 0).
struct Rotation {
  double cosine = 1, sine = 0, length = 0;

  /// For numbers whose squares do not overflow.
  static Rotation onto_first(double x, double y) {
    const double lift = x * x + y * y < 0x1p-900 ? 0x1p600 : 1;
    if (lift != 1) std::tie(x, y) = std::pair(x * lift, y * lift);
    const double root = std::sqrt(x * x + y * y);
    return root == 0 ? Rotation{} : Rotation{x / root, y / root, lift == 1 ? root : root / lift};
  }

  void apply(double* x, double* y, int64_t count) const;
};

}  // namespace spool::detail::cpu::dense
