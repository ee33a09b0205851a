// Adaptive steps of an ODE, on plain arrays: explicit ones while they pay, and implicit ones where it is stiff.
#pragma once

#include <spool/solvers/problem.h>
#include <spool/solvers/switches.h>

#include <complex>

namespace spool::detail::solvers {

struct System {
  using Part = std::function<void(double t, const double* y, double* result)>;

  Part rates;
  /// The state opens with a matrix, row by row. Each column, such as y or a slope of it, has this Jacobian by itself,
  /// and what follows the matrix has none. What couples them may be left out, since it only guides an iteration.
  Part jacobian;
  int64_t rows, columns;
  /// Finite if the rates depend on the time, since a long step could pass over a pulse.
  double longest_step = INFINITY;
  std::shared_ptr<Switches> switches{};

  /// Makes y the first of that many columns.
  void widen(int64_t count);
};

/// The solution over one step: with u from 0 to 1, c0 + u (c1 + (1 - u) (c2 + u (c3 + ...))).
struct Piece {
  static constexpr size_t kTerms = 8;
  double start, length;
  bool is_stiff;
  Vector coefficients;

  void at_fraction(double u, double* y) const;
  void at(double t, double* y) const { at_fraction((t - start) / length, y); }
};

/// The stages of the two methods. Row i of `weights` gives the state at `nodes[i]`.
template <size_t Stages>
struct Tableau {
  std::array<double, Stages> nodes;
  std::array<std::array<double, Stages>, Stages> weights;
};
/// The state of one of its stages is the step, and those after that serve only the polynomial.
inline constexpr size_t kStages = 16, kStepStage = 12;
extern const Tableau<kStages> kDormandPrince;
const Tableau<3>& radau_tableau();

/// The factors of shift I - J, with partial pivoting. Zeros are passed over, so a banded J is quick.
template <class T>
class ShiftedLu {
 public:
  /// It takes the unknowns in that order, which must outlive the factors.
  void factor(T shift, const Vector& jacobian, std::span<const int64_t> order);
  /// In place, for a matrix with that many columns.
  void solve(T* x, int64_t columns) const;

 private:
  std::vector<T> factors_;  // with the reciprocals of the pivots on the diagonal
  std::span<const int64_t> order_;
  std::vector<int64_t> swaps_;
  std::vector<std::pair<int64_t, int64_t>> spans_;  // of the elements of each row that are not zero
};

class Stepper {
 public:
  Stepper(System system, const Settings& settings, Vector start, double from, double to);

  /// Goes on from `y` as it is now, with what it has learnt of the problem.
  void restart(double from, double to);
  /// Steps until it has reached `t`, and gives the state there.
  void advance(double t, double* state);

  /// The largest magnitude of each element, after the start.
  const Vector& peaks() const { return peaks_; }

  Vector y;
  std::function<void(const Piece&)> on_step;

 private:
  double time_at(double elapsed) const { return origin_ + sign_ * elapsed; }
  [[noreturn]] void give_up(const char* why) const;
  void measure_rates();
  void step(double limit, double target);
  double attempt(double h, double reached, bool needs_piece);
  void accept(double h, double reached);
  void count_attempt();
  double least_floor() const { return std::max(settings_.atol, settings_.least * 1e3); }
  double weight(size_t i) const;
  double relative_error() const;
  void excuse_rounding(bool is_stuck);
  void choose_method(double h);

  // dormand_prince.cpp and radau.cpp. Each attempt sets `next_`, `next_rates_` and `error_`.
  void attempt_explicit(double h, double reached);
  template <size_t Row, size_t End>
  void run_stages(double h, double reached);
  void fit_explicit_piece(double h, double reached);
  double explicit_stiffness() const;
  bool attempt_implicit(double h, double reached);
  void prepare_newton(double h);
  void newton_round(double h, double reached);
  void fit_implicit_piece();

  System system_;
  const Settings& settings_;
  size_t size_;
  // Time is counted from the origin, so that a short first step is not lost in its rounding.
  double origin_ = 0, sign_ = 1, span_ = 0, elapsed_ = 0, h_ = 0;
  double smooth_until_ = 0, smooth_from_ = 0;  // the two sides of the next switch
  int64_t attempts_ = 0, steps_ = 0;
  double elapsed_at_review_ = 0;
  std::string complaint_;  // the function's last DomainError

  Vector stages_, rates_, next_, next_rates_, error_, peaks_, floors_;
  std::array<Vector, 6> work_;
  Piece piece_{};
  bool is_stiff_ = false;
  double stiffness_ = 0;
  int votes_ = 0;  // for the other method

  // The implicit method's estimate is of order 3, so it is allowed the tolerance to the power 4/6. Its
  // polynomial is only as good as that estimate, so one that is kept gets less.
  double implicit_share() const { return std::min(1.0, (on_step ? 300 : 10) * std::cbrt(settings_.rtol)); }
  Vector jacobian_;
  std::vector<int64_t> order_;
  bool wants_jacobian_ = true, is_jacobian_fresh_ = false;
  double factored_step_ = 0, jacobian_norm_ = 0;
  ShiftedLu<double> real_lu_;
  ShiftedLu<std::complex<double>> complex_lu_;
  std::vector<std::complex<double>> complex_work_;
};

/// The state at each of the times, row after row.
Vector states_at(const System& system, const Settings& settings, const Vector& start, const Vector& times);

}  // namespace spool::detail::solvers
