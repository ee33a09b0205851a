// The range is cut into *sides*, each from a middle point to an end, or to 0. A side is cut into *shells*, each of
// which goes three quarters of the way that is left, so every scale gets its own points. A shell is bisected into
// *panels*, on which the rule is that of Clenshaw and Curtis, 1960. What lies past the last shell is extrapolated.
#include <spool/ops/ops.h>
#include <spool/solvers/quadrature.h>
#include <spool/solvers/series.h>
#include <spool/solvers/switches.h>

#include <cfloat>
#include <numbers>

namespace spool::detail::solvers {
namespace {

constexpr int64_t kNodes = 33;
constexpr int kLeastShells = 12, kShellsOfZeros = 24, kMostShells = 128;

/// Its nodes include the edges, so that a jump cannot hide between two panels.
struct Rule {
  Rule() {
    constexpr int n = kNodes - 1;
    for (int j = 0; j <= n; ++j) {
      const auto chebyshev = [&](int k) {  // the share of sample j in that coefficient
        return std::cos(std::numbers::pi * j * k / n) * (j % n == 0 ? 1 : 2) / (k % n == 0 ? 2 : 1) / n;
      };
      nodes[j] = (1 - std::cos(std::numbers::pi * j / n)) / 2;
      for (int k = 0; k <= n; k += 2) weights[j] += chebyshev(k) / (1 - k * k);
      for (size_t k = 0; k < last.size(); ++k) last[k][j] = chebyshev(n - static_cast<int>(k)) / weights[j];
    }
  }

  /// Of samples that have their weights in them. One that is not finite, as at 0 / 0, is interpolated. More give NaN.
  /// But those past the point where the function has faded from that scale are overflows, and count as zero.
  Estimate apply(const double* samples, size_t stride, double scale) const {
    Estimate found;
    std::array<double, 4> coefficients{};
    const auto take = [&](int64_t j, double sample) {
      found += {sample, 0, std::abs(sample)};
      for (size_t k = 0; k < last.size(); ++k) coefficients[k] += last[k][j] * sample;
    };
    int64_t first = 0;
    while (first < kNodes && !std::isfinite(samples[first * stride])) ++first;
    const bool has_faded = first < kNodes && scale > 0 && std::abs(samples[first * stride]) <= DBL_EPSILON * scale;
    int64_t lost = -1;
    for (int64_t j = has_faded ? first : 0; j < kNodes; ++j) {
      if (std::isfinite(samples[j * stride])) {
        take(j, samples[j * stride]);
      } else if (std::exchange(lost, j) >= 0) {
        return {NAN, NAN, 0};
      }
    }
    if (lost >= 0) take(lost, -coefficients[0] / last[0][lost]);
    for (const double coefficient : coefficients) found.error += std::abs(coefficient);
    return found;
  }

  std::array<double, kNodes> nodes{}, weights{};
  std::array<std::array<double, kNodes>, 4> last{};  // from the weighted samples to the last coefficients
};

const Rule& rule() {
  static const Rule constants;
  return constants;
}

double between(double a, double b) {
  if (std::isinf(a) && std::isinf(b)) return 1;
  if (std::isinf(a)) std::swap(a, b);
  return std::isinf(b) ? a + std::copysign(std::max(1.0, std::abs(a)), b) : a / 2 + b / 2;
}

/// v falls from 1 at the middle to 0 at the end.
struct Side {
  Vector ends, middles, signs;
  std::vector<Series> series;  // for each element of the result, a term for each shell

  /// x and dx/dv, with the sign that the side has in the integral.
  void place(double v, double weight, double* x, double* w) const {
    for (size_t e = 0; e < ends.size(); ++e) {
      const double reach = std::copysign(std::max(1.0, std::abs(middles[e])), ends[e]);
      x[e] = std::isinf(ends[e]) ? middles[e] + reach * (1 / v - 1) : ends[e] + (middles[e] - ends[e]) * v;
      w[e] = signs[e] * weight * (std::isinf(ends[e]) ? -reach / (v * v) : middles[e] - ends[e]);
    }
  }

