// What the tests of the solvers share.
#pragma once

#include <spool/autograd/gtest.h>

#include "support/check.h"

namespace spool::test {

/// To the second order, and as a graph and on a batch too.
inline const GradcheckOptions kThorough{.order = 2, .under_record = true, .under_vmap = true};

inline Tensor real(double value) { return full({}, value, kFloat64); }
inline Tensor variable(double value) { return real(value).requires_grad_(); }

/// Unlike `gradient`, it is off the tape.
inline Tensor slope(const Tensor& y, const Tensor& x) { return autograd::grad({sum(y)}, {x}, {}, true)[0]; }

/// `y`, and then its derivatives by `x` up to that order.
inline Tensor derivatives(const Tensor& y, const Tensor& x, int order) {
  Tensors all{sum(y)};
  for (int k = 0; k < order; ++k) all.push_back(sum(gradient(all.back(), x)));
  return stack(all);
}

/// Makes a function one that cannot be recorded.
inline void read_on_host(const Tensor& x) { EXPECT_FALSE(std::isinf(sum(x).item<double>() * 0)); }

}  // namespace spool::test
