// A physics-informed network: it learns the motion of a damped spring from the equation alone, with no data.
//
//   u'' + 2 damping u' + frequency^2 u = 0,   u(0) = 1,   u'(0) = 0
#include <spool/spool.h>

#include <cmath>
#include <cstdio>
#include <numbers>

using namespace spool;

namespace {

constexpr double kDamping = 0.4;
constexpr double kFrequency = 2;
constexpr double kDuration = 4;
constexpr int kSteps = 6000;

struct Motion {
  nn::Linear first{1, 32};
  nn::Linear second{32, 32};
  nn::Linear last{32, 1};

  /// The form meets both starting conditions, whatever the network gives.
  Tensor operator()(const Tensor& t) const {
    return 1 + square(tanh(t)) * last(tanh(second(tanh(first(t - kDuration / 2)))));
  }

  Tensors parameters() const { return {first.weight, first.bias, second.weight, second.bias, last.weight, last.bias}; }
};

/// Each row of `u` depends on its own row of `t` alone, so the gradient of the sum holds each row's derivative.
Tensor rate_of(const Tensor& u, const Tensor& t) {
  return autograd::grad({sum(u)}, {t}, {}, /*retain_graph=*/true, /*create_graph=*/true)[0];
}

Tensor exact_motion(const Tensor& t) {
  const double ringing = std::sqrt(kFrequency * kFrequency - kDamping * kDamping);
  return exp(-kDamping * t) * (cos(ringing * t) + kDamping / ringing * sin(ringing * t));
}

}  // namespace

int main() try {
  const Motion motion;
  optim::Adam adam(motion.parameters());
  for (int step = 0; step < kSteps; ++step) {
    const Tensor t = (rand({64, 1}) * kDuration).requires_grad_();
    const Tensor u = motion(t);
    const Tensor velocity = rate_of(u, t);
    const Tensor loss = mean(square(rate_of(velocity, t) + 2 * kDamping * velocity + kFrequency * kFrequency * u));
    adam.set_lr(0.005 * (1 + std::cos(std::numbers::pi * step / kSteps)));
    adam.zero_grad();
    loss.backward();
    adam.step();
    if (step % 1000 == 0)
      std::printf("step %4d: the equation's mean square residual is %.2e\n", step, loss.item<double>());
  }
  const Tensor t = unsqueeze(linspace(0, kDuration, 200), 1);
  std::printf("largest error against the exact motion %.4f\n", max(abs(motion(t) - exact_motion(t))).item<double>());
} catch (const std::exception& error) {
  std::fprintf(stderr, "physics: %s\n", error.what());
  return 1;
}
