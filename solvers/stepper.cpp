// The control of the steps. Hairer, Norsett and Wanner, "Solving Ordinary Differential Equations": I, section II.4, and
// II, section IV.2.
#include <spool/solvers/stepper.h>

#include <cfloat>

namespace spool::detail::solvers {
namespace {

constexpr int64_t kMostImplicit = 4096;  // rows, since the Jacobian is dense

bool are_finite(const Vector& values) {
  return std::ranges::all_of(values, [](double x) { return std::isfinite(x); });
}

}  // namespace

void System::widen(int64_t count) {
  columns = count;
  jacobian = [of_y = jacobian, count, y = Vector(rows)](double t, const double* state, double* matrix) mutable {
    for (size_t i = 0; i < y.size(); ++i) y[i] = state[i * count];
    of_y(t, y.data(), matrix);
  };
}

void Piece::at_fraction(double u, double* y) const {
  const size_t n = coefficients.size() / kTerms;
  const double* c = coefficients.data();
  for (size_t i = 0; i < n; ++i) {
    double total = 0;
    for (size_t k = kTerms - 1; k > 0; --k) total = (total + c[k * n + i]) * (k % 2 == 1 ? u : 1 - u);
    y[i] = c[i] + total;
  }
}

Stepper::Stepper(System system, const Settings& settings, Vector start, double from, double to)
    : y(std::move(start)), system_(std::move(system)), settings_(settings), size_(y.size()) {
  rates_ = next_ = next_rates_ = error_ = peaks_ = Vector(size_);
  floors_.assign(size_, least_floor());
  work_.fill(rates_);
  stages_.resize(kStages * size_);
  piece_.coefficients.resize(Piece::kTerms * size_);
  restart(from, to);
}

void Stepper::restart(double from, double to) {
  std::tie(origin_, sign_, span_) = std::tuple(from, to < from ? -1 : 1, std::abs(to - from));
  elapsed_ = elapsed_at_review_ = smooth_until_ = smooth_from_ = 0;
  attempts_ = 0;
  if (span_ > 0) measure_rates();
  if (h_ > 0) return;
  h_ = span_ / 100;
  for (size_t i = 0; i < size_; ++i) {
    if (y[i] != 0)
      h_ = std::min(h_, std::max(std::pow(settings_.rtol, 0.125) * std::abs(y[i] / rates_[i]), 1e-20 * span_));
  }
}

void Stepper::measure_rates() {
  try {
    system_.rates(time_at(elapsed_), y.data(), rates_.data());
  } catch (const DomainError& error) {
    complaint_ = error.what();
    give_up("the rates are not defined");
  }
  if (!are_finite(y) || !are_finite(rates_)) give_up("the state, its rates or their derivatives are not finite");
  piece_.length = 0;
  wants_jacobian_ = true;
  is_jacobian_fresh_ = false;
}

void Stepper::give_up(const char* why) const {
  double size = 0;
  for (const double value : y) size = std::max(size, std::abs(value));
  fail_domain("odeint", why, " at t = ", time_at(elapsed_), " on the way to ", time_at(span_), ", after ", steps_,
              " steps, with a state of size ", size, complaint_.empty() ? "" : "; the rates last failed with ",
              complaint_);
}

void Stepper::advance(double t, double* state) {
  const double target = std::abs(t - origin_);
  while (elapsed_ < target) {
    if (elapsed_ < smooth_until_) {
      // The implicit method's polynomial is less accurate than its steps. And a time that is asked for may mark a
      // pulse.
      const bool lands = is_stiff_ || std::isfinite(system_.longest_step);
      step(std::min(smooth_until_, lands ? target : span_), target);
    } else if (elapsed_ < smooth_from_) {
      elapsed_ = smooth_from_;
      count_attempt();
      measure_rates();
    } else {
      smooth_until_ = smooth_from_ = std::min(span_, elapsed_ + system_.longest_step);
      const auto place = [&](double elapsed, double* time) { *time = time_at(elapsed); };
      if (system_.switches)
        std::tie(smooth_until_, smooth_from_) = system_.switches->first(place, elapsed_, smooth_until_);
    }
  }
  if (elapsed_ == target || piece_.length == 0) return void(std::ranges::copy(y, state));
  piece_.at_fraction(1 - (elapsed_ - target) / std::abs(piece_.length), state);
}

void Stepper::step(double limit, double target) {
  double last_error = INFINITY;
  double last_h = h_;
  bool has_changed_method = false;
  for (int tries = 0;; ++tries) {
    const bool lands = elapsed_ + 1.01 * h_ >= limit;
    const double reached = lands ? limit : elapsed_ + h_;
    const double h = reached - elapsed_;
    if (!lands && h <= 4 * DBL_EPSILON * elapsed_ + 1e-100 * span_) {
      if (is_stiff_ || std::exchange(has_changed_method, true) || system_.rows > kMostImplicit)
        give_up("the solution blows up, or leaves the domain of the rates,");
      is_stiff_ = true;
      h_ = 1e4 * DBL_EPSILON * span_;
      continue;
    }
    count_attempt();
    const double error = attempt(h, reached, reached > target || on_step);
    const double factor = std::isnan(error) ? 0.3 : 0.85 * std::pow(error, is_stiff_ ? -0.25 : -0.125);
    if (error <= 1) {
      const double growth = std::min(factor, tries > 0 ? 1.0 : 5.0);
      const bool keeps_factors = is_stiff_ && growth > 1 && growth < 1.2;
      if (!keeps_factors && (!lands || h * growth > h_ || growth < 1)) h_ = h * growth;
      return accept(h, reached);
    }
    // Truncation falls quickly with the step. What does not is the rounding of the rates, or a jump in them.
    const bool falls_slowly = error < 100 && error > last_error * (h / last_h) * (h / last_h);
    const bool is_stuck = tries >= 8 || h < 1e-12 * elapsed_;
    if (falls_slowly || is_stuck) excuse_rounding(is_stuck);
    std::tie(last_error, last_h) = std::pair(error, h);
    h_ = h * std::max(factor, 0.1);
  }
}

/// The error over the tolerance, or NaN if the rates are not defined.
double Stepper::attempt(double h, double reached, bool needs_piece) try {
  bool has_converged = true;
  is_stiff_ ? void(has_converged = attempt_implicit(sign_ * h, reached)) : attempt_explicit(sign_ * h, reached);
  const double error = relative_error();
  if (!has_converged) return std::min(std::max(error, 8.0), 64.0);
  if (!(error <= 1)) return error;
  stiffness_ = is_stiff_ || (votes_ == 0 && steps_ % 4 != 0) ? 0 : explicit_stiffness();
  piece_.length = 0;
  if (!is_stiff_ && !needs_piece) return error;
  is_stiff_ ? fit_implicit_piece() : fit_explicit_piece(sign_ * h, reached);
  if (!are_finite(piece_.coefficients)) return NAN;
  std::tie(piece_.start, piece_.length, piece_.is_stiff) = std::tuple(time_at(elapsed_), sign_ * h, is_stiff_);
  return error;
} catch (const DomainError& error) {
  complaint_ = error.what();
  return NAN;
}

void Stepper::count_attempt() {
  constexpr int64_t kBetweenReviews = 50'000;
  bool is_hopeless = ++attempts_ > settings_.max_steps;
  if (attempts_ % kBetweenReviews == 0) {
    const double progress = elapsed_ - std::exchange(elapsed_at_review_, elapsed_);
    is_hopeless =
        (span_ - elapsed_) * kBetweenReviews > progress * static_cast<double>(settings_.max_steps - attempts_);
  }
  if (is_hopeless) give_up("it would take more than max_steps, so it stopped");
}

void Stepper::accept(double h, double reached) {
  settings_.tell({++steps_, is_stiff_ ? "Radau" : "Dormand-Prince", time_at(reached), h});
  if (on_step) on_step(piece_);
  elapsed_ = reached;
  choose_method(h);
  y.swap(next_);
  rates_.swap(next_rates_);
  for (size_t i = 0; i < size_; ++i) {
    peaks_[i] = std::max(peaks_[i], std::abs(y[i]));
    if (floors_[i] < settings_.rtol * std::abs(y[i]) / 4) floors_[i] = least_floor();  // it has outgrown its excuse
  }
  is_jacobian_fresh_ = false;
  if (std::ranges::max(peaks_) > 1e300) give_up("the solution blows up");
}

/// Each element is held to its own size, however small, since it may grow again.
double Stepper::weight(size_t i) const {
  return floors_[i] + settings_.rtol * std::max(std::abs(y[i]), std::abs(next_[i]));
}

double Stepper::relative_error() const {
  double worst = 0;
  double zero = 0;  // unless something is not finite
  for (size_t i = 0; i < size_; ++i) {
    worst = std::max(worst, std::abs(error_[i]) / weight(i));
    zero += 0 * error_[i] + 0 * next_[i];
  }
  return worst + zero;
}

/// An element that fails by no more than the rounding of the largest, or of the time, may do so from now on. If it
/// rises from zero as a high power of the time, so will the others that are still zero, as at the front of a diffusion.
void Stepper::excuse_rounding(bool is_stuck) {
  const auto column_of = [&](int64_t i) {
    return i < system_.rows * system_.columns ? i % system_.columns : system_.columns;
  };
  Vector sizes(system_.columns + 1);
  for (size_t i = 0; i < size_; ++i) sizes[column_of(i)] = std::max({sizes[column_of(i)], peaks_[i], std::abs(y[i])});
  const double instant = DBL_EPSILON * (std::abs(time_at(elapsed_)) + elapsed_ + 1e-6 * span_);
  const auto rounding = [&](size_t i) { return 16 * settings_.eps * std::max(sizes[0], sizes[column_of(i)]); };
  bool has_front = false;
  for (size_t i = 0; i < size_; ++i) {
    const double allowed = rounding(i) + (y[i] == 0 ? 16 * instant * std::abs(next_rates_[i]) : 0);
    if (!(std::abs(error_[i]) > weight(i) && std::abs(error_[i]) <= allowed && std::isfinite(allowed))) continue;
    floors_[i] = allowed;
    has_front = has_front || (is_stuck && y[i] == 0);
  }
  for (size_t i = 0; i < size_ && has_front; ++i) {
    if (y[i] == 0 && rates_[i] == 0) floors_[i] = std::max(floors_[i], rounding(i));
  }
}

/// Stiff is where the step times the largest eigenvalue stays well above what accuracy alone would allow.
void Stepper::choose_method(double h) {
  const auto n = static_cast<double>(system_.rows);
  const double limit = settings_.rtol > 1e-7 ? 4 : 1.5;
  const bool pays = system_.rows <= kMostImplicit && span_ - elapsed_ > h * (15 * n + n * n / 40);
  const bool is_other_better = is_stiff_ ? h_ * jacobian_norm_ < 0.5 : pays && h * stiffness_ > limit;
  votes_ = is_other_better ? votes_ + 2 : std::max(votes_ - 1, 0);
  if (votes_ < 16) return;
  votes_ = 0;
  is_stiff_ = !is_stiff_;
  wants_jacobian_ = true;
}

// A slope can swell by many orders and fall back, as in the jump of a relaxation oscillator, and keep the error that it
// had at its peak. So by default, such a solution is found again with less tolerance until two agree.
Vector states_at(const System& system, const Settings& settings, const Vector& start, const Vector& times) {
  const size_t n = start.size();
  Vector rows;
  for (Settings now = settings;; now.report = nullptr, now.rtol /= 32) try {
      Stepper stepper(system, now, start, times[0], times.back());
      Vector found(times.size() * n);
      for (size_t k = 0; k < times.size(); ++k) stepper.advance(times[k], &found[k * n]);
      bool is_in_doubt = false;
      for (size_t i = 0; i < n; ++i) {
        double size = 0;
        double gap = rows.empty() ? INFINITY : 0;
        for (size_t k = i; k < found.size(); k += n) {
          size = std::max(size, std::abs(found[k]));
          if (!rows.empty()) gap = std::max(gap, std::abs(found[k] - rows[k]));
        }
        is_in_doubt =
            is_in_doubt || (stepper.peaks()[i] > 1e3 * size + now.atol / now.rtol && gap > 1e3 * settings.rtol * size);
      }
      rows = std::move(found);
      if (!is_in_doubt || settings.is_rtol_given || now.rtol < 1024 * now.eps) return rows;
    } catch (const DomainError&) {
      if (rows.empty()) throw;
      return rows;
    }
}

}  // namespace spool::detail::solvers
