// L-BFGS gets near a minimum, and Newton's method gives the last digits, which a comparison of costs cannot. It also
// tells a minimum from a saddle. Nocedal and Wright, "Numerical Optimization", 2006: algorithms 7.4 and 7.1.
#include <spool/ops/ops.h>
#include <spool/optim/line_search.h>
#include <spool/solvers/host.h>
#include <spool/solvers/implicit.h>
#include <spool/solvers/krylov.h>

#include <deque>

namespace spool {
namespace detail::solvers {
namespace {

constexpr int64_t kMostToDecompose = 1024;  // unknowns, where conjugate gradients are slow

double slope_along(const Tensor& gradient, const Tensor& direction) { return dot(gradient, direction).item<double>(); }

Tensor cost_and_gradient(const Function& cost, const Tensors& inputs) {
  return cat(value_and_grad([&](const Tensors& x) { return cost(replaced(inputs, x)); })({inputs[0]}));
}

/// The last few moves, and the changes that they made to the gradient.
class History {
 public:
  void add(const Tensor& move, const Tensor& change) {
    const double curvature = slope_along(change, move);
    if (curvature > 0 && std::isfinite(curvature)) pairs_.push_front({move, change, curvature});
    if (pairs_.size() > 16) pairs_.pop_back();
  }
  bool is_empty() const { return pairs_.empty(); }

  Tensor direction(const Tensor& gradient) const {
    Tensor found = -gradient;
    Vector shares;
    for (const auto& [move, change, curvature] : pairs_)
      found = spool::add(found, change, -shares.emplace_back(slope_along(found, move) / curvature));
    found = found * (pairs_[0].curvature / slope_along(pairs_[0].change, pairs_[0].change));
    for (auto k = std::ssize(pairs_) - 1; k >= 0; --k)
      found = spool::add(found, pairs_[k].move, shares[k] - slope_along(found, pairs_[k].change) / pairs_[k].curvature);
    return found;
  }

 private:
  struct Pair {
    Tensor move, change;
    double curvature;
  };
  std::deque<Pair> pairs_;
};

class Descent {
 public:
  Descent(const Function& cost, const Tensors& inputs, const Settings& settings)
      : gradient_(gradient_function(cost, inputs)),
        both_(cost.derived(
            "both", [cost](const Tensors& in) { return cost_and_gradient(cost, in); }, inputs)),
        inputs_(inputs),
        settings_(settings),
        x_(inputs[0]),
        now_(measure(x_)),
        first_cost_(now_.loss) {}

  Tensor run() {
    if (!std::isfinite(now_.loss + largest(now_.gradient)))
      give_up("the cost or its gradient is not finite at the start");
    do {
      approach();
    } while (!finish());
    return x_;
  }

 private:
  struct NewtonStep {
    Tensor step;
    bool is_exact;      // whether the Hessian accounts for the whole gradient
    Tensor downward{};  // a direction of negative curvature, if there is one
    Tensor flats{};     // in its rows, those whose curvature is lost in rounding
  };

  [[noreturn]] void give_up(const char* why) const {
    fail_domain("minimize", why, ", after ", steps_, " steps, with a cost of ", now_.loss, " and a gradient of ",
                largest(now_.gradient), " at ", position_of(x_));
  }

  Probe measure(const Tensor& x) const {
    const Tensor both = both_.evaluate(replaced(inputs_, {x}));
    return {0, both[0].item<double>(), 0, slice(both, 0, 1)};
  }

  /// A point where the cost is not defined counts as infinitely high.
  Probe probe(const Tensor& direction, double length) const {
    try {
      const Probe found = measure(add(x_, direction, length));
      const double slope = slope_along(found.gradient, direction);
      if (std::isfinite(found.loss + slope)) return {length, found.loss, slope, found.gradient};
    } catch (const DomainError&) {  // NOLINT(bugprone-empty-catch): as below
    }
    return {length, INFINITY, NAN, {}};
  }

  void move(const Tensor& direction, const Probe& there, const char* method) {
    x_ = add(x_, direction, there.length);
    steepest_ = std::max(steepest_, largest(now_.gradient));
    now_ = there;
    settings_.tell({++steps_, method, now_.loss, there.length * largest(direction)});
    if (largest(x_) > 1e100 || now_.loss < -1e200) give_up("the cost has no lower bound");
    if (steps_ >= settings_.max_steps) give_up("no convergence");
  }

