// A search for a step that meets the strong Wolfe conditions. Nocedal and Wright, "Numerical Optimization", 2006:
// algorithms 3.5 and 3.6. The constants and safeguards are those that PyTorch takes from Schmidt's minFunc.
#pragma once

#include <spool/core/tensor.h>

#include <cmath>
#include <functional>

namespace spool::detail {

/// A point on the line that is being searched.
struct Probe {
  double length, loss, slope;
  Tensor gradient;
};

/// Where the cubic through two probes is least (equation 3.59), within bounds.
inline double least_of_cubic(const Probe& a, const Probe& b, double low, double high) {
  const double bend = a.slope + b.slope - 3 * (a.loss - b.loss) / (a.length - b.length);
  const double root = std::copysign(std::sqrt(bend * bend - a.slope * b.slope), b.length - a.length);
  const double least = b.length - (b.length - a.length) * ((b.slope + root - bend) / (b.slope - a.slope + 2 * root));
  return std::isnan(least) ? (low + high) / 2 : std::min(std::max(least, low), high);
}

struct WolfeSearch {
  std::function<Probe(double)> probe;
  Probe start;
  double resolution;  // lengths closer than this are the same
  int64_t tries = 25;

  bool is_too_high(const Probe& at) const {
    return !(at.loss <= start.loss + 1e-4 * at.length * start.slope) || !std::isfinite(at.slope);
  }
  bool is_flat(const Probe& at) const { return std::abs(at.slope) <= -0.9 * start.slope; }

  Probe run(double length) {
    Probe before = start;
    Probe now = probe(length);
    for (int64_t round = 0; tries > 0; ++round, --tries) {
      if (is_too_high(now) || (round > 1 && now.loss >= before.loss)) return zoom(before, now);
      if (is_flat(now)) return now;
      if (now.slope >= 0) return zoom(before, now);
      const double further =
          least_of_cubic(before, now, now.length + 0.01 * (now.length - before.length), 10 * now.length);
      before = std::exchange(now, probe(further));
    }
    return now.loss < start.loss ? now : start;
  }

  Probe zoom(Probe best, Probe other) {
    if (other.loss < best.loss && std::isfinite(other.slope)) std::swap(best, other);
    for (bool was_at_edge = false; tries > 0; --tries) {
      const auto [low, high] = std::minmax({best.length, other.length});
      if (high - low < resolution) break;
      double length = least_of_cubic(best, other, low, high);
      // A second try next to an end, or one on it, is moved a tenth of the way in.
      const double margin = 0.1 * (high - low);
      const bool is_at_edge = std::min(high - length, length - low) < margin;
      const bool is_moved = is_at_edge && (was_at_edge || length >= high || length <= low);
      if (is_moved) length = high - length < length - low ? high - margin : low + margin;
      was_at_edge = is_at_edge && !is_moved;

      Probe now = probe(length);
      if (is_too_high(now) || now.loss >= best.loss) {
        other = now;
        if (other.loss < best.loss && std::isfinite(other.slope)) std::swap(best, other);
        continue;
      }
      if (is_flat(now)) return now;
      if (now.slope * (other.length - best.length) >= 0) other = best;
      best = now;
    }
    return best;
  }
};

}  // namespace spool::detail
