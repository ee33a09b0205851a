// Divide and conquer, after Gu and Eisenstat: "A divide-and-conquer algorithm for the symmetric tridiagonal
// eigenproblem" and "... for the bidiagonal SVD", both 1995. In the bases of its two halves, a tridiagonal matrix is
// D + z z'. A bidiagonal one is a diagonal with one row of z, whose Gram matrix is D^2 + z z'. So one merge serves
// both.
#include <spool/backends/cpu/kernels/factorisations.h>

#include <atomic>
#include <numeric>

namespace spool::detail::cpu::dense {
namespace {

constexpr int64_t kMostForIteration = 32;
constexpr double kNegligible = 0x1p-51;  // in a matrix whose norm is near 1

/// One step of the implicit QR iteration with Wilkinson's shift, on rows `start` to `end`.
void chase_bulge(const Band& band, int64_t start, int64_t end, const Matrix& vectors) {
  double* d = band.diagonal;
  double* e = band.beside;
  const double half_gap = (d[end - 1] - d[end]) / 2;
  const double squared = e[end - 1] * e[end - 1];
  double x =
      d[start] - d[end] + squared / (half_gap + std::copysign(std::sqrt(half_gap * half_gap + squared), half_gap));
  double y = e[start];
  for (int64_t k = start; k < end; ++k) {
    const Rotation turn = Rotation::onto_first(x, y);
    const auto [c, s, length] = turn;
    if (k > start) e[k - 1] = length;
    const double upper[] = {c * d[k] + s * e[k], c * e[k] + s * d[k + 1]};
    const double lower[] = {c * e[k] - s * d[k], c * d[k + 1] - s * e[k]};
    d[k] = c * upper[0] + s * upper[1];
    d[k + 1] = c * lower[1] - s * lower[0];
    x = e[k] = c * lower[0] + s * lower[1];
    if (k + 1 < end) {
      y = s * e[k + 1];
      e[k + 1] *= c;
    }
    turn.apply(vectors.at(0, k), vectors.at(0, k + 1), vectors.rows);
  }
}

bool iterate(const Band& band, const Matrix& vectors) {
  int64_t steps = 0;
  const auto splits_after = [&](int64_t i) {
    // Small values keep their digits, unless the iteration is slow to give them.
    const double floor = steps < 8 * band.n ? 0x1p-900 : 0x1p-106;
    double& beside = band.beside[i];
    if (beside * beside <= 0x1p-106 * std::abs(band.diagonal[i] * band.diagonal[i + 1]) + floor) beside = 0;
    return beside == 0;
  };
  for (int64_t end = band.n - 1; end > 0;) {
    int64_t start = end;
    while (start > 0 && !splits_after(start - 1)) --start;
    if (start == end) {
      --end;
      continue;
    }
    if (++steps > 40 * band.n) return false;
    chase_bulge(band, start, end, vectors);
  }
  return true;
}

/// The sum of weight / (pole - x) over some poles, and its slope.
struct PoleSum {
  double value = 0, slope = 0;

  PoleSum(const double* poles, const double* weights, int64_t count, double x) {
    Doubles values{};
    Doubles slopes{};
    int64_t i = 0;
    for (; i + kLanes <= count; i += kLanes)
      add(values, slopes, load<Doubles>(poles + i) - x, load<Doubles>(weights + i));
    for (; i < count; ++i) add(value, slope, poles[i] - x, weights[i]);
    value += total_of(values);
    slope += total_of(slopes);
  }

  template <class L>
  SPOOL_INLINE static void add(L& sum, L& slopes, L distance, L weight) {
    const L inverse = 1.0 / distance;
    sum += weight * inverse;
    slopes = math::fma(weight * inverse, inverse, slopes);
  }
};

/// The root between 0 and `gap` of constant - near / x + far / (gap - x).
double root_between_poles(double constant, double near, double far, double gap) {
  const double middle = constant * gap + near + far;
  const double skew = constant * gap - near + far;
  const double root = std::sqrt(skew * skew + 4 * near * far);
  return middle > 0 ? 2 * near * gap / (middle + root) : (middle - root) / (2 * constant);
}

/// 1 + the sum of weight / (pole - x) = 0. The poles rise, and for singular values they stand for their squares.
struct SecularEquation {
  int64_t count;
  const double* poles;
  const double* weights;
  bool is_squared;

  struct Root {
    double pole, offset;  // from the nearer one, so that all its distances have their digits
  };

  double distance(int64_t i, double origin) const { return (poles[i] - origin) * (is_squared ? poles[i] + origin : 1); }
  void measure_from(double origin, double* distances) const {
    for (int64_t i = 0; i < count; ++i) distances[i] = distance(i, origin);
  }