  bool is_unbounded() const {
    return std::ranges::any_of(ends, [](double end) { return std::isinf(end); });
  }

  /// By how many roundings x is further from 0 than from its end.
  double cancellation(double v) const {
    double most = 1;
    for (size_t e = 0; e < ends.size(); ++e) {
      if (std::isfinite(ends[e]) && middles[e] != ends[e])
        most = std::max(most, std::abs(ends[e] / (middles[e] - ends[e])) / v);
    }
    return most;
  }
};

std::vector<Side> sides_of(const Vector& a, const Vector& b, int64_t size) {
  Vector cuts;
  bool has_zero = false;
  for (size_t e = 0; e < a.size(); ++e) {
    if (std::isnan(a[e]) || std::isnan(b[e])) fail_domain("integrate", "an end is NaN");
    const bool is_across = std::min(a[e], b[e]) < 0 && std::max(a[e], b[e]) > 0;
    cuts.push_back(is_across ? 0 : between(a[e], b[e]));
    has_zero = has_zero || is_across;
  }
  std::vector<Side> sides;
  for (const auto& [from, to] : has_zero ? std::vector{std::pair(a, cuts), {cuts, b}} : std::vector{std::pair(a, b)}) {
    for (const double sign : {1, -1}) {
      Side& side = sides.emplace_back(Side{sign > 0 ? from : to, {}, {}, std::vector<Series>(size)});
      for (size_t e = 0; e < a.size(); ++e) {
        side.middles.push_back(between(from[e], to[e]));
        side.signs.push_back(a[e] == b[e] ? 0 : sign);
      }
    }
  }
  return sides;
}

struct Panel {
  double from, to;
  std::vector<Estimate> found;     // for each element of the result
  double mass = 0, roughness = 0;  // the largest among those, and the largest error over its mass
};

class Adaptive {
 public:
  Adaptive(const Function& integrand, const Tensors& inputs, int64_t size, const Settings& settings, Nodes* used)
      : settings_(settings),
        a_(inputs[0].to_vector<double>()),
        b_(inputs[1].to_vector<double>()),
        x_(kNodes * a_.size()),
        w_(x_),
        samples_(kNodes * size),
        masses_(size),
        used_(used) {
    const Tensor point = point_between(inputs[0], inputs[1]).detach();
    const Tensor points = contiguous(expand(point, {kNodes, point.numel()}));
    const Tensors many = replaced(inputs, {points, points});
    const auto at_nodes = [integrand](const Tensors& in) { return integrand.map(in); };
    evaluate_.emplace(integrand.derived("panel", at_nodes, many), many);
    switches_ = Switches::of(integrand, replaced(inputs, {point, point}));
  }

  /// Each shell starts as that many panels.
  Vector run(int panels) {
    std::vector<Side> sides = sides_of(a_, b_, std::ssize(masses_));
    std::ranges::fill(masses_, 0);
    if (used_ != nullptr) *used_ = {};
    for (int depth = 0; depth < kMostShells; ++depth) {
      for (Side& side : sides) {
        if (side.series[0].is_whole || std::ssize(side.series[0].terms) < depth || is_done(side, depth)) continue;
        const double outer = std::pow(0.25, depth);
        if (!std::has_single_bit<unsigned>(depth) || !try_to_close(side, outer)) add_shell(side, outer, panels);
      }
    }
    Vector totals;
    for (size_t k = 0; k < masses_.size(); ++k) {
      Estimate total;
      for (const Side& side : sides) total += side.series[k].sum(tolerance_ * masses_[k]);
      if (!(total.error <= settings_.atol + accepted_ * masses_[k] + settings_.least)) give_up(total);
      totals.push_back(total.value);
    }
    return totals;
  }

  bool has_seen_only_zeros() const { return std::ranges::count(masses_, 0.0) > 0; }

