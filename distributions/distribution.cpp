#include <spool/core/grad_mode.h>
#include <spool/core/observer.h>
#include <spool/distributions/family.h>
#include <spool/ops/common/rules.h>
#include <spool/ops/ops.h>

#include <atomic>

namespace spool::distributions {

using namespace detail;

namespace {

constexpr double kLargest = std::numeric_limits<double>::max();

std::atomic<bool> validates = true;

/// 1, with the gradient of `logarithm`.
Tensor one_moving_as(const Tensor& logarithm) {
  return exp(where(isfinite(logarithm), logarithm - logarithm.detach(), 0));
}

/// From what a family draws. A draw that would round to an end of the support stays just inside, so that its log_prob
/// is finite. There its distance from the end moves by the same ratio as the true one, so its logarithm has the right
/// gradient.
Tensor kept_inside(const Given& given, const Tensor& drawn) {
  const auto [least, below_one, most] = limits_of(given.dtype);
  const Support support = given.family.support;
  if (support == Support::kReals || support == Support::kVectors || support == Support::kMatrices)
    return clamp(drawn, -most, most);
  if (support == Support::kInterval || !given.family.is_continuous()) return drawn;

  const bool is_bounded = support != Support::kPositives;
  const Tensor x = support == Support::kUnit ? sigmoid(drawn) : (is_bounded ? softmax(drawn, -1) : exp(drawn));
  if (!x.requires_grad()) return clamp(x, least, is_bounded ? below_one : most);
  const Tensor log_x = support == Support::kUnit ? -softplus(-drawn) : (is_bounded ? log_softmax(drawn, -1) : drawn);
  const Tensor raised = where(x < least, least * one_moving_as(log_x), x);
  if (!is_bounded) return where(x > most, most * one_moving_as(log_x), raised);
  // In 16 bits the gap below 1 is so wide that moving it would spoil the gradient of the draw itself.
  if (is_half(given.dtype)) return clamp_max(raised, below_one);
  const Tensor log_rest =
      support == Support::kUnit ? -softplus(drawn) : logsumexp(where(x > below_one, -kEndless, log_x), -1, true);
  return where(x > below_one, 1 - (1 - below_one) * one_moving_as(log_rest), raised);
}

/// What a value adds to the dtype of a result. A class's index adds nothing.
Dtype dtype_from(const Family& family, const Tensor& value) {
  value.impl(family.name);
  if (value.is_complex()) fail(family.name, "a value cannot have dtype ", value.dtype());
  return family.support == Support::kClasses ? kBool : value.dtype();
}

Tensor working_value(const Given& given, const Tensor& value) {
  return to(value, given.family.support == Support::kClasses ? kFloat64 : given[0].dtype());
}

/// For more elements, the ops of a check are the faster.
bool is_small_and_within(const Tensor& x, double low, double high) { return is_surely_within(x, low, high, 1024); }

bool is_surely_in(const Tensor& x, Domain domain) {
  if (domain == Domain::kFinite) return is_small_and_within(x, -kLargest, kLargest);
  if (domain == Domain::kProbability) return is_small_and_within(x, 0, 1);
  return (domain == Domain::kPositive || domain == Domain::kNotNegative || domain == Domain::kRate) &&
         is_small_and_within(x, std::numeric_limits<double>::min(), kLargest);
}

bool is_surely_in(const Tensor& x, Support support) {
  if (support > Support::kUnit) return false;
  return is_small_and_within(x, support == Support::kReals ? -kLargest : 0, support == Support::kUnit ? 1 : kLargest);
}

/// `stored` is the dtype that the value came in.
Tensor is_outside(const Given& given, const Tensor& x, Dtype stored) {
  if (given.family.is_outside != nullptr) return given.family.is_outside(given, x, stored);
  if (given.family.support == Support::kReals) return isinf(x);
  const auto [low, high] = given.ends();
  const Tensor beyond = (x < low) | (x > high) | isinf(x);
  if (given.family.support == Support::kVectors) return any(beyond, -1);
  if (given.family.support == Support::kSimplex) return amax(beyond, -1) | (abs(sum(x, -1) - 1) > slack_of_one(stored));
  return given.family.support > Support::kBinary ? beyond | (x > floor(x)) : beyond;
}

bool ends_in(const Shape& shape, const Shape& end) {
  return shape.size() >= end.size() && std::equal(end.begin(), end.end(), shape.end() - end.size());
}

Shape joined(const Shape& front, const Shape& back) {
  Shape shape = front;
  check_rank("sample", front.size() + back.size());
  for (const int64_t size : back) shape.push_back(size);
  return shape;
}

Tensor property(const Distribution& distribution, Family::Property Family::*formula, const char* name,
                const Shape& shape) {
  const OpScope scope(distribution.name());
  const Given given(distribution, kBool,
                    formula == &Family::entropy);  // whose gradient cancels where one class is sure
  if (given.family.*formula == nullptr) fail(distribution.name(), "its ", name, " has no closed form");
  return given.finished((given.family.*formula)(given), shape);
}

}  // namespace

void set_validation(bool enabled) { validates = enabled; }
bool is_validation_enabled() { return validates; }

Distribution::Distribution(const Family& family, std::initializer_list<Parameter> parameters, bool has_logits)
    : family_(&family), has_logits_(has_logits), graph_(tracing.general) {
  const OpScope scope(name());
  std::vector<Input> tensors;
  Device device = kCPU;
  for (const Parameter& each : parameters) {
    if (each.number_) continue;
    const View& view = each.values_.impl(name()).view;
    if (is_complex(view.dtype)) fail(name(), "a parameter cannot have dtype ", view.dtype);
    if (!tensors.empty() && view.device != device)
      fail(name(), "its parameters are on ", device, " and on ", view.device);
    device = view.device;
    tensors.emplace_back(each.values_);
  }
  if (!tensors.empty() && is_floating(result_dtype(tensors))) dtype_ = result_dtype(tensors);
  for (const Parameter& each : parameters) {
    is_number_.at(parameters_.size()) = each.number_.has_value();
    parameters_.push_back(each.number_ ? full({}, *each.number_, TensorOptions(kFloat64).device(device))
                                       : each.values_);
  }
  for (size_t k = 0; k < parameters_.size(); ++k) {
    Shape batch = parameters_[k].sizes();
    for (int64_t axis = 0; axis < family.rules[k].event_axes; ++axis, batch.erase(batch.rank() - 1)) {
      if (!batch.empty() && batch.back() > 0 && batch.back() == parameters_[family.sized_parameter()].size(-1))
        continue;
      fail(name(), family.rules[k].name, " has shape ", parameters_[k].sizes(),
           ", whose last axes do not fit an event");
    }
    batch_shape_ = broadcast_shapes(name(), batch_shape_, batch);
  }
  for (size_t k = 0; k < parameters_.size(); ++k) versions_[k] = parameters_[k].impl().storage->version();
  if (is_validation_enabled()) validate();
}

Tensor Distribution::parameter(size_t index) const {
  return is_number_.at(index) ? to(parameters_[index], dtype_) : parameters_[index];
}

/// A graph meets later values than its recording did, unless it makes the distribution again.
bool Distribution::may_have_changed() const {
  for (size_t k = 0; k < parameters_.size(); ++k) {
    const Storage& storage = *parameters_[k].impl().storage;
    if (storage.version() != versions_[k] || storage.is_exposed()) return true;
  }
  return tracing.general != 0 && tracing.general != graph_;
}

void Distribution::validate() const {
  const NoGradGuard no_grad;
  for (size_t k = 0; k < parameters_.size(); ++k) {
    const Tensor& x = parameters_[k];
    const auto [given_name, domain, event_axes] = family_->rules[k];
    const bool are_logits = has_logits_ && domain >= Domain::kProbability;
    if (is_surely_in(x, are_logits && domain != Domain::kWeights ? Domain::kFinite : domain)) continue;
    const char* const other_name = domain == Domain::kRate ? "log_rate" : "logits";
    const auto check = [&, label = are_logits ? other_name : given_name](const Tensor& holds, const char* requirement) {
      require(name(), label, x, holds, requirement);
    };
    if (are_logits) {
      check(domain == Domain::kProbability ? ~isnan(x) : x < kEndless,
            domain == Domain::kProbability ? "a number" : "below inf");
    } else if (domain == Domain::kCovariance && has_logits_) {
      require(name(), "scale_tril", x, isfinite(x) & (triu(x, 1) == 0), "finite and lower triangular");
      require(name(), "the diagonal of scale_tril", diagonal(x, 0, -2, -1), diagonal(x, 0, -2, -1) > 0, "positive");
    } else if (domain == Domain::kCovariance) {
      check(is_symmetric(x), "finite and symmetric");
      linalg_cholesky(x);
    } else if (domain == Domain::kFinite) {
      check(isfinite(x), "finite");
    } else if (domain == Domain::kPositive) {
      check((x > 0) & isfinite(x), "positive and finite");
    } else if (domain == Domain::kCount) {
      check((x >= 0) & isfinite(x) & (x == floor(x)), "a whole number from 0 up");
    } else if (domain == Domain::kAboveFirst) {
      check((x > parameters_[0]) & isfinite(x), "finite and above low");
    } else if (domain == Domain::kFullRank) {
      check((x > parameters_[k + 1].size(-1) - 1) & isfinite(x), "finite and above D - 1, for D by D matrices");
    } else if (domain == Domain::kProbability) {
      check((x >= 0) & (x <= 1), "in [0, 1]");
    } else if (domain == Domain::kBelowOne) {
      check((x >= 0) & (x < 1), "in [0, 1)");
    } else {
      check((x >= 0) & isfinite(x), "finite and not negative");
    }
    if (domain == Domain::kWeights) {
      const Tensor top = amax(x, -1);
      require(name(), are_logits ? "the largest of the logits" : "the largest of the probs", top,
              top > (are_logits ? -kEndless : 0), are_logits ? "above -inf" : "positive");
    }
  }
}

const char* Distribution::name() const { return family_->name; }
bool Distribution::has_rsample() const { return family_->is_continuous(); }

Shape Distribution::event_shape() const {
  if (!family_->has_vector_event()) return {};
  const int64_t size = parameters_[family_->sized_parameter()].size(-1);
  return family_->support == Support::kMatrices ? Shape{size, size} : Shape{size};
}

Tensor Distribution::log_prob(const Tensor& value) const {
  const OpScope scope(name());
  const Given given(*this, dtype_from(*family_, value));
  if (!ends_in(value.sizes(), event_shape())) {
    fail(name(), "a value of shape ", value.sizes(), " does not end in the event's shape ", event_shape());
  }
  const Tensor x = working_value(given, value);
  if (is_surely_in(x, family_->support)) return to(family_->log_prob(given, x), given.dtype);
  return to(where(is_outside(given, x.detach(), value.dtype()), -kEndless, family_->log_prob(given, x)), given.dtype);
}

Tensor Distribution::cdf(const Tensor& value) const {
  const OpScope scope(name());
  const Given given(*this, dtype_from(*family_, value));
  if (family_->cdf == nullptr) fail(name(), "its cdf has no closed form");
  const Tensor x = has_rsample() ? working_value(given, value) : floor(working_value(given, value));
  const auto [low, high] = given.ends();
  const Tensor is_above = has_rsample() ? (x > high) | (x == kEndless) : x >= high;
  return to(where((x < low) | (x == -kEndless), 0, where(is_above, 1, family_->cdf(given, x))), given.dtype);
}

Tensor Distribution::log_tail(const Tensor& value, bool is_upper) const {
  const OpScope scope(name());
  const Given given(*this, dtype_from(*family_, value), true);
  if (family_->log_tail == nullptr) fail(name(), "its cdf has no closed form");
  const Tensor x = has_rsample() ? working_value(given, value) : floor(working_value(given, value));
  const Tensor inside = family_->log_tail(given, x, is_upper);
  const auto [low, high] = given.ends();
  // An empty tail is a constant, so that its infinite slope reaches nothing. The other tail has a slope at that end.
  const Tensor is_below = has_rsample() && !is_upper ? x <= low : (x < low) | (x == -kEndless);
  const Tensor is_above = has_rsample() && !is_upper ? (x > high) | (x == kEndless) : x >= high;
  return to(where(is_upper ? is_above : is_below, -kEndless, where(is_upper ? is_below : is_above, 0, inside)),
            given.dtype);
}

Tensor Distribution::log_cdf(const Tensor& value) const { return log_tail(value, false); }
Tensor Distribution::log_ccdf(const Tensor& value) const { return log_tail(value, true); }

Tensor Distribution::icdf(const Tensor& p) const {
  const OpScope scope(name());
  dtype_from(*family_, p);
  // A count is sought in the very cdf that the caller has.
  const Given given(*this, p.dtype(), has_rsample() || p.dtype() == kFloat64);
  if (family_->icdf == nullptr) fail(name(), "it has no icdf, since a draw is not one number");
  const Tensor chance = to(p, kFloat64);
  const Tensor is_valid = (chance >= 0) & (chance <= 1);
  if (!has_rsample()) {
    const NoGradGuard no_grad;
    if (family_->support != Support::kClasses)
      return to(where(is_valid, family_->icdf(given, chance), kNoValue), given.dtype);
    require(name(), "p", p, is_valid, "in [0, 1]");
    return to(family_->icdf(given, chance), kInt64);
  }
  const auto [low, high] = given.ends();
  const Tensor x = family_->icdf(given, chance * where(is_valid, given.constant(1), kNoValue));
  return to(where((chance == 0) & isinf(low), low, where((chance == 1) & isinf(high), high, x)), given.dtype);
}

Tensor Distribution::as_value(double number) const { return full({}, number, parameters_[0].options().dtype(dtype_)); }

Tensor Distribution::log_prob(double value) const { return log_prob(as_value(value)); }
Tensor Distribution::cdf(double value) const { return cdf(as_value(value)); }
Tensor Distribution::log_cdf(double value) const { return log_cdf(as_value(value)); }
Tensor Distribution::log_ccdf(double value) const { return log_ccdf(as_value(value)); }

/// A chance that float32 cannot hold, such as 1 - 1e-10, keeps its digits.
Tensor Distribution::icdf(double p) const {
  const bool fits = std::abs(p) <= 1 && static_cast<float>(p) == p;
  const Tensor x = icdf(full({}, p, parameters_[0].options().dtype(fits ? kFloat32 : kFloat64)));
  return x.is_floating_point() ? to(x, dtype_) : x;
}

Tensor Distribution::draw(IntArrayRef sample_shape) const {
  const OpScope scope(name());
  const Given given(*this);
  const Tensor drawn =
      family_->draw(given, joined(checked_shape(name(), sample_shape), joined(batch_shape_, event_shape())));
  return family_->support == Support::kClasses ? drawn : to(kept_inside(given, drawn), dtype_);
}

Tensor Distribution::sample(IntArrayRef sample_shape) const {
  const NoGradGuard no_grad;
  return draw(sample_shape);
}

Tensor Distribution::rsample(IntArrayRef sample_shape) const {
  if (!has_rsample()) fail(name(), "a discrete draw has no gradient; use sample");
  return draw(sample_shape);
}

Tensor Distribution::mean() const {
  return property(*this, &Family::mean, "mean", joined(batch_shape_, event_shape()));
}
Tensor Distribution::mode() const {
  if (family_->support == Support::kClasses) return family_->mode(Given(*this));
  return property(*this, &Family::mode, "mode", joined(batch_shape_, event_shape()));
}
Tensor Distribution::variance() const {
  return property(*this, &Family::variance, "variance", joined(batch_shape_, event_shape()));
}
Tensor Distribution::entropy() const { return property(*this, &Family::entropy, "entropy", batch_shape_); }

Tensor Distribution::stddev() const {
  const Given given(*this, kBool, true);  // the variance may be out of range where this is not
  return given.finished(sqrt(family_->variance(given)), joined(batch_shape_, event_shape()));
}

Tensor Distribution::probs() const { return to(Odds(Given(*this)).p(), dtype_); }
Tensor Distribution::logits() const { return to(Odds(Given(*this)).logits(), dtype_); }

}  // namespace spool::distributions