  /// The root above pole j. It leaves the distances of the poles from the nearer one. Each step fits a constant and the
  /// two poles beside the root (Li, "Solving secular equations stably and efficiently", 1993), or else bisects.
  std::optional<Root> solve(int64_t j, double* distances) const {
    const bool is_last = j + 1 == count;
    measure_from(poles[j], distances);
    const double gap = is_last ? 0 : distances[j + 1];
    double x = is_last ? std::accumulate(weights, weights + count, 0.0) : gap / 2;
    double side = 1;  // -1 where x is measured down from pole j + 1
    double low = 0;
    double high = x;
    for (int step = 0; step < 400; ++step) {
      PoleSum near(distances, weights, j + 1, side * x);
      PoleSum far(distances + j + 1, weights + j + 1, count - j - 1, side * x);
      const double noise = 0x1p-51 * (1 - near.value + far.value);
      double value = 1 + near.value + far.value;
      if (step == 0 && value < 0 && !is_last) {
        side = -1;
        measure_from(poles[j + 1], distances);
      }
      const int64_t origin = side > 0 ? j : j + 1;
      if (side < 0) std::swap(near, far);
      value *= side;
      (value < 0 ? low : high) = x;
      if (std::abs(value) <= noise || high - low <= 0x1p-51 * high) return Root{poles[origin], side * x};

      const bool takes_own_weights = step == 0 && !is_last;
      const double near_weight = takes_own_weights ? weights[origin] : near.slope * x * x;
      const double far_weight = takes_own_weights ? weights[2 * j + 1 - origin] : far.slope * (gap - x) * (gap - x);
      const double constant = value + near_weight / x - far_weight / (gap - x);
      const double next = is_last ? near_weight / constant : root_between_poles(constant, near_weight, far_weight, gap);
      if (step > 0 && std::abs(next - x) <= 0x1p-52 * x) return Root{poles[origin], side * x};
      const bool is_trusted = next > low && next < high && (step < 16 || step % 2 == 0);
      x = is_trusted ? next : low > 0 ? std::sqrt(low * high) : high / 256;
    }
    return {};
  }
};

/// A band that is being diagonalised, or a part of it.
struct Spectrum {
  Band band;
  /// The first and last element of each right vector. They are all that the values need of the vectors.
  double* first;
  double* last;
  Matrix left, right;
  bool is_svd;
  int64_t extra = 0;  // 1 for a bidiagonal part that has a column more than its rows

  Spectrum part(int64_t start, int64_t n, int64_t more) const {
    const auto square = [&](const Matrix& a, int64_t size) { return a.data ? a.block(start, start, size, size) : a; };
    return {{n, band.diagonal + start, band.beside + start},
            first + start,
            last + start,
            square(left, n),
            square(right, n + more),
            is_svd,
            more};
  }
};

/// Joins two parts that are diagonal already. The rows of the vectors before `split` belong to the first.
class Merge {
 public:
  Merge(const Spectrum& whole, int64_t split)
      : whole_(whole),
        n_(whole.band.n),
        split_(split),
        d_(whole.band.diagonal),
        z_(n_ + 1),
        halves_(n_ + 1),
        kept_(n_) {}

  bool run() {
    form_z();
    deflate();
    if (count_ == 0) return true;
    if (whole_.is_svd && count_ == 1) {
      d_[kept_[0]] = std::abs(z_[kept_[0]]) * unit_;
      if (z_[kept_[0]] < 0) scale(whole_.left.block(0, kept_[0], whole_.left.rows, 1), -1);
      return true;
    }
    if (whole_.is_svd) z_[kept_[0]] = std::copysign(std::max(std::abs(z_[kept_[0]]), 0x1p-100), z_[kept_[0]]);
    bring_kept_forward();
    return solve();
  }

 private:
  static constexpr uint8_t kTop = 1, kBottom = 2;

  void form_z() {
    const double link = whole_.band.beside[split_ - 1];
    const double corner = whole_.is_svd ? std::exchange(d_[split_ - 1], 0) : 0;
    double largest = std::max({std::abs(link), std::abs(corner), 0x1p-1000});
    for (int64_t i = 0; i < n_; ++i) largest = std::max(largest, std::abs(d_[i]));
    unit_ = std::ldexp(1, std::ilogb(largest));
    const double root = std::sqrt(std::abs(link) / unit_);
    const double top = whole_.is_svd ? corner / unit_ : root;
    const double bottom = whole_.is_svd ? link / unit_ : std::copysign(root, link);
    reach_ = whole_.is_svd ? 1 : root;
    for (int64_t i = 0; i < n_ + whole_.extra; ++i) {
      z_[i] = i < split_ ? top * std::exchange(whole_.last[i], 0) : bottom * std::exchange(whole_.first[i], 0);
      halves_[i] = i < split_ ? kTop : kBottom;
    }
    if (whole_.extra == 1) gather_z(split_ - 1, n_, false);
  }

