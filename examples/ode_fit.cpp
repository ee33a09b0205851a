// The Lotka-Volterra equations, fitted by maximum likelihood. The standard errors are second derivatives through
// `odeint`.
//
// The table is the thousands of pelts that the Hudson's Bay Company took in each year from 1900 to 1920, as tabulated
// by Howard (2009) and given with Carpenter's case study "Predator-Prey Population Dynamics" (2018).
#include <spool/spool.h>

#include "estimates.h"

#include <cstdio>

using namespace spool;

namespace {

// As deSolve 1.42 and numDeriv find them, in scripts/reference_fits.R. Two of deSolve's methods differ by 2e-5 of a
// standard error.
constexpr std::array<Estimate, 7> kReference{{{"hares born", 0.54015899, 0.05477413},
                                              {"hares eaten", 0.02716532, 0.00355971},
                                              {"lynxes dying", 0.79638642, 0.07771097},
                                              {"lynxes born", 0.02369465, 0.00304553},
                                              {"hares in 1900", 34.60240513, 2.59812955},
                                              {"lynxes in 1900", 5.84451089, 0.44715453},
                                              {"noise", 0.21923327, 0.02392028}}};

}  // namespace

int main() try {
  const Tensor hares = tensor({30.0, 47.2, 70.2, 77.4, 36.3, 20.6, 18.1, 21.4, 22.0, 25.4, 27.1,
                               40.3, 57.0, 76.6, 52.3, 19.5, 11.2, 7.6,  14.6, 16.2, 24.7},
                              kFloat64);
  const Tensor lynxes = tensor({4.0, 6.1,  9.8,  35.2, 59.4, 41.7, 19.0, 13.0, 8.3,  9.1, 7.4,
                                8.0, 12.3, 19.5, 45.7, 51.1, 29.7, 15.8, 9.7,  10.1, 8.6},
                               kFloat64);
  const Tensor pelts = stack({hares, lynxes}, 1);
  const Tensor years = arange(21, kFloat64);

  // Every parameter is positive, so the search is over their logarithms.
  const auto negative_log_likelihood = [&](const Tensor& logs) {
    const Tensor p = exp(logs);
    const auto rates = [&](const Tensor&, const Tensor& y) {
      return y * stack({p[0] - p[1] * y[1], p[3] * y[0] - p[2]});
    };
    const Tensor path = odeint(rates, slice(p, 0, 4, 6), years);
    return -sum(distributions::LogNormal(log(path), p[6]).log_prob(pelts));
  };

  const Tensor logs =
      minimize(negative_log_likelihood, log(tensor({0.5, 0.025, 0.8, 0.025, 30.0, 4.0, 0.5}, kFloat64)));
  const Tensor errors_of_logs = sqrt(diagonal(linalg_inv(hessian(negative_log_likelihood, logs))));
  std::printf("log likelihood %.6f\n", -negative_log_likelihood(logs).item<double>());
  return compare_estimates(exp(logs), exp(logs) * errors_of_logs, "deSolve", kReference) < 1e-4 ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "ode_fit: %s\n", error.what());
  return 1;
}
