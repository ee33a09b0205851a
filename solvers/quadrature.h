// Adaptive quadrature of a vector of integrands.
#pragma once

#include <spool/solvers/problem.h>

namespace spool::detail::solvers {

/// The points of the panels that were summed, and their weights, a row at a time.
struct Nodes {
  Vector points, weights;
};

/// The integrand is a function of the points x, their weights w and the parameters. It is linear in w, and gives `size`
/// elements. The inputs are the two ends, which have an element for each of x, and then the parameters.
Tensor quadrature(const Function& integrand, const Tensors& inputs, int64_t size, const Settings& settings,
                  Nodes* used = nullptr);

/// A finite point between two ends, of which either may be infinite.
Tensor point_between(const Tensor& a, const Tensor& b);

/// The nodes and the weights of one panel from 0 to 1.
std::pair<Tensor, Tensor> panel_rule();

}  // namespace spool::detail::solvers