  /// Turns two vectors so that the second has no part in z.
  void gather_z(int64_t i, int64_t j, bool turns_left) {
    const Rotation turn = Rotation::onto_first(z_[i], z_[j]);
    z_[i] = turn.length;
    z_[j] = 0;
    halves_[i] = halves_[j] = halves_[i] | halves_[j];
    turn.apply(whole_.first + i, whole_.first + j, 1);
    turn.apply(whole_.last + i, whole_.last + j, 1);
    turn.apply(whole_.right.at(0, i), whole_.right.at(0, j), whole_.right.rows);
    if (turns_left) turn.apply(whole_.left.at(0, i), whole_.left.at(0, j), whole_.left.rows);
  }

  /// Sets aside the vectors that are right already. The values of those that are kept rise, with gaps between them.
  void deflate() {
    const int64_t row_of_z = whole_.is_svd ? split_ - 1 : -1;
    std::iota(kept_.data(), kept_.data() + n_, 0);
    if (whole_.is_svd) std::swap(kept_[0], kept_[row_of_z]);
    count_ = whole_.is_svd ? 1 : 0;
    std::sort(kept_.data() + count_, kept_.data() + n_, [&](int64_t i, int64_t j) { return d_[i] < d_[j]; });
    for (int64_t place = count_; place < n_; ++place) {
      const int64_t i = kept_[place];
      if (std::abs(z_[i]) * reach_ <= kNegligible) {
        z_[i] = 0;
      } else if (count_ == 0 || d_[i] - d_[kept_[count_ - 1]] > kNegligible * unit_) {
        kept_[count_++] = i;
      } else if (kept_[count_ - 1] == row_of_z) {
        gather_z(row_of_z, i, false);
        d_[i] = 0;
      } else {
        gather_z(i, std::exchange(kept_[count_ - 1], i), true);
      }
    }
  }

  void bring_kept_forward() {
    for (int64_t k = 0, free = 0; k < count_; ++k) {
      if (kept_[k] < count_) continue;
      while (z_[free] != 0) ++free;
      const int64_t i = std::exchange(kept_[k], free);
      for (double* each : {d_, z_.data(), whole_.first, whole_.last}) std::swap(each[i], each[free]);
      halves_[free] = halves_[i];
      for (const Matrix& a : {whole_.left, whole_.right}) std::swap_ranges(a.at(0, i), a.at(a.rows, i), a.at(0, free));
    }
  }

  bool solve() {
    const Workspace lists(count_, 5);
    double* poles = lists.at(0, 0);
    double* weights = lists.at(0, 1);
    for (int64_t k = 0; k < count_; ++k) {
      poles[k] = d_[kept_[k]] / unit_;
      weights[k] = z_[kept_[k]] * z_[kept_[k]];
      lists(k, 3) = whole_.first[kept_[k]];
      lists(k, 4) = whole_.last[kept_[k]];
    }
    const SecularEquation equation{count_, poles, weights, whole_.is_svd};
    const Workspace distances(count_, count_);  // from the root of each column
    std::atomic<bool> has_converged = true;
    for_ranges(count_, 8 * count_ + 512, [&](int64_t begin, int64_t end) {
      for (int64_t j = begin; j < end; ++j) {
        double* column = distances.at(0, j);
        const std::optional<SecularEquation::Root> root = equation.solve(j, column);
        if (!root) return void(has_converged = false);
        const auto [pole, offset] = *root;
        for (int64_t i = 0; i < equation.count; ++i) column[i] -= offset;
        d_[j] = unit_ * (whole_.is_svd ? std::sqrt(pole * pole + offset) : pole + offset);
      }
    });
    if (!has_converged) return false;
    fit_z(equation, distances, lists.at(0, 2));
    turn_vectors(distances, poles, lists.at(0, 2), lists.from(0, 3));
    return true;
  }

  /// The z for which the roots are exact, by Löwner's formula. Its vectors are orthogonal however close the roots are.
  void fit_z(const SecularEquation equation, const Matrix& distances, double* z) const {
    for_ranges(count_, 2 * count_, [&](int64_t begin, int64_t end) {
      std::fill(z + begin, z + end, 1);
      for (int64_t j = 0; j < equation.count; ++j) {
        const double* column = distances.at(0, j);
        const double pole = equation.poles[j];
        for (int64_t i = begin; i < end; ++i) {
          const double gap = equation.distance(i, pole);
          z[i] *= column[i] / (gap == 0 ? 1 : gap);
        }
      }
      for (int64_t i = begin; i < end; ++i) z[i] = std::copysign(std::sqrt(std::abs(z[i])), z_[kept_[i]]);
    });
  }

