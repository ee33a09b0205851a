// Towards a pole or a tail that is a power, with or without logarithms, the terms are a sum of geometric series. Wynn's
// epsilon algorithm sums those exactly: "On a device for computing the e_m(S_n) transformation", 1956.
#include <spool/solvers/series.h>

#include <algorithm>
#include <cmath>

namespace spool::detail::solvers {

bool Series::is_negligible_past(double enough) const {
  const double before = terms.size() > 1 ? terms[terms.size() - 2].mass : INFINITY;
  return before <= 4 * enough && terms.back().mass <= std::min(before, enough);
}

bool Series::is_empty() const {
  return std::ranges::all_of(terms, [](const Estimate& term) { return term.mass == 0; });
}

bool Series::is_lost(double scale) const {
  return std::ranges::any_of(terms, [&](const Estimate& term) { return !(term.error <= 1e-2 * scale); });
}

Estimate Series::sum(double enough) const {
  std::vector<Estimate> sums;
  for (Estimate total; sums.size() < terms.size() && std::isfinite(terms[sums.size()].error); sums.push_back(total))
    total += terms[sums.size()];
  const auto count = std::ssize(sums);
  if (is_whole && count == std::ssize(terms)) return sums.back();
  if (count < 2) return {NAN, INFINITY};
  const Estimate& last = terms[count - 1];
  const double ratio = last.mass > 0 ? std::max(last.mass - last.error, 0.0) / terms[count - 2].mass : 0;
  Estimate best = sums.back();
  if (!(ratio < 0.9999) && last.mass > enough / 16) return {best.value, INFINITY};
  best.error += ratio < 0.9999 ? last.mass * ratio / (1 - ratio) : last.mass;
  if (best.error <= enough) return best;

  // Row n of the table ends at sum n. Its even columns are estimates, which are judged by the two rows before.
  constexpr int kColumns = 15;
  std::vector<std::vector<double>> table;
  for (int64_t n = 0; n < count; ++n) {
    std::vector<double>& row = table.emplace_back(1, sums[n].value);
    for (int64_t k = 1; k <= std::min<int64_t>(n, kColumns); ++k)
      row.push_back((k > 1 ? table[n - 1][k - 2] : 0) + 1 / (row[k - 1] - table[n - 1][k - 1]));
  }
  // The last terms may be lost in rounding, so an earlier estimate may be better, if the later ones bear it out.
  for (int64_t n = count - 1; n > 3; --n) {
    Estimate found{NAN, INFINITY};
    for (size_t k = 2; k < table[n - 2].size(); k += 2) {
      const double value = table[n][k];
      const double error = sums[n].error + std::abs(value - table[n - 1][k]) + std::abs(value - table[n - 2][k]);
      if (error < found.error) found = {value, error};
    }
    if (found.error < best.error && std::abs(found.value - best.value) <= 10 * (found.error + best.error)) best = found;
  }
  return best;
}

}  // namespace spool::detail::solvers
