#include <spool/core/check.h>
#include <spool/core/observer.h>
#include <spool/distributions/family.h>
#include <spool/ops/common/rules.h>
#include <spool/ops/ops.h>

namespace spool::detail {
namespace {

/// From here on, the five terms of each series below are good to the last bit (DLMF 5.11.1 and 5.11.2).
constexpr double kSeriesFrom = 25;

/// The sum of the coefficients times 1, 1/a^2, 1/a^4 and so on.
Tensor even_series(const Tensor& a, const std::array<double, 5>& coefficients) {
  const Tensor z = square(reciprocal(a));
  Tensor total = z * coefficients[4];
  for (size_t k = 3; k > 0; --k) total = (total + coefficients[k]) * z;
  return total + coefficients[0];
}

}  // namespace

Given::Given(const distributions::Distribution& distribution, Dtype other, bool in_double)
    : family(*distribution.family_),
      has_logits(distribution.has_logits_),
      dtype(promote_types(distribution.dtype_, other)) {
  if (distribution.may_have_changed() && distributions::is_validation_enabled()) distribution.validate();
  const Dtype working = family.needs_double || in_double ? kFloat64 : compute_dtype(dtype);
  for (const Tensor& parameter : distribution.parameters_) {
    // The ends of an interval are rounded as the values that meet them are.
    parameters.push_back(to(family.support == Support::kInterval ? to(parameter, dtype) : parameter, working));
  }
}

Tensor Given::constant(double value) const { return full({}, value, options()); }

std::pair<Tensor, Tensor> Given::ends() const {
  switch (family.support) {
    case Support::kReals:
    case Support::kVectors:
      return {constant(-kEndless), constant(kEndless)};
    case Support::kPositives:
    case Support::kCounts:
      return {constant(0), constant(kEndless)};
    case Support::kInterval:
      return {parameters[0], parameters[1]};
    case Support::kUpToTotal:
      return {constant(0), parameters[family.rules[0].domain == Domain::kCount ? 0 : 2]};
    case Support::kClasses:
      return {constant(0), full({}, parameters[0].size(-1) - 1, options().dtype(kFloat64))};
    default:
      return {constant(0), constant(1)};
  }
}

Tensor Given::finished(const Tensor& result, const Shape& shape) const {
  const Tensor rounded = to(result, dtype);
  return rounded.sizes() == shape ? rounded : contiguous(expand(rounded, shape));
}

Odds::Odds(const Given& given)
    : odds_(given.parameters.back()),
      are_logits_(given.has_logits),
      has_classes_(given.family.has_vector_parameter()) {}

Tensor Odds::p() const {
  if (has_classes_) return are_logits_ ? softmax(odds_, -1) : odds_ / sum(odds_, -1, true);
  return are_logits_ ? sigmoid(odds_) : odds_;
}

Tensor Odds::log_p() const {
  if (!are_logits_) return has_classes_ ? log(odds_) - log(sum(odds_, -1, true)) : log(odds_);
  return has_classes_ ? log_softmax(odds_, -1) : -softplus(-odds_);
}

Tensor Odds::q() const { return are_logits_ ? sigmoid(-odds_) : 1 - odds_; }
Tensor Odds::log_q() const { return are_logits_ ? -softplus(odds_) : log1p(-odds_); }

Tensor Odds::logits() const {
  if (has_classes_) return log_p();
  return are_logits_ ? odds_ : logit(odds_);
}

Tensor rate_of(const Given& given) { return given.has_logits ? exp(given[0]) : given[0]; }
Tensor log_rate_of(const Given& given) { return given.has_logits ? given[0] : log(given[0]); }

Tensor times_log(const Tensor& weight, const Tensor& logarithm) {
  return weight * where((weight == 0) & ~isfinite(logarithm), 0, logarithm);
}

Tensor lgamma_rest(const Tensor& a) {
  return where(a < kSeriesFrom, lgamma(a) - (a - 0.5) * log(a) + a - kLogRootTwoPi,
               even_series(a, {1.0 / 12, -1.0 / 360, 1.0 / 1260, -1.0 / 1680, 1.0 / 1188}) / a);
}

Tensor digamma_rest(const Tensor& a) {
  return where(a < kSeriesFrom, digamma(a) - log(a),
               (even_series(a, {-1.0 / 12, 1.0 / 120, -1.0 / 252, 1.0 / 240, -1.0 / 132}) / a - 0.5) / a);
}

Tensor is_symmetric(const Tensor& x) {
  const Tensor roots = unsqueeze(sqrt(abs(diagonal(widened(x), 0, -2, -1))), -1);
  return abs(x - mT(x)) <= 0.01 * roots * mT(roots);
}

bool is_surely_within(const Tensor& x, double low, double high, int64_t most_elements) {
  const View& view = *view_of(x);
  const bool is_at_hand = view.device.is_cpu() && view.contiguous && view.storage->holders() == 0 && !Observer::any();
  if (!is_at_hand || view.numel > most_elements) return false;
  const auto all_within = [&]<class T>(const T* values) {
    return std::all_of(values, values + view.numel, [&](double value) { return value >= low && value <= high; });
  };
  if (view.dtype == kBool) return all_within(reinterpret_cast<const uint8_t*>(view.data));
  if (view.dtype == kFloat32) return all_within(reinterpret_cast<const float*>(view.data));
  return view.dtype == kFloat64 && all_within(reinterpret_cast<const double*>(view.data));
}

void require(const char* op, const char* name, const Tensor& values, const Tensor& holds, const char* requirement) {
  if (!distributions::is_validation_enabled() || holds.numel() == 0) return;
  check_values(op, holds, {values}, [=](const Tensors& in) {
    const auto first = argmin(in[1]).item<int64_t>();
    fail_domain(op, name, " must be ", requirement, ", but is ", flatten(expand(in[0], in[1].sizes()))[first].item(),
                in[1].dim() > 0 ? concat(" at element ", first, " of shape ", in[1].sizes()) : "");
  });
}

}  // namespace spool::detail
