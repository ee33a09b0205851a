// A logistic regression with a random intercept, by Laplace's approximation. The standard errors are second
// derivatives through the inner `minimize`.
//
// The table is `cbpp` from R's lme4: new cases of contagious bovine pleuropneumonia in 15 Ethiopian herds over four
// quarters (Lesnoff, Laval, Bonnet, Abdicho, Workalemahu, Kifle, Peyraud, Lancelot and Thiaucourt, Preventive
// Veterinary Medicine 64, 2004).
#include <spool/spool.h>

#include "estimates.h"

#include <cstdio>
#include <numbers>

using namespace spool;

namespace {

// As glmmTMB 1.1.14 finds them, in scripts/reference_fits.R. lme4 differs by 2e-6 of a standard error.
constexpr std::array<Estimate, 5> kReference{{{"intercept", -1.39853247, 0.23247205},
                                              {"quarter 2", -0.99233229, 0.30664249},
                                              {"quarter 3", -1.12867130, 0.32663781},
                                              {"quarter 4", -1.58031369, 0.42743660},
                                              {"spread of herds", 0.64226167, 0.17856226}}};

}  // namespace

int main() try {
  // A row for each quarter, and a column for each herd. One that was not seen has no animals.
  const Tensor cases = tensor({{2, 3, 8, 2, 5, 3, 8, 12, 2, 1, 0, 2, 1, 11, 1},
                               {3, 1, 2, 0, 0, 0, 1, 0, 0, 1, 5, 1, 2, 0, 1},
                               {4, 1, 0, 2, 0, 0, 3, 0, 0, 0, 3, 0, 0, 0, 1},
                               {0, 0, 2, 0, 1, 1, 0, 0, 0, 2, 1, 0, 0, 0, 0}},
                              kFloat64);
  const Tensor animals = tensor({{14, 22, 22, 10, 18, 17, 16, 34, 9, 22, 25, 10, 21, 19, 19},
                                 {12, 18, 16, 10, 25, 17, 10, 0, 6, 22, 27, 8, 24, 2, 15},
                                 {9, 21, 16, 9, 24, 18, 9, 0, 8, 18, 22, 6, 19, 3, 15},
                                 {5, 0, 20, 6, 4, 20, 5, 0, 6, 22, 22, 5, 23, 2, 15}},
                                kFloat64);
  const Tensor design = tensor({{1, 0, 0, 0}, {1, 1, 0, 0}, {1, 0, 1, 0}, {1, 0, 0, 1}}, kFloat64);

  // The herds' effects are integrated out, as if their density were normal about its mode.
  const auto negative_log_likelihood = [&](const Tensor& theta) {
    const Tensor fixed = unsqueeze(matmul(design, slice(theta, 0, 0, 4)), 1);
    const auto joint = [&](const Tensor& effects) {
      return -sum(distributions::Binomial::from_logits(animals, fixed + effects).log_prob(cases)) -
             sum(distributions::Normal(0, theta[4]).log_prob(effects));
    };
    const Tensor mode = minimize(joint, zeros({cases.size(1)}, kFloat64));
    return joint(mode) + logdet(hessian(joint, mode) / (2 * std::numbers::pi)) / 2;
  };

  const Tensor theta = minimize(negative_log_likelihood, tensor({0, 0, 0, 0, 1}, kFloat64));
  const Tensor errors = sqrt(diagonal(linalg_inv(hessian(negative_log_likelihood, theta))));
  std::printf("log likelihood %.6f\n", -negative_log_likelihood(theta).item<double>());
  return compare_estimates(theta, errors, "glmmTMB", kReference) < 1e-5 ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "mixed_model: %s\n", error.what());
  return 1;
}