 private:
  [[noreturn]] void give_up(const Estimate& total) const {
    fail_domain(
        "integrate", "no convergence after ", panels_, " panels: it stands at ", total.value, ", with an error of ",
        total.error,
        ". It may diverge, be undefined, oscillate for ever, or have a pole that is too strong to be anywhere but at 0",
        complaint_.empty() ? "" : "; the function last failed with ", complaint_);
  }

  bool is_done(const Side& side, int depth) const {
    for (size_t k = 0; k < masses_.size() && depth >= kLeastShells; ++k) {
      const Series& series = side.series[k];
      const bool has_faded =
          series.is_empty() ? depth >= kShellsOfZeros : series.is_negligible_past(tolerance_ * masses_[k] / 16);
      if (!has_faded && !series.is_lost(masses_[k] + settings_.least / settings_.eps)) return false;
    }
    return depth >= kLeastShells;
  }

  std::pair<double, double> first_switch(const Side& side, double from, double to) {
    if (switches_ == nullptr) return {to, to};
    return switches_->first([&](double v, double* x) { side.place(v, 1, x, w_.data()); }, from, to);
  }

  /// Takes all the rest of a side in one panel, if the function is smooth right up to its end.
  bool try_to_close(Side& side, double outer) {
    if (side.is_unbounded()) return false;
    const Panel rest = measure(side, 0, outer);
    for (size_t k = 0; k < masses_.size(); ++k) {
      if (!(rest.found[k].error <= tolerance_ * (masses_[k] + rest.found[k].mass) / 4 && rest.found[k].mass > 0))
        return false;
    }
    // A switch at the very end, such as that of 1 - x, is no matter.
    if (first_switch(side, 1e-9 * outer, outer).first < outer) return false;
    for (Series& series : side.series) series.terms.emplace_back(), series.is_whole = true;
    add(side, rest);
    return true;
  }

  void add_shell(Side& side, double outer, int panels) {
    for (Series& series : side.series) series.terms.emplace_back();
    budget_ = settings_.max_steps;
    const double width = 0.75 * outer;
    for (int k = 0; k < panels; ++k) {
      const double first = outer - width * (k + 1) / panels;
      const double end = outer - width * k / panels;
      for (double v = first; v < end;) {
        const auto [last, next] = budget_-- > 0 ? first_switch(side, v, end) : std::pair(end, end);
        // Panels shrink towards a switch, beside which a narrow peak may lie. The slope of one is zero at the switch.
        Vector cuts{v, last};
        for (double gap = (last - v) / 256; gap > 1e-11 * last && panels_ < 4096; gap /= 256) {
          if (v > first) cuts.push_back(v + gap);
          if (last < end) cuts.push_back(last - gap);
        }
        std::ranges::sort(cuts);
        std::vector<Panel> parts;
        for (size_t i = 1; i < cuts.size() && last - v > 4096 * DBL_EPSILON * v; ++i)
          parts.push_back(measure(side, cuts[i - 1], cuts[i]));
        std::ranges::sort(parts, std::greater(), &Panel::mass);
        for (const Panel& part : parts) refine(side, part, (part.to - part.from) / width, false);
        v = next;
      }
    }
  }

  /// Bisects it until each part has no more than its share of the tolerance, or is down to the rounding of the
  /// function.
  void refine(Side& side, const Panel& panel, double share, bool is_noisy) {
    const auto& [from, to, found, mass, roughness] = panel;
    const double noise = 4 * settings_.eps * side.cancellation(from);
    bool is_good = true;
    for (size_t k = 0; k < found.size(); ++k) {
      const double allowed = settings_.atol / 100 + tolerance_ * (masses_[k] + found[k].mass);
      is_good =
          is_good && !(found[k].error > std::max(share, 0.01) * allowed + noise * found[k].mass + settings_.least);
    }
    if (is_good || is_noisy || --budget_ < 0 || to - from <= 4096 * DBL_EPSILON * to) return add(side, panel);
    std::array halves{measure(side, from, (from + to) / 2), measure(side, (from + to) / 2, to)};
    if (halves[0].mass < halves[1].mass) std::swap(halves[0], halves[1]);  // the greater sets the scale for the other
    const auto [least, most] = std::minmax(halves[0].roughness, halves[1].roughness);
    for (const Panel& half : halves)
      refine(side, half, share / 2, least > roughness / 4 && most < std::sqrt(settings_.eps));
  }

