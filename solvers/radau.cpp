// The implicit method: Radau IIA, which is collocation at three points, and of order 5. Hairer and Wanner, "Solving
// Ordinary Differential Equations II", 1996, section IV.8.
//
// With Z the three stages less y, and D the inverse of the tableau, a step solves D Z = h f(y + Z). In the basis of D's
// eigenvectors, Newton's equations part into a real system and a complex one, each of the size of y.
#include <spool/solvers/stepper.h>

namespace spool::detail::solvers {
namespace {

using Complex = std::complex<double>;
using Triple = std::array<Complex, 3>;

/// With no test for infinities, which std::complex makes at each product.
Complex times(Complex a, Complex b) {
  return {a.real() * b.real() - a.imag() * b.imag(), a.real() * b.imag() + a.imag() * b.real()};
}
double times(double a, double b) { return a * b; }
Complex reciprocal(Complex a) { return std::conj(a) * (1 / (a.real() * a.real() + a.imag() * a.imag())); }
double reciprocal(double a) { return 1 / a; }

struct Eigenpair {
  Complex value;
  Triple right, left;  // whose inner product is 1
};

struct Collocation {
  Collocation() {
    const auto& a = tableau.weights;
    // Cramer's rule: the tableau's determinant is 1/60.
    for (size_t i = 0; i < 3; ++i) {
      for (size_t j = 0; j < 3; ++j) {
        const auto at = [&](size_t down, size_t across) { return a[(j + down) % 3][(i + across) % 3]; };
        inverse[i][j] = 60 * (at(1, 1) * at(2, 2) - at(1, 2) * at(2, 1));
      }
    }
    // The roots of x^3 - 9 x^2 + 36 x - 60.
    const double u = std::cbrt(9.0);
    const double v = std::cbrt(3.0);
    real = eigenpair(3 + u - v);
    complex = eigenpair({3 - (u - v) / 2, std::sqrt(3.0) * (u + v) / 2});
  }

  /// Each vector is the cross product of two rows, or two columns, of D less the value.
  Eigenpair eigenpair(Complex value) const {
    const auto at = [&](size_t i, size_t j) { return inverse[i % 3][j % 3] - (i % 3 == j % 3 ? value : 0); };
    Eigenpair pair{value, {}, {}};
    Complex product = 0;
    for (size_t k = 0; k < 3; ++k) {
      pair.right[k] = at(0, k + 1) * at(1, k + 2) - at(0, k + 2) * at(1, k + 1);
      pair.left[k] = at(k + 1, 0) * at(k + 2, 1) - at(k + 2, 0) * at(k + 1, 1);
      product += pair.right[k] * pair.left[k];
    }
    for (Complex& element : pair.left) element /= product;
    return pair;
  }

