// Probability distributions, with PyTorch's parameters. The parameters broadcast to a batch of distributions.
#pragma once

#include <spool/core/tensor.h>

namespace spool::detail {
struct Family;
struct Given;
}  // namespace spool::detail

namespace spool::distributions {

/// A tensor or a number.
class Parameter {
 public:
  Parameter(Tensor values) : values_(std::move(values)) {}
  template <std::convertible_to<double> T>
  requires std::is_arithmetic_v<T> Parameter(T number) : number_(static_cast<double>(number)) {}

 private:
  friend class Distribution;
  Tensor values_;
  std::optional<double> number_;
};

/// A plain value that holds its parameters, and computes all else from them when asked. So it follows an optimizer's
/// steps, and the classes below lose nothing when they are copied to one of these.
class Distribution {
 public:
  /// -inf outside the support.
  Tensor log_prob(const Tensor& value) const;
  Tensor log_prob(double value) const;
  Tensor cdf(const Tensor& value) const;
  Tensor cdf(double value) const;
  /// The logarithms of the chances of a draw up to the value, and of one above it. Neither underflows, nor rounds to 0.
  Tensor log_cdf(const Tensor& value) const;
  Tensor log_cdf(double value) const;
  Tensor log_ccdf(const Tensor& value) const;
  Tensor log_ccdf(double value) const;
  /// The least value whose cdf is at least `p`. NaN outside [0, 1].
  Tensor icdf(const Tensor& p) const;
  Tensor icdf(double p) const;

  /// Draws of the shape `sample_shape`, then the batch's, then an event's. They are off the tape.
  Tensor sample(IntArrayRef sample_shape = {}) const;
  /// The same draws, with gradients by the parameters. For the continuous distributions.
  Tensor rsample(IntArrayRef sample_shape = {}) const;
  bool has_rsample() const;

  Tensor mean() const;
  /// Where the density is greatest.
  Tensor mode() const;
  Tensor variance() const;
  Tensor stddev() const;
  Tensor entropy() const;

  const char* name() const;
  const Shape& batch_shape() const { return batch_shape_; }
  Shape event_shape() const;

 protected:
  Distribution(const detail::Family& family, std::initializer_list<Parameter> parameters, bool has_logits = false);

  /// One that was given as a number has the dtype of the draws.
  Tensor parameter(size_t index) const;
  /// Of the last parameter, whichever way it was given.
  Tensor probs() const;
  Tensor logits() const;

 private:
  friend struct detail::Given;
  friend Tensor kl_divergence(const Distribution& p, const Distribution& q);

  void validate() const;
  bool may_have_changed() const;
  Tensor draw(IntArrayRef sample_shape) const;
  Tensor log_tail(const Tensor& value, bool is_upper) const;
  Tensor as_value(double number) const;