  void add(Side& side, const Panel& panel) {
    double most = 0;
    for (size_t k = 0; k < masses_.size(); ++k) {
      const Estimate& found = panel.found[k];
      side.series[k].terms.back() += found;
      if (found.error <= 0.1 * found.mass) masses_[k] += found.mass;
      most = std::abs(found.value) > std::abs(most) ? found.value : most;
    }
    ++panels_;
    if (settings_.report || used_ != nullptr) place_nodes(side, panel.from, panel.to);
    settings_.tell({panels_, "Clenshaw-Curtis", most, std::abs(x_[0] - x_[x_.size() - a_.size()])});
    if (used_ == nullptr) return;
    used_->points.insert(used_->points.end(), x_.begin(), x_.end());
    used_->weights.insert(used_->weights.end(), w_.begin(), w_.end());
  }

  void place_nodes(const Side& side, double from, double to) {
    for (int64_t j = 0; j < kNodes; ++j) {
      const double v = j + 1 < kNodes ? from + (to - from) * rule().nodes[j] : to;
      side.place(v, (to - from) * rule().weights[j], &x_[j * a_.size()], &w_[j * a_.size()]);
    }
  }

  Panel measure(const Side& side, double from, double to) {
    place_nodes(side, from, to);
    try {
      (*evaluate_)(x_.data(), w_.data(), samples_.data());
    } catch (const DomainError& error) {
      complaint_ = error.what();
      std::ranges::fill(samples_, NAN);
    }
    const bool is_unbounded = side.is_unbounded();
    Panel panel{from, to, {}};
    for (size_t k = 0; k < masses_.size(); ++k) {
      const Estimate& found =
          panel.found.emplace_back(rule().apply(&samples_[k], masses_.size(), is_unbounded ? masses_[k] : 0));
      panel.mass = std::max(panel.mass, found.mass);
      if (found.mass > 0) panel.roughness = std::max(panel.roughness, found.error / found.mass);
    }
    return panel;
  }

  const Settings& settings_;
  double accepted_ = std::max(settings_.is_rtol_given ? settings_.rtol : 1e-8, 100 * settings_.eps);
  double tolerance_ = std::max(accepted_ / 1000, settings_.eps);  // what it aims at
  Vector a_, b_, x_, w_, samples_;
  Vector masses_;  // of each element: the integral of its magnitude, so far
  Nodes* used_;
  std::optional<Evaluator> evaluate_;
  std::shared_ptr<Switches> switches_;
  int64_t budget_ = 0, panels_ = 0;
  std::string complaint_;
};

}  // namespace

Tensor quadrature(const Function& integrand, const Tensors& inputs, int64_t size, const Settings& settings,
                  Nodes* used) {
  if (size == 0 || inputs[0].numel() == 0) return zeros({size}, kFloat64);
  Adaptive adaptive(integrand, inputs, size, settings, used);
  const Vector totals = adaptive.run(1);
  return tensor(adaptive.has_seen_only_zeros() ? adaptive.run(32) : totals, kFloat64);  // it may have missed a peak
}

Tensor point_between(const Tensor& a, const Tensor& b) {
  const Tensor finite = where(isfinite(a), a, b);
  const Tensor beside = finite + sign(where(isfinite(a), b, a)) * clamp_min(abs(finite), 1);
  return where(isfinite(a) & isfinite(b), a / 2 + b / 2, where(isfinite(finite), beside, 1));
}

std::pair<Tensor, Tensor> panel_rule() {
  return {tensor_from_array(rule().nodes.data(), kNodes, kFloat64, kFloat64),
          tensor_from_array(rule().weights.data(), kNodes, kFloat64, kFloat64)};
}

}  // namespace spool::detail::solvers
