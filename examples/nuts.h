// The No-U-Turn sampler (Hoffman and Gelman, 2014), with the multinomial choice of a point and the test for a U-turn
// of Betancourt, "A conceptual introduction to Hamiltonian Monte Carlo", 2017.
#pragma once

#include <spool/spool.h>

#include <cmath>
#include <random>
#include <valarray>

class Nuts {
 public:
  using Vector = std::valarray<double>;

  /// `density` takes a float64 vector, and gives the log density and its gradient.
  Nuts(spool::Graph density, const Vector& start, uint64_t seed)
      : density_(std::move(density)), variances_(1.0, start.size()), bits_(seed), now_{start} {
    evaluate(now_);
  }

  /// Tunes the step, and a diagonal metric from the middle of the draws.
  void warm_up(int draws, double wanted_acceptance) {
    tune_step(draws / 4, wanted_acceptance);
    const std::vector<Vector> seen = tune_step(draws / 2, wanted_acceptance);
    const auto count = static_cast<double>(seen.size());
    Vector mean(0.0, variances_.size());
    for (const Vector& each : seen) mean += each / count;
    variances_ = 0;
    for (const Vector& each : seen) variances_ += (each - mean) * (each - mean) / count;
    tune_step(draws / 4, wanted_acceptance);
    divergences = 0;
  }

  const Vector& draw() {
    now_.momentum.resize(variances_.size());
    for (size_t i = 0; i < variances_.size(); ++i) now_.momentum[i] = normal_(bits_) / std::sqrt(variances_[i]);
    first_energy_ = energy(now_);
    acceptances_ = steps_ = 0;
    Tree tree{{now_, now_}, now_, now_.momentum, 0};
    for (int depth = 0; depth < kMostDepth && !tree.has_ended; ++depth) {
      const int side = uniform_(bits_) < 0.5 ? 0 : 1;
      join(tree, grow(tree.ends[side], side, depth), side, true);
    }
    now_ = tree.chosen;
    return now_.position;
  }

  int64_t gradients = 0, divergences = 0;

 private:
  static constexpr int kMostDepth = 10;

  struct Point {
    Vector position, momentum{}, slope{};
    double log_density = 0;
  };

  /// A stretch of a path. Side 0 is its past, and side 1 its future.
  struct Tree {
    std::array<Point, 2> ends;
    Point chosen;
    Vector momenta;  // their sum
    double log_weight;
    bool has_ended = false;  // in a U-turn or a divergence
  };

  void evaluate(Point& point) {
    const auto size = static_cast<int64_t>(point.position.size());
    const spool::Tensors found = density_({spool::from_blob(&point.position[0], {size}, spool::kFloat64)});
    point.log_density = found[0].item<double>();
    point.slope = Vector(found[1].data_ptr<double>(), size);
    ++gradients;
  }

  double energy(const Point& point) const {
    return 0.5 * Vector(variances_ * point.momentum * point.momentum).sum() - point.log_density;
  }

  /// 2^depth leapfrog steps on from `point`.
  Tree grow(Point point, int side, int depth) {
    if (depth > 0) {
      Tree tree = grow(point, side, depth - 1);
      if (!tree.has_ended) join(tree, grow(tree.ends[side], side, depth - 1), side, false);
      return tree;
    }
    const double step = side == 0 ? -step_ : step_;
    point.momentum += step / 2 * point.slope;
    point.position += step * variances_ * point.momentum;
    double error = INFINITY;
    try {
      evaluate(point);
      point.momentum += step / 2 * point.slope;
      error = energy(point) - first_energy_;
    } catch (const spool::DomainError&) {  // such as a scale that has overflowed
    }
    const bool diverges = !(error < 1000);
    divergences += diverges ? 1 : 0;
    acceptances_ += diverges ? 0 : std::min(std::exp(-error), 1.0);
    ++steps_;
    return {{point, point}, point, point.momentum, -error, diverges};
  }

  /// The whole path favours its newer half, which moves the draws further.
  void join(Tree& tree, const Tree& next, int side, bool favours_next) {
    if (next.has_ended) {
      tree.has_ended = true;
      return;
    }
    const double total =
        std::max(tree.log_weight, next.log_weight) + std::log1p(std::exp(-std::abs(tree.log_weight - next.log_weight)));
    if (std::log(uniform_(bits_)) < next.log_weight - (favours_next ? tree.log_weight : total))
      tree.chosen = next.chosen;
    tree.log_weight = total;
    tree.ends[side] = next.ends[side];
    tree.momenta += next.momenta;
    for (const Point& end : tree.ends) tree.has_ended |= Vector(variances_ * end.momentum * tree.momenta).sum() <= 0;
  }

  /// By dual averaging, with the constants of Hoffman and Gelman's section 3.2. Gives the draws.
  std::vector<Vector> tune_step(int draws, double wanted_acceptance) {
    std::vector<Vector> seen;
    const double centre = std::log(10 * step_);
    double shortfall = 0;
    double mean_log_step = 0;
    for (int k = 1; k <= draws; ++k) {
      seen.push_back(draw());
      shortfall += (wanted_acceptance - acceptances_ / steps_ - shortfall) / (k + 10);
      step_ = std::exp(centre - std::sqrt(k) / 0.05 * shortfall);
      mean_log_step += (std::log(step_) - mean_log_step) * std::pow(k, -0.75);
    }
    step_ = std::exp(mean_log_step);
    return seen;
  }

  spool::Graph density_;
  Vector variances_;
  std::mt19937_64 bits_;
  std::normal_distribution<double> normal_;
  std::uniform_real_distribution<double> uniform_;
  Point now_;
  double step_ = 0.1;
  double first_energy_ = 0, acceptances_ = 0, steps_ = 0;  // of the draw that is under way
};
