// Distributions of vectors of counts, and of matrices.
#pragma once

#include <spool/distributions/distributions.h>

namespace spool::distributions {

/// How many of `total_count` draws of a Categorical fall in each class. Counts with another sum cannot happen.
struct Multinomial : Distribution {
  Multinomial(const Parameter& total_count, const Tensor& probs) : Multinomial(total_count, probs, false) {}
  static Multinomial from_logits(const Parameter& total_count, const Tensor& logits) {
    return {total_count, logits, true};
  }
  Tensor total_count() const { return parameter(0); }
  using Distribution::logits;
  using Distribution::probs;

 private:
  Multinomial(const Parameter& total_count, const Tensor& weights, bool has_logits);
};

/// A Multinomial whose probs are drawn from a Dirichlet.
struct DirichletMultinomial : Distribution {
  DirichletMultinomial(const Tensor& concentration, const Parameter& total_count);
  Tensor concentration() const { return parameter(0); }
  Tensor total_count() const { return parameter(1); }
};

/// The Cholesky factor of a correlation matrix R, whose density goes as det(R)^(concentration - 1). The factor's own
/// density is over its elements below the diagonal.
struct LKJCholesky : Distribution {
  LKJCholesky(int64_t dim, const Tensor& concentration);
  explicit LKJCholesky(int64_t dim, double concentration = 1);
  int64_t dim() const { return event_shape()[0]; }
  Tensor concentration() const { return parameter(0); }
};

/// For a whole `df`, the sum of x x' over that many normal vectors. The matrices are [..., D, D], and df > D - 1.
struct Wishart : Distribution {
  Wishart(const Parameter& df, const Tensor& covariance_matrix) : Wishart(df, covariance_matrix, false) {}
  /// From the lower triangular L of a covariance L L'.
  static Wishart from_scale_tril(const Parameter& df, const Tensor& scale_tril) { return {df, scale_tril, true}; }
  Tensor df() const { return parameter(0); }
  Tensor scale_tril() const;
  Tensor covariance_matrix() const;
  Tensor precision_matrix() const;

 private:
  Wishart(const Parameter& df, const Tensor& matrix, bool is_factor);
};

}  // namespace spool::distributions
