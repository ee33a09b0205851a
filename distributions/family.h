// A family of distributions is one record of formulas, as an op is. Distribution does what they share: dtypes,
// shapes, the checks of parameters, and all that lies outside the support.
#pragma once

#include <spool/core/error.h>
#include <spool/distributions/distributions.h>

namespace spool::detail {

inline constexpr double kEndless = std::numeric_limits<double>::infinity();
inline constexpr double kNoValue = std::numeric_limits<double>::quiet_NaN();
inline constexpr double kLogRootTwoPi = 0.91893853320467274;

/// The values that a parameter may take. The last four have other rules as logits or a logarithm, and a covariance as a
/// factor.
enum class Domain : uint8_t {
  kFinite,
  kPositive,
  kNotNegative,
  kCount,
  kAboveFirst,
  kFullRank,  // degrees of freedom that are enough for the matrix that comes next
  kCovariance,
  kProbability,
  kBelowOne,
  kWeights,
  kRate
};

struct ParameterRule {
  const char* name = nullptr;
  Domain domain = Domain::kFinite;
  int64_t event_axes = 0;  // at its end, all of one size
};

/// The continuous ones come first.
enum class Support : uint8_t {
  kReals,
  kPositives,
  kUnit,
  kInterval,
  kVectors,
  kSimplex,
  kMatrices,
  kBinary,
  kCounts,
  kUpToTotal,
  kClasses,
  kCountVectors
};

/// A distribution's parameters, in the dtype that its formulas work in.
struct Given {
  /// `other` is the dtype of what it will meet.
  explicit Given(const distributions::Distribution& distribution, Dtype other = kBool, bool in_double = false);

  const Tensor& operator[](size_t index) const { return parameters[index]; }
  TensorOptions options() const { return parameters[0].options(); }
  Tensor constant(double value) const;
  /// The ends of the closed support.
  std::pair<Tensor, Tensor> ends() const;
  /// Rounded to `dtype`, and broadcast.
  Tensor finished(const Tensor& result, const Shape& shape) const;

  const Family& family;
  Tensors parameters;
  bool has_logits;  // or a factor in place of a covariance, or the logarithm of a rate
  Dtype dtype;      // of the results
};

struct Family {
  using Property = Tensor (*)(const Given& given);
  using Function = Tensor (*)(const Given& given, const Tensor& x);

  const char* name;
  std::array<ParameterRule, 3> rules;
  Support support;
  bool needs_double = true;
  /// For matrices and for vectors of counts, which ends do not describe. `stored` is the dtype that the value came in.
  Tensor (*is_outside)(const Given& given, const Tensor& x, Dtype stored) = nullptr;
  Function log_prob;  // on the closed support
  Function cdf = nullptr;
  /// For positive numbers, the logarithm of a draw, and for the unit interval and the simplex, its logits.
  Tensor (*draw)(const Given& given, const Shape& shape);
  Property mean;
  Property variance;
  Property entropy = nullptr;
  Property mean_log = nullptr;
  Property mode = nullptr;
  /// The logarithm of either tail, in float64, where neither is empty and at the ends of a continuous support.
  Tensor (*log_tail)(const Given& given, const Tensor& x, bool is_upper) = nullptr;
  Function icdf = nullptr;  // for 0 <= p <= 1, but for an infinite end of a continuous support

  bool is_continuous() const { return support <= Support::kMatrices; }
  /// The parameter whose last axis has the size of an event's, if any has.
  size_t sized_parameter() const { return rules[0].event_axes > 0 ? 0 : 1; }
  bool has_vector_parameter() const { return rules[sized_parameter()].event_axes > 0; }
  bool has_vector_event() const { return support != Support::kClasses && has_vector_parameter(); }
};

namespace families {
extern const Family kNormal, kLogNormal, kUniform, kExponential, kGamma, kBeta, kDirichlet, kStudentT,
    kMultivariateNormal;
extern const Family kHalfNormal, kWeibull, kCauchy, kBetaBinomial;
extern const Family kBernoulli, kCategorical, kBinomial, kPoisson, kNegativeBinomial;
}  // namespace families

/// The chances p and q = 1 - p that the last parameter stands for. Each keeps its digits where the other is near 1.
/// A Categorical has just p.
class Odds {
 public:
  explicit Odds(const Given& given);

  Tensor p() const;
  Tensor q() const;
  Tensor log_p() const;
  Tensor log_q() const;
  Tensor logits() const;

 private:
  Tensor odds_;
  bool are_logits_;
  bool has_classes_;
};

/// A Poisson's, whichever way it was given.
Tensor rate_of(const Given& given);
Tensor log_rate_of(const Given& given);

/// The covariance of a MultivariateNormal or a Wishart, and its lower triangular factor.
Tensor covariance_of(const Given& given);
Tensor factor_of(const Given& given);

/// `weight` times a logarithm, where nothing of log 0 is 0, and has a finite gradient.
Tensor times_log(const Tensor& weight, const Tensor& logarithm);

/// What is left of lgamma(a) after Stirling's formula, and of digamma(a) after log(a). Entropies and divergences are
/// written in these, so that their large terms cancel on paper.
Tensor lgamma_rest(const Tensor& a);
Tensor digamma_rest(const Tensor& a);

/// How far from 1 a sum of values in that dtype may be, and still count as 1.
inline double slack_of_one(Dtype stored) { return is_half(stored) ? 1e-2 : 1e-5; }

/// Whether each element of square matrices is finite, and near enough to its mirror image.
Tensor is_symmetric(const Tensor& x);

/// True only where the host can see at once that all of `x` lies from `low` to `high`. That saves the ops of a check,
/// or of a branch that nothing takes, which would cost more than the formulas.
bool is_surely_within(const Tensor& x, double low, double high,
                      int64_t most_elements = std::numeric_limits<int64_t>::max());

/// Refuses the first of `values` where `holds` is false, unless validation is off.
void require(const char* op, const char* name, const Tensor& values, const Tensor& holds, const char* requirement);

}  // namespace spool::detail
