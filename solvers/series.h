// The sum of an infinite series from its first terms, each of which has an error of its own.
#pragma once

#include <vector>

namespace spool::detail::solvers {

struct Estimate {
  double value = 0, error = 0;
  double mass = 0;  // the sum of the magnitudes that went into it

  void operator+=(const Estimate& other) { value += other.value, error += other.error, mass += other.mass; }
};

struct Series {
  std::vector<Estimate> terms;
  bool is_whole = false;  // whether the last term has all the rest in it

  /// Whether all its terms are zero.
  bool is_empty() const;
  /// Whether the terms have fallen below `enough`.
  bool is_negligible_past(double enough) const;
  /// Whether a term is so uncertain, beside that scale, that later ones are of no use.
  bool is_lost(double scale) const;
  /// The plain sum if its error is below `enough`, and else the best extrapolation. The error of a series that does not
  /// converge is infinite.
  Estimate sum(double enough) const;
};

}  // namespace spool::detail::solvers