  /// L-BFGS, until there is little left to gain, or it has cost as much as Newton's method would.
  void approach() {
    History history;
    for (int64_t round = 0; round < std::min<int64_t>(100 + 2 * x_.numel(), 2000) && largest(now_.gradient) > 0;
         ++round) {
      const Tensor direction = history.is_empty()
                                   ? now_.gradient / -largest(now_.gradient) * (largest(x_) > 0 ? largest(x_) / 2 : 1)
                                   : history.direction(now_.gradient);
      const Probe start{0, now_.loss, slope_along(now_.gradient, direction), now_.gradient};
      if (!(-start.slope > settings_.rtol * (first_cost_ - now_.loss))) return;
      const Probe found = WolfeSearch{[&](double length) { return probe(direction, length); }, start, 1e-9}.run(1);
      if (!(found.loss < now_.loss)) return;
      history.add(found.length * direction, found.gradient - now_.gradient);
      move(direction, found, "L-BFGS");
    }
  }

  /// The Hessian is scaled to a unit diagonal, so that units do not matter. Where it is flat, the step is short.
  NewtonStep dense_step(const Tensors& point) const {
    Tensor hessian = jacobian_at(gradient_, point);
    if (!std::isfinite(largest(hessian))) {  // as that of the square of abs is, at 0
      const auto gradient = [&](const Tensor& x) { return gradient_.evaluate(replaced(point, {x})); };
      hessian = where(isfinite(hessian), hessian, differences_of(gradient, x_, settings_.eps));
    }
    if (!std::isfinite(largest(hessian))) give_up("the Hessian is not finite");
    const Tensor sizes = abs(diagonal(hessian));
    const Tensor scale = where(sizes > 0, rsqrt(sizes), 1);
    const auto [values, vectors] = linalg_eigh(hessian * scale * unsqueeze(scale, 1));
    const Tensor is_flat = abs(values) <= 16 * settings_.eps * largest(values);
    const Tensor shares = matmul(now_.gradient * scale, vectors);
    const bool is_saddle = values[0].item<double>() < -std::sqrt(settings_.eps) * largest(values);
    return {-scale * mv(vectors, shares / where(is_flat, 1, abs(values))), !any(is_flat).item<bool>(),
            is_saddle ? scale * select(vectors, 1, 0) : Tensor(), scale * t(vectors).index({is_flat})};
  }

  NewtonStep newton_step() {
    const Tensors point = replaced(inputs_, {x_});
    if (is_dense_) return dense_step(point);
    const UnaryFunction times = jacobian_times(gradient_, point, true);
    const double scale = std::max(largest(now_.gradient), settings_.least);
    const bool may_be_dense = x_.numel() <= kMostToDecompose;
    const Conjugate found =
        conjugate_gradients(times, now_.gradient / -scale, 100 * settings_.rtol, (may_be_dense ? 1 : 10) * x_.numel());
    is_dense_ = may_be_dense && !found.has_converged && !found.downward.defined();
    if (is_dense_) return dense_step(point);
    const Tensor step = largest(found.x) > 0 ? found.x * scale : -now_.gradient;
    if (found.downward.defined() || !may_be_noise(step, x_, settings_))
      return {step, found.has_converged, found.downward};
    // By symmetry, the gradient may have no part along the way down from a saddle.
    return {step, found.has_converged, conjugate_gradients(times, scattered_like(x_), 1e-6, 100).downward};
  }

  /// Takes as much of the step as lowers the cost, or where rounding hides that, as flattens it.
  bool descend(const Tensor& step) {
    const double slope = slope_along(now_.gradient, step);
    const double hidden = may_be_noise(step, x_, settings_) ? INFINITY : 100 * settings_.rtol * std::abs(now_.loss);
    for (double length = 1; !equal(add(x_, step, length), x_); length /= 2) {
      const Probe there = probe(step, length);
      const bool is_flatter = there.loss <= now_.loss + hidden && std::abs(there.slope) <= 0.9 * std::abs(slope);
      if (!(there.loss < now_.loss + 1e-4 * length * slope) && !is_flatter) continue;
      move(step, there, "Newton");
      return true;
    }
    return false;
  }

  bool leave_saddle(const Tensor& downward) {
    const Tensor direction = downward / largest(downward) * std::max(largest(x_), 1.0);
    for (double length = 1; length > settings_.eps; length /= 2) {
      for (const Tensor& way : {direction, -direction}) {
        const Probe there = probe(way, length);
        if (!(there.loss < now_.loss - 8 * settings_.eps * std::abs(now_.loss))) continue;
        move(way, there, "curvature");
        return true;
      }
    }
    return false;
  }

