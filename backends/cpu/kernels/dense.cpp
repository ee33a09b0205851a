#include <spool/backends/cpu/kernels/dense.h>
#include <spool/backends/cpu/kernels/gemm.h>
#include <spool/backends/cpu/kernels/grid.h>
#include <spool/core/device.h>

namespace spool::detail::cpu::dense {
namespace {

constexpr int64_t kProductsPerPiece = 1 << 17;

Matrix with_dense_rows(const Matrix& a) { return a.across == 1 && (a.down != 1 || a.columns > 1) ? a : a.t(); }

Grid as_grid(const Matrix& a) {
  constexpr int64_t kSize = sizeof(double);
  return {reinterpret_cast<std::byte*>(a.data), kFloat64, a.down * kSize, a.across * kSize};
}

void multiply_alone(const Matrix& c, const Matrix& a, const Matrix& b, Update update) {
  gemm<double>({c.rows, c.columns, a.columns}, {a.data, a.down, a.across}, {b.data, b.down, b.across}, {c.data, c.down},
               {update == Update::kSet ? nullptr : c.data, c.down});
}

void multiply_few(const Matrix& c, const Matrix& a, const Matrix& b, Update update) {
  for (int64_t i = 0; i < c.rows; ++i) {
    for (int64_t j = 0; j < c.columns; ++j) {
      double sum = 0;
      for (int64_t p = 0; p < a.columns; ++p) sum = math::fma(a(i, p), b(p, j), sum);
      c(i, j) = update == Update::kSet ? sum : c(i, j) + (update == Update::kAdd ? sum : -sum);
    }
  }
}

/// A small result of a long sum: each slice gets a result of its own.
void multiply_in_slices(const Matrix& c, const Matrix& a, const Matrix& b) {
  const Partition slices(a.columns, kWorkPerPiece / 1024, 8, 16);
  const Workspace parts(c.columns, c.rows * slices.pieces());
  parallel_for(slices.pieces(), [&](int64_t slice) {
    const int64_t first = slices.begin(slice);
    const int64_t depth = slices.end(slice) - first;
    multiply_alone(parts.t().block(slice * c.rows, 0, c.rows, c.columns), a.block(0, first, c.rows, depth),
                   b.block(first, 0, depth, c.columns), Update::kSet);
  });
  fill(c, 0);
  for (int64_t row = 0; row < parts.columns; ++row) {
    double* to = c.at(row % c.rows, 0);
    for (int64_t j = 0; j < c.columns; ++j) to[j] += parts(j, row);
  }
}

/// Calls `use(-a)`.
template <class Use>
void with_negated(const Matrix& a, const Use& use) {
  const Workspace turned(a.columns, a.rows);
  copy(turned.t(), a);
  scale(turned, -1);
  use(turned.t());
}

template <int Count>
SPOOL_INLINE void dot_some(double* out, const double* a, int64_t pitch, const double* x, int64_t length) {
  constexpr int kSets = Count == 1 ? 4 : 2;  // so that no sum waits for its last term
  Doubles sums[kSets][Count] = {};
  const auto add = [&](Doubles* set, int64_t at) {
    SPOOL_UNROLL
    for (int j = 0; j < Count; ++j)
      set[j] = math::fma(load<Doubles>(a + j * pitch + at), load<Doubles>(x + at), set[j]);
  };
  int64_t i = 0;
  for (; i + kSets * kLanes <= length; i += kSets * kLanes) {
    SPOOL_UNROLL
    for (int set = 0; set < kSets; ++set) add(sums[set], i + set * kLanes);
  }
  for (; i + kLanes <= length; i += kLanes) add(sums[0], i);
  SPOOL_UNROLL
  for (int j = 0; j < Count; ++j) {
    SPOOL_UNROLL
    for (int set = 1; set < kSets; ++set) sums[0][j] += sums[set][j];
    out[j] = total_of(sums[0][j]);
  }
  for (; i < length; ++i) {
    SPOOL_UNROLL
    for (int j = 0; j < Count; ++j) out[j] = math::fma(a[j * pitch + i], x[i], out[j]);
  }
}

template <int Count, class L>
SPOOL_INLINE int64_t subtract_lanes(double* y, const double* a, int64_t pitch, const double* weights, int64_t i,
                                    int64_t length) {
  L factors[Count];
  SPOOL_UNROLL
  for (int j = 0; j < Count; ++j) factors[j] = math::splat<L>(-weights[j]);
  for (; i + kWidth<L> <= length; i += kWidth<L>) {
    L rest = load<L>(y + i);
    SPOOL_UNROLL
    for (int j = 0; j < Count; ++j) rest = math::fma(factors[j], load<L>(a + j * pitch + i), rest);
    store(y + i, rest);
  }
  return i;
}

template <int Count>
SPOOL_INLINE void subtract_some(double* y, const double* a, int64_t pitch, const double* weights, int64_t length) {
  const int64_t done = subtract_lanes<Count, Doubles>(y, a, pitch, weights, 0, length);
  subtract_lanes<Count, double>(y, a, pitch, weights, done, std::min(length, done + kLanes - 1));
}

/// NaN if any is not finite.
double largest_of(const double* x, int64_t count) {
  Doubles most{};
  Doubles poison{};
  for (int64_t i = 0; i < count; i += kLanes) {
    const Doubles lane = load_some(x + i, count - i);
    most = math::max(most, math::abs(lane));
    poison += lane * 0.0;
  }
  return fold_lane(most, [](Doubles a, Doubles b) { return math::max(a, b); }) + total_of(poison);
}

}  // namespace

void copy(const Matrix& to, const Matrix& from) {
  if (to.across != 1) return copy(to.t(), from.t());
  if (to.rows * to.columns <= 144) {
    for (int64_t i = 0; i < to.rows; ++i) {
      for (int64_t j = 0; j < to.columns; ++j) to.at(i, 0)[j] = from(i, j);
    }
    return;
  }
  for_ranges(to.rows, to.columns / 2, [&](int64_t begin, int64_t end) {
    copy_grid(as_grid(to).at(begin, 0), as_grid(from).at(begin, 0), end - begin, to.columns);
  });
}

void fill(const Matrix& a, double value) {
  const Matrix lines = with_dense_rows(a);
  for (int64_t i = 0; i < lines.rows; ++i) std::fill_n(lines.at(i, 0), lines.columns, value);
}

void set_identity(const Matrix& a) {
  fill(a, 0);
  for (int64_t i = 0; i < std::min(a.rows, a.columns); ++i) a(i, i) = 1;
}

void scale(const Matrix& a, double factor) {
  const Matrix lines = with_dense_rows(a);
  for (int64_t i = 0; i < lines.rows; ++i) {
    double* line = lines.at(i, 0);
    for (int64_t j = 0; j < lines.columns; ++j) line[j] *= factor;
  }
}

std::optional<int> normalise(const Matrix& a) {
  double most = 0;
  for (int64_t j = 0; j < a.columns; ++j) {
    const double largest = largest_of(a.at(0, j), a.rows);
    if (std::isnan(largest)) return {};
    most = std::max(most, largest);
  }
  const int exponent = most == 0 ? 0 : std::ilogb(most);
  const int first = std::clamp(exponent, -1000, 1000);  // the whole power may be no double
  for (const int part : {first, exponent - first}) {
    if (part != 0) scale(a, std::ldexp(1, -part));
  }
  return exponent;
}

void multiply(const Matrix& c, const Matrix& a, const Matrix& b, Update update) {
  if (c.across != 1) return multiply(c.t(), b.t(), a.t(), update);
  const int64_t products = c.rows * c.columns * a.columns;
  if (products <= 128) return multiply_few(c, a, b, update);
  if (update == Update::kSubtract) {
    if (c.rows < c.columns) return with_negated(a, [&](const Matrix& minus) { multiply(c, minus, b, Update::kAdd); });
    return with_negated(b, [&](const Matrix& minus) { multiply(c, a, minus, Update::kAdd); });
  }
  if (update == Update::kSet && a.columns >= 2048 && c.rows * c.columns <= 16384) return multiply_in_slices(c, a, b);

  // These cuts follow the thread count, and an element's bits do not depend on them.
  const int64_t pieces = std::min<int64_t>(products / kProductsPerPiece, get_num_threads());
  if (pieces <= 1) return multiply_alone(c, a, b, update);
  if (2 * c.rows >= c.columns) {
    return parallel_for(Partition(c.rows, kWorkPerPiece, kGemmRows, pieces), [&](int64_t begin, int64_t end) {
      multiply_alone(c.block(begin, 0, end - begin, c.columns), a.from(begin, 0), b, update);
    });
  }
  parallel_for(Partition(c.columns, kWorkPerPiece, 2 * kLanes, pieces), [&](int64_t begin, int64_t end) {
    multiply_alone(c.block(0, begin, c.rows, end - begin), a, b.from(0, begin), update);
  });
}

void subtract_from_upper(const Matrix& c, const Matrix& a, const Matrix& b) {
  const int64_t width = c.rows > 512 ? 64 : 32;
  const int64_t strips = divide_up(c.columns, width);
  with_negated(a, [&](const Matrix& minus) {
    const auto update = [&](int64_t piece) {
      const int64_t left = width * (piece % 2 == 0 ? strips - 1 - piece / 2 : piece / 2);  // long and short in turn
      const int64_t right = std::min(left + width, c.columns);
      multiply_alone(c.block(0, left, right, right - left), minus, b.from(0, left), Update::kAdd);
    };
    if (c.rows * c.rows * a.columns >= 4 * kProductsPerPiece) return parallel_for(strips, update);
    for (int64_t piece = 0; piece < strips; ++piece) update(piece);
  });
}

void dot_columns(double* out, const Matrix& a, const double* x) {
  int64_t j = 0;
  for (; j + 4 <= a.columns; j += 4) dot_some<4>(out + j, a.at(0, j), a.across, x, a.rows);
  for (; j < a.columns; ++j) out[j] = dot(a.at(0, j), x, a.rows);
}

void subtract_columns(double* y, const Matrix& a, const double* weights) {
  int64_t j = 0;
  for (; j + 4 <= a.columns; j += 4) subtract_some<4>(y, a.at(0, j), a.across, weights + j, a.rows);
  for (; j < a.columns; ++j) subtract_some<1>(y, a.at(0, j), a.across, weights + j, a.rows);
}

double dot(const double* x, const double* y, int64_t count) {
  double sum = 0;
  dot_some<1>(&sum, x, 0, y, count);
  return sum;
}

double norm(const double* x, int64_t count) {
  const double squares = dot(x, x, count);
  if (!(squares < 0x1p-900 || squares > 0x1p900)) return std::sqrt(squares);
  const double lift = squares < 1 ? 0x1p600 : 0x1p-600;
  double sum = 0;
  for (int64_t i = 0; i < count; ++i) sum += (x[i] * lift) * (x[i] * lift);
  return std::sqrt(sum) / lift;
}

void Rotation::apply(double* x, double* y, int64_t count) const {
  const auto turn = [c = cosine, s = sine, x, y]<class L>(int64_t i, L /*lane*/) {
    const L p = load<L>(x + i);
    const L q = load<L>(y + i);
    store(x + i, math::fma(math::splat<L>(c), p, s * q));
    store(y + i, math::fma(math::splat<L>(c), q, -s * p));
  };
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) turn(i, Doubles{});
  for (; i < count; ++i) turn(i, 0.0);
}

}  // namespace spool::detail::cpu::dense
