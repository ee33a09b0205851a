#include <spool/autograd/check/differences.h>
#include <spool/autograd/grad.h>
#include <spool/ops/copy.h>
#include <spool/ops/creation.h>

#include <cmath>

namespace spool::detail {
namespace {

using Verdict = Comparison::Verdict;

/// The rounding error to allow in an output, relative to its size.
constexpr double kNoise = 16 * std::numeric_limits<double>::epsilon();
/// Differences whose error is a smaller share of the derivative, or is below kNegligible, can show a fault of 0.01%.
constexpr double kSharp = 1e-5;
constexpr double kNegligible = 1e-8;

}  // namespace

Tensor widened_on_cpu(const Tensor& x) { return clone(x.detach().to(kCPU, promote_types(x.dtype(), kFloat64))); }

std::span<double> reals_of(const Tensor& x) {
  return {static_cast<double*>(x.data_ptr()), static_cast<size_t>(x.numel() * x.element_size() / 8)};
}

double scale_of(double x) { return std::isnormal(x) ? std::ldexp(1, std::clamp(std::ilogb(x), -960, 1000)) : 1; }

double Direction::slope(std::span<const double> gradient) const {
  long double total = 0;
  for (const auto& [real, length] : moves) total += static_cast<long double>(gradient[real]) * length;
  return static_cast<double>(total);
}

/// Central differences at a step and at half of it.
struct Differences::Rung {
  double step;
  double value;       // extrapolated (Richardson)
  double truncation;  // how far the two are apart
  double kink;        // the part of the gap between the one-sided slopes that does not shrink with the step
  double size;        // of the outputs that moved; those that did not add no noise, however large they are
  bool moved;
  bool is_fine = false;  // some output that moved has more digits than a float
};

Differences::Differences(ManyToManyFunction f, Tensors point, std::mt19937_64& random)
    : f_(std::move(f)), inputs_(std::move(point)) {
  for (Tensor& input : inputs_) input = widened_on_cpu(input).requires_grad_();
  outputs_ = f_(inputs_);
  for (const Tensor& output : outputs_) {
    centre_.push_back(widened_on_cpu(output));
    for (double& w : reals_of(weights_.emplace_back(clone(centre_.back())))) {
      if (std::isfinite(w)) largest_output_ = std::max(largest_output_, std::abs(w));
      const uint64_t bits = random();
      w = !std::isfinite(w) ? 0 : (bits % 2 == 0 ? 1 : -1) * (0.5 + static_cast<double>(bits >> 11) * 0x1p-53);
    }
  }
}

Tensors Differences::moved(const Direction& direction, double step) const {
  Tensors point = inputs_;
  Tensor& x = point[direction.input] = clone(inputs_[direction.input].detach());
  const std::span<double> reals = reals_of(x);
  for (const auto& [real, length] : direction.moves) reals[real] += step * length;
  x.requires_grad_();
  return point;
}

Differences::Rung Differences::measure(const Direction& direction, double step) const {
  Rung rung{step, 0, 0, 0, 0, false};
  // The change in the weighted sum, over the step.
  const auto slope = [&](double signed_step) {
    const Tensors outputs = f_(moved(direction, signed_step));
    double change = 0;
    long double squares = 0;
    for (size_t k = 0; k < centre_.size(); ++k) {
      if (outputs.size() != centre_.size() || outputs[k].sizes() != centre_[k].sizes() ||
          outputs[k].dtype() != outputs_[k].dtype()) {
        return std::numeric_limits<double>::quiet_NaN();  // a jump of a kind
      }
      const Tensor dense = widened_on_cpu(outputs[k]);
      const std::span<double> now = reals_of(dense);
      const std::span<double> before = reals_of(centre_[k]);
      const std::span<double> weights = reals_of(weights_[k]);
      for (size_t i = 0; i < now.size(); ++i) {
        if (weights[i] == 0 || now[i] == before[i]) continue;
        change += weights[i] * (now[i] - before[i]);
        squares += static_cast<long double>(before[i]) * before[i];
        rung.moved = true;
        rung.is_fine = rung.is_fine || static_cast<float>(now[i]) != now[i];
      }
    }
    if (std::isfinite(change)) rung.size = std::max(rung.size, static_cast<double>(std::sqrt(squares)));
    return change / signed_step;
  };
  const double far_above = slope(step);
  const double far_below = slope(-step);
  const double above = slope(step / 2);
  const double below = slope(-step / 2);
  const double fine = above / 2 + below / 2;
  const double coarse = far_above / 2 + far_below / 2;
  rung.value = fine + (fine - coarse) / 3;
  rung.truncation = std::abs(fine - coarse);
  rung.kink = std::abs(2 * (above - below) - (far_above - far_below));
  return rung;
}

/// By the rung with the least error.
Comparison Differences::judge(std::span<const Rung> rungs, double claimed, double tolerance, double unit) const {
  // An output that a large step moves may be moved by a small one too, by less than its rounding.
  double size = 0;
  for (const Rung& rung : rungs) size = std::max(size, rung.size);
  if (std::none_of(rungs.begin(), rungs.end(), [](const Rung& rung) { return rung.moved; })) size = largest_output_;
  const auto some = [&](bool Rung::*flag) { return std::any_of(rungs.begin(), rungs.end(), std::mem_fn(flag)); };
  const double rounding = some(&Rung::moved) && !some(&Rung::is_fine) ? 0x1p-21 : kNoise;  // it works in float32 inside
  const auto noise = [&](const Rung& rung) { return rounding * (size + std::abs(rung.value)) / rung.step; };
  const auto total = [&](const Rung& rung) { return rung.truncation + rung.kink + noise(rung); };
  const Rung& best =
      *std::min_element(rungs.begin(), rungs.end(), [&](const Rung& a, const Rung& b) { return total(a) < total(b); });

  const bool has_two_slopes = best.kink > 16 * (best.truncation + noise(best));
  const double error = has_two_slopes ? total(best) - best.kink : total(best);
  const double gap = std::isfinite(claimed) ? std::abs(best.value - claimed) : INFINITY;
  const auto verdict = [&](Verdict found) { return Comparison{found, claimed, best.value, error, best.step}; };
  const auto is_matched = [&](const auto& matches) {
    return std::any_of(rungs.begin(), rungs.end(),
                       [&](const Rung& other) { return &other != &best && matches(other); });
  };

  const bool agrees = gap <= error + tolerance * std::abs(best.value);
  if (agrees && error <= kSharp * std::abs(best.value) + kNegligible / unit) return verdict(Verdict::kAgrees);
  const auto is_same_jump = [&](const Rung& other) {
    const double change = best.value * best.step;
    return other.step < 0x1p-40 && std::abs(other.value * other.step - change) < std::abs(change) / 2 &&
           best.truncation > 16 * noise(best);
  };
  if (is_matched(is_same_jump)) return verdict(Verdict::kKink);
  if (agrees) return verdict(Verdict::kUnresolved);
  // Where the slope is infinite, no step converges.
  if (has_two_slopes || (std::isinf(claimed) && best.truncation > std::abs(best.value) / 100 + noise(best)))
    return verdict(Verdict::kKink);
  // Rounding inside the function can far exceed that of its outputs, so another step has to confirm the gap.
  const bool is_rounding = best.value == 0 && gap <= kNoise * std::max(size, 1.0) / unit;
  const bool is_confirmed =
      error < gap / 4 && is_matched([&](const Rung& other) { return std::abs(other.value - best.value) < gap / 10; });
  return verdict(is_confirmed && !is_rounding ? Verdict::kDiffers : Verdict::kNoisy);
}

/// Whether the gap comes from outputs that are too large for the step to move, such as a probability of nearly 1.
/// Without those, the gradient must then agree.
bool Differences::is_lost_in_rounding(const Direction& direction, const Comparison& comparison,
                                      double tolerance) const {
  const Tensors outputs = f_(moved(direction, comparison.step / 2));
  Tensors weights;
  double hidden = 0;
  for (size_t k = 0; k < centre_.size(); ++k) {
    if (outputs.size() != centre_.size() || outputs[k].sizes() != centre_[k].sizes()) return false;
    const Tensor dense = widened_on_cpu(outputs[k]);
    const std::span<double> kept = reals_of(weights.emplace_back(clone(weights_[k])));
    for (size_t i = 0; i < kept.size(); ++i) {
      if (kept[i] == 0 || reals_of(dense)[i] != reals_of(centre_[k])[i]) continue;
      hidden += std::abs(reals_of(centre_[k])[i]);
      kept[i] = 0;
    }
  }
  if (!(std::abs(comparison.claimed - comparison.found) * comparison.step <= kNoise * hidden)) return false;
  const double claimed = direction.slope(reals_of(pull_back(outputs_, weights, {inputs_[direction.input]}, false)[0]));
  return std::abs(claimed - comparison.found) <= comparison.error + tolerance * std::abs(comparison.found);
}

Differences::Entry Differences::isolate(const Direction& direction, double step) const {
  std::vector<Entry> column;
  for (size_t k = 0; k < centre_.size(); ++k) {
    for (size_t real = 0; real < reals_of(centre_[k]).size(); ++real) column.push_back({k, real, 0, 0});
  }
  for (const auto& [share, factor] : {std::pair{0.5, 4.0 / 3}, {-0.5, -4.0 / 3}, {1.0, -1.0 / 6}, {-1.0, 1.0 / 6}}) {
    Tensors outputs = f_(moved(direction, share * step));
    for (Tensor& output : outputs) output = widened_on_cpu(output);
    for (Entry& entry : column) {
      const bool is_there = entry.output < outputs.size() && entry.real < reals_of(outputs[entry.output]).size();
      const double now = is_there ? reals_of(outputs[entry.output])[entry.real] : NAN;
      entry.found += factor * (now - reals_of(centre_[entry.output])[entry.real]) / step;
    }
  }
  std::erase_if(column, [&](const Entry& entry) { return reals_of(weights_[entry.output])[entry.real] == 0; });

  struct Sums {
    double claimed = 0, found = 0;
    /// A NaN counts most, and then what the differences show.
    std::pair<double, double> badness() const {
      return {std::isnan(claimed - found) ? INFINITY : std::abs(claimed - found), std::abs(found)};
    }
  };
  const auto sums_of = [&](std::span<const Entry> part) {
    Tensors weights;
    for (const Tensor& weight : weights_) weights.push_back(zeros_like(weight));
    Sums sums;
    for (const Entry& entry : part) {
      const double weight = part.size() == 1 ? 1 : reals_of(weights_[entry.output])[entry.real];
      reals_of(weights[entry.output])[entry.real] = weight;
      sums.found += weight * entry.found;
    }
    sums.claimed = direction.slope(reals_of(pull_back(outputs_, weights, {inputs_[direction.input]}, false)[0]));
    return sums;
  };
  std::span<const Entry> part = column;
  while (part.size() > 1) {
    const auto front = part.first(part.size() / 2);
    const auto back = part.subspan(part.size() / 2);
    part = sums_of(front).badness() >= sums_of(back).badness() ? front : back;
  }
  return part.empty() ? Entry{0, 0, NAN, NAN}
                      : Entry{part[0].output, part[0].real, sums_of(part).claimed, part[0].found};
}

Comparison Differences::compare(const Direction& direction, double claimed, double tolerance) const {
  // A step of 1 moves a real by its own size, and a step of `unit` moves the largest by 1.
  double longest = 0;
  for (const Direction::Move& move : direction.moves) longest = std::max(longest, std::abs(move.length));
  const double unit = 1 / scale_of(longest);
  std::vector<double> steps{0x1p-18, 0x1p-24, 0x1p-12, 0x1p-6, 0x1p-30, 0x1p-36, 0x1p-42, 0x1p-3, 0x1p-15, 0x1p-9};
  if (unit > 4) {  // near zero, a function may well vary on the scale of 1
    steps.insert(steps.begin() + 1, 0x1.4p-18 * unit);
    for (const double step : {0x1.4p-12, 0x1.4p-6, 0x1.4p-24, 0x1.4p-1}) steps.push_back(step * unit);
  }

  std::vector<Rung> rungs;
  Comparison so_far{Verdict::kKink, claimed, std::numeric_limits<double>::quiet_NaN(), INFINITY, steps[0]};
  for (const double step : steps) {
    const Rung rung = measure(direction, step);
    if (!std::isfinite(rung.value)) continue;
    // So close a match is no accident, whatever the estimate of the error says.
    if (claimed != 0 && std::abs(rung.value - claimed) <= tolerance * std::abs(rung.value)) {
      return {Verdict::kAgrees, claimed, rung.value, 0, step};
    }
    rungs.push_back(rung);
    so_far = judge(rungs, claimed, tolerance, unit);
    if (so_far.verdict == Verdict::kAgrees) break;
  }
  if (so_far.verdict == Verdict::kDiffers && is_lost_in_rounding(direction, so_far, tolerance))
    so_far.verdict = Verdict::kUnresolved;
  return so_far;
}

}  // namespace spool::detail
