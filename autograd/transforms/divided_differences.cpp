// A difference of order k is the quotient of two of order k - 1 by the gap between its outer points. It is also the
// mean of f's derivative of order k over a simplex, divided by k! (Hermite and Genocchi). The first loses its digits
// as the gap closes, and a quadrature of the second as it opens, so each difference takes the one with less error.
#include <spool/autograd/grad.h>
#include <spool/autograd/tape/sweep.h>
#include <spool/autograd/transforms/divided_differences.h>
#include <spool/core/grad_mode.h>
#include <spool/ops/ops.h>

#include <algorithm>

namespace spool::detail {
namespace {

/// The tuples of indices of one length. The order of its points does not change a difference, so only the rising
/// tuples are computed.
struct Tuples {
  using List = std::vector<int64_t>;

  List rising_form;                  // for every tuple, the position of its rising form
  List members;                      // of each rising tuple in turn
  List without_last, without_first;  // the positions of those among the shorter rising tuples

  Tuples(const List& shorter_forms, int64_t n, int length) {
    const int64_t shorter = std::ssize(shorter_forms);
    List digits(length);
    for (int64_t number = 0; number < shorter * n; ++number) {
      for (int64_t rest = number, k = length - 1; k >= 0; --k, rest /= n) digits[k] = rest % n;
      std::ranges::sort(digits);
      int64_t sorted = 0;
      for (const int64_t digit : digits) sorted = sorted * n + digit;
      rising_form.push_back(sorted < number ? rising_form[sorted] : std::ssize(without_last));
      if (sorted < number) continue;
      members.insert(members.end(), digits.begin(), digits.end());
      without_last.push_back(shorter_forms[number / n]);
      without_first.push_back(shorter_forms[number % shorter]);
    }
  }
};

Tensor rows_at(const Tensor& x, const Tuples::List& rows) {
  return index_select(x, 0, tensor(rows, TensorOptions(kInt64).device(x.device())));
}

/// The derivative of that order, over its factorial.
Tensor taylor_coefficient(const UnaryFunction& f, const Tensor& points, int order) {
  const AutoGradMode recording(true);
  const Tensor x = with_own_entry(points);
  Tensor y = f(x);
  for (int k = 1; k <= order; ++k) y = pull_back({y}, {full_like(y, 1.0 / k)}, {x}, true)[0];
  return y;
}

struct Estimate {
  Tensor value, error;
};

/// `terms` is, for each point, the likely size of what f adds up on the way to its value.
Estimate next_differences(const UnaryFunction& f, const Tensor& points, const Tensor& terms, const Estimate& lower,
                          const Tuples& tuples, int order, double rounding) {
  const auto at_corners = [&](const Tensor& x) { return unflatten(rows_at(x, tuples.members), 0, {-1, order + 1}); };
  const Tensor corners = at_corners(points);
  const Tensor least = select(corners, 1, 0);
  const Tensor gap = select(corners, 1, order) - least;
  const Tensor centre = least + mean(corners - unsqueeze(least, 1), 1);

  const Tensor run = where(gap == 0, 1, gap);
  const Tensor quotient =
      (rows_at(lower.value, tuples.without_first) - rows_at(lower.value, tuples.without_last)) / run;

  // This rule is exact for quadratics, and on a line it is Simpson's. It reads the corners, so it cannot miss a kink.
  const Tensor slopes = taylor_coefficient(f, cat({points, centre}), order);
  const Tensor outer = at_corners(slice(slopes, 0, 0, points.size(0)));
  const Tensor inner = slice(slopes, 0, points.size(0));
  const Tensor bend = mean(outer, 1) - inner;
  const Tensor quadrature = inner + bend / (order + 2);

  Tensor is_close;
  Tensor error;
  {
    const NoGradGuard off_the_tape;
    const Tensor size = amax(abs(outer), 1) + abs(inner);
    const Tensor roughness = where(bend == 0, 0, abs(bend) / size);  // it goes as the gap squared
    const Tensor of_quadrature = abs(bend) * (order == 1 ? roughness : sqrt(roughness)) / 4;
    const Tensor of_quotient =
        (rows_at(lower.error, tuples.without_first) + rows_at(lower.error, tuples.without_last)) / run;
    // f may have lost more than its own rounding, as exp(x) - 1 does near 0. So where the slopes are smooth, a small
    // difference that they cannot explain is the quotient's fault. A large one is a jump, which slopes do not show.
    const Tensor difference = abs(quadrature - quotient);
    const Tensor lost = amax(at_corners(terms), 1) * where(gap <= 0x1p-20 * abs(centre), 0x1p-22, 0x1p-36);
    const Tensor allowed = 0x1p12 * of_quotient + where(16 * abs(bend) < size, lost / pow(run, order), 0);
    const Tensor is_better = (of_quadrature <= of_quotient) | (difference > abs(bend));
    const Tensor is_tied = (gap <= 0x1p-40 * abs(centre)) & ~isnan(quotient);  // log has a slope below 0, and no value
    is_close = is_tied | (is_better & (difference <= allowed));
    error = where(is_close, of_quadrature + rounding * size, of_quotient);
  }
  return {where(is_close, quadrature, quotient), error};
}

}  // namespace

Tensors divided_differences(const UnaryFunction& f, const Tensor& points, int order, double rounding) {
  const Tensor values = f(points);
  Tensors tables{values};
  if (order == 0) return tables;
  const Tensor terms = 1 + abs(taylor_coefficient(f, points, 1).detach()) * (1 + abs(points));
  Estimate last{values, rounding * abs(values.detach())};
  Tuples tuples({0}, points.size(0), 1);
  for (int k = 1; k <= order; ++k) {
    tuples = Tuples(tuples.rising_form, points.size(0), k + 1);
    last = next_differences(f, points, terms, last, tuples, k, rounding);
    tables.push_back(rows_at(last.value, tuples.rising_form));
  }
  return tables;
}

}  // namespace spool::detail