  /// The coefficients of the right vectors take the place of the distances.
  void turn_vectors(const Matrix& distances, const double* poles, const double* z, const Matrix& ends) const {
    const int64_t count = count_;
    const Scratch<int64_t> grouped(count);  // so that the products can leave out the blocks of zeros
    std::array<int64_t, 4> edges{};
    for (int group = 0; group < 3; ++group) {
      edges[group + 1] = edges[group];
      for (int64_t k = 0; k < count; ++k) {
        if (halves_[kept_[k]] == std::array<int, 3>{kTop, kTop | kBottom, kBottom}[group])
          grouped[edges[group + 1]++] = k;
      }
    }
    const Workspace for_left(count, whole_.left.data ? count : 0);
    for_ranges(count, 4 * count, [&](int64_t begin, int64_t end) {
      const Scratch<double> room(count);
      double* vector = room.data();
      const auto store_unit = [&](double* to) {
        const double factor = 1 / std::sqrt(dot(vector, vector, count));
        for (int64_t i = 0; i < count; ++i) to[i] = factor * vector[grouped[i]];
        return factor;
      };
      for (int64_t j = begin; j < end; ++j) {
        double* column = distances.at(0, j);
        for (int64_t i = 0; i < count; ++i) vector[i] = z[i] / column[i];
        const double factor = store_unit(column);
        whole_.first[j] = factor * dot(vector, ends.at(0, 0), count);
        whole_.last[j] = factor * dot(vector, ends.at(0, 1), count);
        if (for_left.columns == 0) continue;
        for (int64_t i = 0; i < count; ++i) vector[i] *= poles[i];
        vector[0] = -1;
        store_unit(for_left.at(0, j));
      }
    });
    for (const auto& [vectors, by] : {std::pair<Matrix, Matrix>{whole_.right, distances}, {whole_.left, for_left}}) {
      if (vectors.data == nullptr) continue;
      const Workspace old(vectors.rows, count);
      for (int64_t k = 0; k < count; ++k) std::copy_n(vectors.at(0, kept_[grouped[k]]), old.rows, old.at(0, k));
      multiply(vectors.block(0, 0, split_, count), old.block(0, 0, split_, edges[2]), by.block(0, 0, edges[2], count));
      multiply(vectors.block(split_, 0, old.rows - split_, count), old.from(split_, edges[1]), by.from(edges[1], 0));
    }
  }

  const Spectrum& whole_;
  int64_t n_, split_;
  double* d_;
  Scratch<double> z_;
  Scratch<uint8_t> halves_;  // in which a vector is not zero
  Scratch<int64_t> kept_;
  int64_t count_ = 0;  // of those
  double unit_ = 1;    // near the norm. The equation is solved in this unit
  double reach_ = 1;   // how much an element of z changes the matrix
};

bool iterate_on_part(const Spectrum& part) {
  const int64_t n = part.band.n;
  const Workspace vectors(round_up(n, kLanes), n);
  set_identity(vectors);
  if (!iterate(part.band, vectors)) return false;
  for (int64_t j = 0; j < n; ++j) std::tie(part.first[j], part.last[j]) = std::pair(vectors(0, j), vectors(n - 1, j));
  if (part.right.data != nullptr) copy(part.right, vectors);
  return true;
}

bool conquer(const Spectrum& whole) {
  const int64_t n = whole.band.n;
  if (n == 0) return true;
  if (!whole.is_svd && n <= kMostForIteration) return iterate_on_part(whole);
  const int64_t half = n / 2;
  const int64_t between = whole.is_svd ? 1 : 0;  // the row that becomes z
  const int64_t split = half + between;
  if (!whole.is_svd) {
    for (const int64_t i : {half - 1, half}) whole.band.diagonal[i] -= std::abs(whole.band.beside[half - 1]);
  }
  std::array<bool, 2> have_converged{};
  const auto solve_half = [&](int64_t k) {
    have_converged[k] = conquer(k == 0 ? whole.part(0, half, between) : whole.part(split, n - split, whole.extra));
  };
  if (n > kMostForIteration && n <= 512) {  // larger halves have work enough for all the threads
    parallel_for(2, solve_half);
  } else {
    for (const int64_t k : {0, 1}) solve_half(k);
  }
  return have_converged[0] && have_converged[1] && Merge(whole, split).run();
}

bool diagonalise(const Band& band, const Matrix& left, const Matrix& right, bool is_svd) {
  const Workspace ends(band.n, 2);
  fill(ends, 1);
  for (const Matrix& vectors : {left, right}) set_identity(vectors);
  return conquer({band, ends.at(0, 0), ends.at(0, 1), left, right, is_svd});
}

}  // namespace

bool diagonalise_tridiagonal(const Band& band, const Matrix& vectors) { return diagonalise(band, {}, vectors, false); }

bool diagonalise_bidiagonal(const Band& band, const Matrix& u, const Matrix& v) {
  return diagonalise(band, u, v, true);
}

}  // namespace spool::detail::cpu::dense
