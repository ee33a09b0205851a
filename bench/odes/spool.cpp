// The problems in Spool. The method "plain" calls odeint and backward, and "graph" calls a recording of both.
#include <spool/spool.h>

#include "problems.h"

namespace {

using namespace spool;
using namespace odes;

/// Of the parameters and the start.
template <class Problem>
ManyToOneFunction loss_of(const Problem& problem, const SolverOptions& options) {
  const Tensor times = cat({zeros({1}, kFloat64), tensor(problem.times)});
  return [=, sizes = tensor(problem.sizes)](const Tensors& in) {
    const auto rates = [&](const Tensor&, const Tensor& y) {
      const auto each = Problem::template rates<Tensor>(y, in[0]);
      return stack(Tensors(each.begin(), each.end()));
    };
    return sum(square(slice(odeint(rates, in[1], times, options), 0, 1) / sizes - 1));
  };
}

Doubles joined(const Tensor& by_parameters, const Tensor& by_start) {
  const Tensor both = cat({by_parameters, by_start});
  return {both.data_ptr<double>(), both.data_ptr<double>() + both.numel()};
}

template <class Problem>
Gradient gradient_of(const Problem& problem, const Request& request) {
  const ManyToOneFunction loss = loss_of(problem, {.rtol = request.rtol, .atol = request.atol});
  const Tensors in{tensor(problem.parameters), tensor(problem.start)};
  if (request.method == "graph") {
    return [in, graph = record(value_and_grad(loss), {in[0] * 0.9, in[1] * 0.9})] {
      const Tensors out = graph(in);
      return joined(out[1], out[2]);
    };
  }
  if (request.method != "plain") throw std::invalid_argument("there is no method " + request.method);
  return [=] {
    const Tensors leaves{in[0].detach().requires_grad_(), in[1].detach().requires_grad_()};
    loss(leaves).backward();
    return joined(leaves[0].grad(), leaves[1].grad());
  };
}

}  // namespace

int main() {
  set_num_threads(1);
  serve([](const auto& problem, const Request& request) { return gradient_of(problem, request); });
}
