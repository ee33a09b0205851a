// The samplers behind nn/distributions.h. They take and give float64, with a draw for each element.
#pragma once

#include <spool/core/tensor.h>

namespace spool::detail {

/// The logs of Gamma(a, 1) draws. The gradient is that of the quantile that each one is (Figurnov, Mohamed and Mnih,
/// "Implicit reparameterization gradients", 2018), to the precision of `dtype`.
Tensor draw_log_gamma(const Tensor& a, Dtype dtype);

Tensor draw_poisson(const Tensor& rate);
/// `p` is at most 1/2, and has the shape of `count`.
Tensor draw_binomial(const Tensor& count, const Tensor& p);

}  // namespace spool::detail
