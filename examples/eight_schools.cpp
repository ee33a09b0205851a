// Samples a hierarchical model with the No-U-Turn sampler, on a recorded density.
//
// The data are the effects of coaching in eight schools (Rubin, "Estimation in parallel randomized experiments", 1981).
// The model and the reference means are those of `eight_schools_noncentered` in posteriordb (Magnusson and others).
#include "nuts.h"

#include <chrono>
#include <cstdio>

using namespace spool;

int main() try {
  const Tensor effects = tensor({28, 8, -3, 7, -1, 1, 18, 12}, kFloat64);
  const Tensor errors = tensor({15, 10, 16, 11, 9, 11, 10, 18}, kFloat64);

  // Of the mean mu, the logarithm of the spread tau, and each school's offset in units of tau.
  const auto log_density = [&](const Tensors& in) {
    using namespace distributions;
    const Tensor mu = in[0][0];
    const Tensor log_tau = in[0][1];
    const Tensor offsets = slice(in[0], 0, 2);
    const Tensor tau = exp(log_tau);
    const Tensor priors = Normal(0, 5).log_prob(mu) + StudentT(1, 0, 5).log_prob(tau) + log_tau;  // a half Cauchy
    return priors + sum(Normal(0, 1).log_prob(offsets) + Normal(mu + tau * offsets, errors).log_prob(effects));
  };

  const auto start = std::chrono::steady_clock::now();
  Nuts sampler(record(value_and_grad(log_density), {zeros({10}, kFloat64)}), Nuts::Vector(0.0, 10), 1);
  sampler.warm_up(2000, 0.9);
  constexpr int kDraws = 20000;
  double mu = 0;
  double tau = 0;
  for (int k = 0; k < kDraws; ++k) {
    const Nuts::Vector& draw = sampler.draw();
    mu += draw[0] / kDraws;
    tau += std::exp(draw[1]) / kDraws;
  }
  const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;

  constexpr double kMu = 4.41;
  constexpr double kTau = 3.60;
  std::printf("%d draws, %ld gradients and %ld divergences in %.2f s\n", kDraws, sampler.gradients, sampler.divergences,
              time.count());
  std::printf("mean of mu %.2f, reference %.2f\nmean of tau %.2f, reference %.2f\n", mu, kMu, tau, kTau);
  // Both deviations are about 3.3, so each mean, here and in the reference's 10,000 draws, has an error near 0.03.
  return std::abs(mu - kMu) < 0.15 && std::abs(tau - kTau) < 0.15 ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "eight_schools: %s\n", error.what());
  return 1;
}
