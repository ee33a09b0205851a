// Linear systems whose matrix is known only by its products with vectors.
#pragma once

#include <spool/solvers/problem.h>

namespace spool::detail::solvers {

/// Up to this many unknowns, a Jacobian is formed whole.
inline constexpr int64_t kMostDense = 128;

struct Conjugate {
  Tensor x;
  bool has_converged = false;
  Tensor downward{};  // a direction of negative curvature, if the search met one
};

/// Conjugate gradients, for a symmetric matrix, until the residual is `tolerance` times b.
Conjugate conjugate_gradients(const UnaryFunction& times, const Tensor& b, double tolerance, int64_t most_steps);

/// The function from b to the x of A x = b. That throws a DomainError if it finds none.
/// `is_hard` notes that the iterations stalled, so that they are not tried on the next such matrix.
UnaryFunction inverse_of(UnaryFunction times, bool is_symmetric, const Settings& settings, bool& is_hard);

}  // namespace spool::detail::solvers
