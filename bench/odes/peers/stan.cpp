// The problems in Stan Math, by each of its solvers.
#include "../problems.h"

#include <stan/math.hpp>

namespace {

using namespace odes;
using stan::math::var;
template <class T>
using Column = Eigen::Matrix<T, Eigen::Dynamic, 1>;

template <class Problem>
struct Rates {
  template <class Time, class Y, class P>
  auto operator()(const Time&, const Y& y, std::ostream*, const P& p) const {
    using T = stan::return_type_t<Y, P>;
    const auto rates = Problem::template rates<T>(y, p);
    return Column<T>(Eigen::Map<const Column<T>>(rates.data(), rates.size()));
  }
};

template <class Problem>
std::vector<Column<var>> solved(const Problem& problem, const Request& request, const Column<var>& start,
                                const std::vector<var>& p) {
  using namespace stan::math;
  constexpr int kMaxSteps = 100000;  // between two outputs
  const Rates<Problem> f;
  const auto& [name, method, rtol, atol, seconds] = request;
  const Doubles& times = problem.times;
  if (method == "rk45") return ode_rk45_tol(f, start, 0.0, times, rtol, atol, kMaxSteps, nullptr, p);
  if (method == "ckrk") return ode_ckrk_tol(f, start, 0.0, times, rtol, atol, kMaxSteps, nullptr, p);
  if (method == "adams") return ode_adams_tol(f, start, 0.0, times, rtol, atol, kMaxSteps, nullptr, p);
  if (method == "bdf") return ode_bdf_tol(f, start, 0.0, times, rtol, atol, kMaxSteps, nullptr, p);
  if (method != "adjoint_adams" && method != "adjoint_bdf") throw std::invalid_argument("there is no method " + method);
  constexpr int kStepsPerCheckpoint = 150;
  const int solver = method == "adjoint_bdf" ? CV_BDF : CV_ADAMS;
  const Column<double> atols = Column<double>::Constant(start.size(), atol);
  return ode_adjoint_tol_ctl(f, start, 0.0, times, rtol, atols, rtol, atols, rtol, atol, kMaxSteps, kStepsPerCheckpoint,
                             CV_HERMITE, solver, solver, nullptr, p);
}

template <class Problem>
Doubles gradient_of(const Problem& problem, const Request& request) {
  stan::math::recover_memory();  // first, since a solver may throw
  const std::vector<var> p(problem.parameters.begin(), problem.parameters.end());
  const Column<var> start = stan::math::to_vector(problem.start);
  const Column<double> weights = stan::math::inv(stan::math::to_vector(problem.sizes));
  var loss = 0;
  for (const Column<var>& y : solved(problem, request, start, p)) {
    for (int i = 0; i < y.size(); ++i) loss += square(y[i] * weights[i] - 1);
  }
  loss.grad();
  Doubles slopes;
  for (const var& x : p) slopes.push_back(x.adj());
  for (const var& x : start) slopes.push_back(x.adj());
  return slopes;
}

}  // namespace

int main() {
  serve([](const auto& problem, const Request& request) { return [=] { return gradient_of(problem, request); }; });
}