  double r = std::sqrt(6.0);
  Tableau<3> tableau{{(4 - r) / 10, (4 + r) / 10, 1},
                     {{{(88 - 7 * r) / 360, (296 - 169 * r) / 1800, (-2 + 3 * r) / 225},
                       {(296 + 169 * r) / 1800, (88 + 7 * r) / 360, (-2 - 3 * r) / 225},
                       {(16 - r) / 36, (16 + r) / 36, 1.0 / 9}}}};
  std::array<double, 3> first_slope{(13 + 7 * r) / 3, (13 - 7 * r) / 3, 1.0 / 3};  // of the cubic through 0 and Z
  std::array<std::array<double, 3>, 3> inverse{};
  Eigenpair real, complex;
};

const Collocation& collocation() {
  static const Collocation constants;
  return constants;
}

/// The unknowns breadth first, which makes the Jacobian of a grid banded: Cuthill and McKee, 1969.
std::vector<int64_t> by_neighbours(const Vector& jacobian, int64_t n) {
  std::vector<int64_t> order;
  Mask is_taken(n);
  for (int64_t next = 0; next < n; ++next) {
    for (int64_t j = 0; j < n; ++j) {
      const bool has_source = next < std::ssize(order);
      if (is_taken[j] || (has_source && jacobian[order[next] * n + j] == 0 && jacobian[j * n + order[next]] == 0))
        continue;
      is_taken[j] = true;
      order.push_back(j);
    }
  }
  return order;
}

}  // namespace

const Tableau<3>& radau_tableau() { return collocation().tableau; }

template <class T>
void ShiftedLu<T>::factor(T shift, const Vector& jacobian, std::span<const int64_t> order) {
  const auto n = std::ssize(order_ = order);
  factors_.resize(n * n), swaps_.resize(n), spans_.resize(n);
  const auto row = [&](int64_t i) { return &factors_[i * n]; };
  const auto size = [](T x) { return std::abs(std::real(x)) + std::abs(std::imag(x)); };
  for (int64_t i = 0; i < n; ++i) {
    for (int64_t j = 0; j < n; ++j) row(i)[j] = -jacobian[order[i] * n + order[j]];
    row(i)[i] += shift;
  }
  for (int64_t k = 0; k < n; ++k) {
    int64_t& best = swaps_[k] = k;
    for (int64_t i = k + 1; i < n; ++i) best = size(row(i)[k]) > size(row(best)[k]) ? i : best;
    if (best != k) std::swap_ranges(row(k), row(k) + n, row(best));
    auto& [first, end] = spans_[k] = {0, n};
    while (first < k && row(k)[first] == T{}) ++first;
    while (end > k + 1 && row(k)[end - 1] == T{}) --end;
    row(k)[k] = reciprocal(row(k)[k]);
    for (int64_t i = k + 1; i < n; ++i) {
      if (row(i)[k] == T{}) continue;
      const T multiple = row(i)[k] = times(row(i)[k], row(k)[k]);
      for (int64_t j = k + 1; j < end; ++j) row(i)[j] -= times(multiple, row(k)[j]);
    }
  }
}

template <class T>
void ShiftedLu<T>::solve(T* x, int64_t columns) const {
  const auto n = std::ssize(swaps_);
  const auto row_of = [&](int64_t i) { return x + order_[i] * columns; };
  const auto subtract = [&](int64_t i, int64_t first, int64_t end) {
    T* __restrict row = row_of(i);
    for (int64_t j = first; j < end; ++j) {
      const T factor = factors_[i * n + j];
      if (factor == T{}) continue;
      const T* other = row_of(j);
      for (int64_t k = 0; k < columns; ++k) row[k] -= times(factor, other[k]);
    }
  };
  for (int64_t i = 0; i < n; ++i) {
    if (swaps_[i] != i) std::swap_ranges(row_of(i), row_of(i) + columns, row_of(swaps_[i]));
    subtract(i, spans_[i].first, i);
  }
  for (int64_t i = n - 1; i >= 0; --i) {
    subtract(i, i + 1, spans_[i].second);
    const T pivot = factors_[i * n + i];
    for (T& element : std::span(row_of(i), columns)) element = times(element, pivot);
  }
}

/// Solves (shift I - J) x = b in place, for the whole state.
template <class T>
static void solve_state(const ShiftedLu<T>& lu, T shift, const System& system, std::vector<T>& x) {
  lu.solve(x.data(), system.columns);
  for (size_t i = system.columns * system.rows; i < x.size(); ++i) x[i] = times(x[i], reciprocal(shift));
}

void Stepper::prepare_newton(double h) {
  const int64_t n = system_.rows;
  if (std::exchange(wants_jacobian_, false) && !std::exchange(is_jacobian_fresh_, true)) {
    jacobian_.resize(n * n);
    system_.jacobian(time_at(elapsed_), y.data(), jacobian_.data());
    jacobian_norm_ = factored_step_ = 0;
    if (order_.empty() || n > 16) order_ = by_neighbours(jacobian_, n);
    for (double& slope : jacobian_) {
      if (!std::isfinite(slope)) slope = 0;
      jacobian_norm_ = std::max(jacobian_norm_, 2 * std::abs(slope));
    }
  }
  if (std::abs(h - factored_step_) <= 1e-6 * std::abs(h)) return;
  real_lu_.factor(collocation().real.value.real() / h, jacobian_, order_);
  complex_lu_.factor(collocation().complex.value / h, jacobian_, order_);
  complex_work_.resize(size_);
  factored_step_ = h;
}

/// Z is in the first three of `work_`. The largest change to each element goes to `error_`.
void Stepper::newton_round(double h, double reached) {
  const Collocation& method = collocation();
  for (size_t k = 0; k < 3; ++k) {
    for (size_t i = 0; i < size_; ++i) next_[i] = y[i] + work_[k][i];
    const double t = time_at(k < 2 ? elapsed_ + method.tableau.nodes[k] * std::abs(h) : reached);
    system_.rates(t, next_.data(), work_[3 + k].data());
  }
  for (size_t i = 0; i < size_; ++i) {
    double real = 0;
    Complex complex = 0;
    for (size_t k = 0; k < 3; ++k) {
      const auto& d = method.inverse[k];
      const double defect = work_[3 + k][i] - (d[0] * work_[0][i] + d[1] * work_[1][i] + d[2] * work_[2][i]) * (1 / h);
      real += method.real.left[k].real() * defect;
      complex += method.complex.left[k] * defect;
    }
    std::tie(error_[i], complex_work_[i]) = std::tie(real, complex);
  }
  solve_state(real_lu_, method.real.value.real() / h, system_, error_);
  solve_state(complex_lu_, method.complex.value / h, system_, complex_work_);
  for (size_t i = 0; i < size_; ++i) {
    double size = 0;
    for (size_t k = 0; k < 3; ++k) {
      const double change =
          method.real.right[k].real() * error_[i] + 2 * times(method.complex.right[k], complex_work_[i]).real();
      work_[k][i] += change;
      size = std::max(size, std::abs(change));
    }
    error_[i] = size;
    next_[i] = y[i] + work_[2][i];
  }
}

bool Stepper::attempt_implicit(double h, double reached) {
  const Collocation& method = collocation();
  prepare_newton(h);
  for (size_t k = 0; k < 3; ++k) {  // the last step's polynomial, carried on
    if (piece_.length != 0) piece_.at_fraction(1 + method.tableau.nodes[k] * h / piece_.length, work_[k].data());
    for (size_t i = 0; i < size_; ++i) work_[k][i] = piece_.length != 0 ? work_[k][i] - y[i] : 0;
  }
  double before = 0;
  for (int round = 0;; ++round) {
    newton_round(h, reached);
    const double change = relative_error();
    const double rate = change / std::exchange(before, change);
    wants_jacobian_ = round > 2 || system_.rows <= 16;
    const double enough = std::max(0.1, 4 * settings_.eps / settings_.rtol);
    if (change <= enough || (rate < 0.5 && change * rate <= enough)) break;
    // The derivatives follow the state a round later, so the first changes may grow.
    if (round < 9 && (round < 2 || rate < 0.9) && !std::isnan(change)) continue;
    wants_jacobian_ = true;
    if (!(change <= 2)) return false;
    break;  // at the rounding of the rates
  }

  system_.rates(time_at(reached), next_.data(), next_rates_.data());
  const double share = implicit_share();
  for (size_t i = 0; i < size_; ++i) {
    const auto& s = method.first_slope;
    const double defect = rates_[i] - (s[0] * work_[0][i] + s[1] * work_[1][i] + s[2] * work_[2][i]) * (1 / h);
    error_[i] = share * defect + 0 * next_rates_[i];
  }
  solve_state(real_lu_, method.real.value.real() / h, system_, error_);
  return true;
}

void Stepper::fit_implicit_piece() {
  const auto [first, second, last] = collocation().tableau.nodes;
  double* c = piece_.coefficients.data();
  for (size_t i = 0; i < size_; ++i) {
    const double at_first = (work_[0][i] * (1 / first) - work_[2][i]) * (1 / (1 - first));
    const double at_second = (work_[1][i] * (1 / second) - work_[2][i]) * (1 / (1 - second));
    c[i] = y[i];
    c[size_ + i] = work_[2][i];
    c[3 * size_ + i] = (at_second - at_first) * (1 / (second - first));
    c[2 * size_ + i] = at_first - first * c[3 * size_ + i];
  }
  std::fill(c + 4 * size_, c + Piece::kTerms * size_, 0);
}

}  // namespace spool::detail::solvers