  const detail::Family* family_;
  Tensors parameters_;
  std::array<bool, 3> is_number_{};  // those are held in float64
  bool has_logits_;
  Dtype dtype_ = get_default_dtype();
  Shape batch_shape_;
  std::array<uint32_t, 3> versions_{};  // of the parameters, when it was made
  uint64_t graph_;                      // that was being recorded then
};

/// The expectation under p of log p - log q. A pair with no formula here is an error.
Tensor kl_divergence(const Distribution& p, const Distribution& q);

/// Whether the values of parameters are checked, when given and after any change, as they are at first.
/// It makes the host wait for a GPU.
void set_validation(bool enabled);
bool is_validation_enabled();

struct Normal : Distribution {
  Normal(const Parameter& loc, const Parameter& scale);
  Tensor loc() const { return parameter(0); }
  Tensor scale() const { return parameter(1); }
};

/// The exponential of a Normal with these parameters.
struct LogNormal : Distribution {
  LogNormal(const Parameter& loc, const Parameter& scale);
  Tensor loc() const { return parameter(0); }
  Tensor scale() const { return parameter(1); }
};

/// The size of a Normal about 0.
struct HalfNormal : Distribution {
  explicit HalfNormal(const Parameter& scale);
  Tensor scale() const { return parameter(0); }
};

struct Uniform : Distribution {
  Uniform(const Parameter& low, const Parameter& high);
  Tensor low() const { return parameter(0); }
  Tensor high() const { return parameter(1); }
};

struct Exponential : Distribution {
  explicit Exponential(const Parameter& rate);
  Tensor rate() const { return parameter(0); }
};

struct Weibull : Distribution {
  Weibull(const Parameter& scale, const Parameter& concentration);
  Tensor scale() const { return parameter(0); }
  Tensor concentration() const { return parameter(1); }
};

struct Gamma : Distribution {
  Gamma(const Parameter& concentration, const Parameter& rate);
  Tensor concentration() const { return parameter(0); }
  Tensor rate() const { return parameter(1); }
};

struct Beta : Distribution {
  Beta(const Parameter& concentration1, const Parameter& concentration0);
  Tensor concentration1() const { return parameter(0); }
  Tensor concentration0() const { return parameter(1); }
};

/// The last axis is an event's.
struct Dirichlet : Distribution {
  explicit Dirichlet(const Tensor& concentration);
  Tensor concentration() const { return parameter(0); }
};

struct StudentT : Distribution {
  explicit StudentT(const Parameter& df, const Parameter& loc = 0, const Parameter& scale = 1);
  Tensor df() const { return parameter(0); }
  Tensor loc() const { return parameter(1); }
  Tensor scale() const { return parameter(2); }
};

struct Cauchy : Distribution {
  Cauchy(const Parameter& loc, const Parameter& scale);
  Tensor loc() const { return parameter(0); }
  Tensor scale() const { return parameter(1); }
};

/// `loc` is [..., D], and the matrices are [..., D, D].
struct MultivariateNormal : Distribution {
  MultivariateNormal(const Tensor& loc, const Tensor& covariance_matrix)
      : MultivariateNormal(loc, covariance_matrix, false) {}
  /// From the lower triangular L of a covariance L L'.
  static MultivariateNormal from_scale_tril(const Tensor& loc, const Tensor& scale_tril) {
    return {loc, scale_tril, true};
  }
  Tensor loc() const { return parameter(0); }
  Tensor scale_tril() const;
  Tensor covariance_matrix() const;
  Tensor precision_matrix() const;

 private:
  MultivariateNormal(const Tensor& loc, const Tensor& matrix, bool is_factor);
};

/// `log_prob` also takes a value between 0 and 1, as a soft target.
struct Bernoulli : Distribution {
  explicit Bernoulli(const Parameter& probs) : Bernoulli(probs, false) {}
  static Bernoulli from_logits(const Parameter& logits) { return {logits, true}; }
  using Distribution::logits;
  using Distribution::probs;

 private:
  Bernoulli(const Parameter& odds, bool has_logits);
};

/// An index along the last axis, over which the weights are normalised. Its draws are int64.
struct Categorical : Distribution {
  explicit Categorical(const Tensor& probs) : Categorical(probs, false) {}
  static Categorical from_logits(const Tensor& logits) { return {logits, true}; }
  using Distribution::logits;
  using Distribution::probs;

 private:
  Categorical(const Tensor& weights, bool has_logits);
};

struct Binomial : Distribution {
  Binomial(const Parameter& total_count, const Parameter& probs) : Binomial(total_count, probs, false) {}
  static Binomial from_logits(const Parameter& total_count, const Parameter& logits) {
    return {total_count, logits, true};
  }
  Tensor total_count() const { return parameter(0); }
  using Distribution::logits;
  using Distribution::probs;

 private:
  Binomial(const Parameter& total_count, const Parameter& odds, bool has_logits);
};

/// A Binomial whose chance is drawn from a Beta.
struct BetaBinomial : Distribution {
  BetaBinomial(const Parameter& concentration1, const Parameter& concentration0, const Parameter& total_count = 1);
  Tensor concentration1() const { return parameter(0); }
  Tensor concentration0() const { return parameter(1); }
  Tensor total_count() const { return parameter(2); }
};

struct Poisson : Distribution {
  explicit Poisson(const Parameter& rate) : Poisson(rate, false) {}
  static Poisson from_log_rate(const Parameter& log_rate) { return {log_rate, true}; }
  Tensor rate() const { return mean(); }
  Tensor log_rate() const;

 private:
  Poisson(const Parameter& rate, bool is_logarithm);
};

/// The successes before `total_count` failures, which need not be whole. The mean is total_count exp(logits).
struct NegativeBinomial : Distribution {
  NegativeBinomial(const Parameter& total_count, const Parameter& probs)
      : NegativeBinomial(total_count, probs, false) {}
  static NegativeBinomial from_logits(const Parameter& total_count, const Parameter& logits) {
    return {total_count, logits, true};
  }
  Tensor total_count() const { return parameter(0); }
  using Distribution::logits;
  using Distribution::probs;

 private:
  NegativeBinomial(const Parameter& total_count, const Parameter& odds, bool has_logits);
};

}  // namespace spool::distributions
