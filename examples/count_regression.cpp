// A negative binomial regression by maximum likelihood, with standard errors from the inverse Hessian.
//
// The table is R's `warpbreaks`: the breaks in a length of yarn on 54 looms, for two wools at three tensions
// (Tippett, "Technological Applications of Statistics", 1950).
#include <spool/spool.h>

#include <cmath>
#include <cstdio>

using namespace spool;

namespace {

struct Coefficient {
  const char* name;
  double estimate, error;  // as statsmodels 0.15.0 finds them, with its NegativeBinomial
};

constexpr std::array<Coefficient, 5> kReference{{{"intercept", 3.67335457, 0.09537316},
                                                 {"wool B", -0.18621105, 0.10147037},
                                                 {"medium tension", -0.29922724, 0.12235024},
                                                 {"high tension", -0.51139552, 0.12369848},
                                                 {"dispersion", 0.10055926, 0.02590359}}};

}  // namespace

int main() try {
  const Tensor breaks = flatten(tensor({{26, 30, 54, 25, 70, 52, 51, 26, 67},     // wool A, low tension
                                        {18, 21, 29, 17, 12, 18, 35, 30, 36},     // medium
                                        {36, 21, 24, 18, 10, 43, 28, 15, 26},     // high
                                        {27, 14, 29, 19, 29, 31, 41, 20, 44},     // wool B, low tension
                                        {42, 26, 19, 16, 39, 28, 21, 39, 29},     // medium
                                        {20, 21, 24, 17, 13, 15, 15, 16, 28}}));  // high
  const Tensor loom = arange(54);
  const Tensor tension = remainder(floor_divide(loom, 9), 3);
  const Tensor design = stack({loom >= 0, loom >= 27, tension == 1, tension == 2}, 1).to(kFloat64);

  // The variance is mean + dispersion mean^2.
  const auto negative_log_likelihood = [&](const Tensor& theta) {
    const Tensor log_mean = matmul(design, slice(theta, 0, 0, 4));
    return -sum(distributions::NegativeBinomial::from_logits(1 / theta[4], log_mean + log(theta[4])).log_prob(breaks));
  };
  const Tensor free = zeros({5}, kFloat64).requires_grad_();
  const auto constrained = [&] { return cat({slice(free, 0, 0, 4), exp(slice(free, 0, 4))}); };

  optim::LBFGS lbfgs({free},
                     optim::LBFGSOptions().max_iter(200).tolerance_change(1e-16).line_search_fn("strong_wolfe"));
  lbfgs.step([&] {
    lbfgs.zero_grad();
    Tensor loss = negative_log_likelihood(constrained());
    loss.backward();
    return loss;
  });

  const Tensor theta = constrained().detach();
  const Tensor errors = sqrt(diagonal(linalg_inv(hessian(negative_log_likelihood, theta))));
  std::printf("log likelihood %.6f\n%-16s %10s %10s\n", -negative_log_likelihood(theta).item<double>(), "", "estimate",
              "error");
  double gap = 0;
  for (int64_t k = 0; k < theta.numel(); ++k) {
    const Coefficient found{kReference[k].name, theta[k].item<double>(), errors[k].item<double>()};
    std::printf("%-16s %10.6f %10.6f\n", found.name, found.estimate, found.error);
    gap += std::abs(found.estimate - kReference[k].estimate) + std::abs(found.error - kReference[k].error);
  }
  std::printf("the differences from statsmodels add up to %.0e\n", gap);
  return gap < 1e-6 ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "count_regression: %s\n", error.what());
  return 1;
}