  /// The Hessian cannot tell a valley that is level from one that is very long, but the cost can.
  bool follow_valley(const Tensor& flat) {
    const double least_gain =
        settings_.rtol * std::abs(now_.loss) + std::pow(settings_.eps, 1.5) * (first_cost_ - now_.loss);
    // A valley whose curvature is below this is level but for the rounding of its data.
    const double least_curvature = std::pow(settings_.eps, 1.5);
    const double longest = std::sqrt((first_cost_ - now_.loss + std::abs(now_.loss)) / least_curvature);
    for (const Tensor& direction : {flat, -flat}) {
      Probe best = now_;
      int falls = 0;  // in a row, which noise seldom makes
      for (double length = 1e-18 * longest; length < longest; length *= 2) {
        const Probe there = probe(direction, length);
        if (!(there.loss < best.loss + least_gain + 1e-3 * std::abs(best.loss))) break;
        falls = there.loss < best.loss ? falls + 1 : falls > 3 ? falls : 0;
        if (there.loss < best.loss) best = there;
      }
      if (falls <= 3 || !(best.loss < now_.loss - least_gain - least_curvature * best.length * best.length)) continue;
      move(direction, best, "valley");
      return true;
    }
    return false;
  }

  /// Newton's method. False if it had to leave a saddle.
  bool finish() {
    int idle = 0;  // steps in a row that were no shorter, and gained next to nothing
    bool was_in_valley = false;
    Stragglers stragglers;
    for (double shortest = INFINITY;;) {
      const auto [step, is_exact, downward, flats] = newton_step();
      if (downward.defined() && leave_saddle(downward)) return false;
      if (idle > 1 && largest(step) == 0) give_up("the cost levels off, and has no least point");
      // A short step also comes of a flat Hessian, or of a steep one at the edge of the cost's domain.
      const bool has_fallen = largest(now_.gradient) <= std::sqrt(settings_.rtol) * steepest_;
      const bool is_level = has_fallen || (is_exact && !downward.defined() && std::isfinite(probe(step, 1).loss));
      const bool is_noise = is_level && may_be_noise(step, x_, settings_);
      const bool has_converged = is_level && is_within_tolerance(step, x_, settings_);
      const double before = now_.loss;
      const bool has_moved = !has_converged && descend(step);
      const bool has_gained = before - now_.loss > settings_.rtol * (first_cost_ - now_.loss + std::abs(now_.loss));
      idle = has_gained || largest(step) < 0.95 * shortest ? 0 : idle + 1;
      shortest = has_gained ? largest(step) : std::min(shortest, largest(step));
      const bool has_stalled = !has_moved || idle > (is_noise ? 1 : 8) || largest(step) < settings_.eps * settings_.eps;
      if (!has_stalled) continue;
      if (has_converged) x_ = x_ + step, now_ = measure(x_);
      if (steps_ == 0 && flats.defined() && flats.size(0) == x_.numel() && largest(now_.gradient) == 0)
        give_up("the cost is flat all round the start");
      if (flats.defined() &&
          std::ranges::any_of(unbind(flats), [&](const Tensor& flat) { return follow_valley(flat); })) {
        std::tie(idle, shortest, was_in_valley) = std::tuple(0, INFINITY, true);
      } else if (was_in_valley && !is_exact) {
        give_up("the problem is too ill-conditioned, so centre and scale its data");
      } else if (has_converged || (is_noise && !(has_moved && stragglers.are_converging(step, x_, settings_)))) {
        return true;
      } else if (!is_noise) {
        // An ill-conditioned Hessian magnifies the noise, and then the steps go to and fro.
        const Tensor next = newton_step().step;
        const bool turns_back = !has_moved || slope_along(next, step) < 0;
        if (is_level && turns_back && idle < 32 && largest(step) <= std::cbrt(settings_.rtol) * largest(x_))
          return true;
        const bool still_falls =
            before - now_.loss > 0.01 * std::abs(now_.loss) && largest(now_.gradient) > 1e10 * settings_.least;
        if (!has_moved) give_up("no step lowers the cost, which may have a kink or a bound here");
        if (idle > 16 && !still_falls) give_up("the cost levels off, and has no least point");
      }
    }
  }

  Function gradient_, both_;
  const Tensors& inputs_;
  const Settings& settings_;
  Tensor x_;
  Probe now_;
  double first_cost_, steepest_ = 0;
  int64_t steps_ = 0;
  bool is_dense_ = x_.numel() <= kMostDense;
};

}  // namespace
}  // namespace detail::solvers

Tensor minimize(const UnaryFunction& cost, const Tensor& start, const SolverOptions& options) {
  using namespace detail::solvers;
  const auto iterate = [](const Function& function, const Tensors& inputs, const Settings& settings) {
    return Descent(function, inputs, settings).run();
  };
  return ImplicitSolver{"minimize", 10'000, true, iterate}(cost, start, options);
}

}  // namespace spool
