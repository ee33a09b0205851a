// A classifier that can say how unsure it is. Its output is a Dirichlet distribution over the class probabilities
// (Sensoy, Kaplan and Kandemir, "Evidential deep learning to quantify classification uncertainty", 2018).
#pragma once

#include <spool/spool.h>

#include <cmath>

namespace evidential {

using namespace spool;

constexpr int64_t kPixels = int64_t{28} * 28;
constexpr int64_t kClasses = 10;
constexpr int64_t kBatch = 128;
constexpr double kPenalty = 0.01;

struct Network : nn::Module<Network> {
  std::vector<nn::Linear> layers{{kPixels, 256}, {256, 128}, {128, kClasses}};

  explicit Network(Device device) { to(device); }
  void members(nn::Members& add) { add("layers", layers); }

  /// The Dirichlet's concentrations: one more than the evidence for each class.
  Tensor forward(const Tensor& images) const {
    const Tensor logits = layers[2](relu(layers[1](relu(layers[0](images)))));
    return exp(clamp(logits, {}, 12)) + 1;
  }
};

/// KL(Dirichlet(alpha) || uniform), for each row.
inline Tensor divergence_from_uniform(const Tensor& alpha) {
  const Tensor total = sum(alpha, 1, true);
  const Tensor terms = (alpha - 1) * (digamma(alpha) - digamma(total)) - lgamma(alpha);
  return lgamma(total) - std::lgamma(kClasses) + sum(terms, 1, true);
}

/// The cross entropy to expect under the Dirichlet, and a penalty on evidence for the wrong classes.
inline Tensor loss_of(const Tensor& alpha, const Tensor& labels) {
  const Tensor label = unsqueeze(labels, 1);
  const Tensor cross_entropy = digamma(sum(alpha, 1, true)) - digamma(gather(alpha, 1, label));
  const Tensor misleading = where(label == arange(kClasses, alpha.device()), 1, alpha);
  return mean(cross_entropy + kPenalty * divergence_from_uniform(misleading));
}

/// Returns the loss before the update.
inline Tensor train_step(const Network& network, optim::Adam& adam, const Tensor& images, const Tensor& labels) {
  const Tensor loss = loss_of(network(images), labels);
  adam.zero_grad();
  loss.backward();
  adam.step();
  return loss.detach();
}

}  // namespace evidential
