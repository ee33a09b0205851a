// Differentially private SGD on Fashion-MNIST (Abadi et al., 2016): each example's gradient is clipped, and noise is
// added to their sum. Spool's generator is not cryptographic, so take the noise from one that is for real secrets.
#include <spool/spool.h>

#include "fashion_data.h"

#include <cstdio>

using namespace spool;

namespace {

constexpr double kMeanBatch = 256, kClip = 1, kNoise = 1, kDelta = 1e-5, kLearningRate = 1;
constexpr int kEpochs = 3;

/// The privacy that so many steps spend, if each takes an example with that chance. It is the best bound over the
/// whole orders of Renyi's divergence (Mironov, Talwar and Zhang, 2019, section 3.3).
double epsilon(double chance, int64_t steps) {
  double least = INFINITY;
  for (int order = 2; order <= 64; ++order) {
    const Tensor k = arange(order + 1, kFloat64);
    const Tensor log_terms =
        distributions::Binomial(order, full({}, chance, kFloat64)).log_prob(k) + k * (k - 1) / (2 * kNoise * kNoise);
    least = std::min(
        least, (static_cast<double>(steps) * logsumexp(log_terms, 0).item<double>() - std::log(kDelta)) / (order - 1));
  }
  return least;
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 2 || argc > 3 || argv[1][0] == '-') throw Error("usage: private_sgd FASHION_MNIST_FOLDER [DEVICE]");
  const Device device = argc == 3 ? Device(argv[2]) : Device(kCPU);
  const fashion::Data train = fashion::load(argv[1], "train", device);
  const fashion::Data test = fashion::load(argv[1], "t10k", device);
  const nn::Sequential model(nn::Linear(784, 32), nn::Tanh(), nn::Linear(32, 10));
  model.to(device);
  const Tensors parameters = model.parameters();
  optim::SGD sgd(parameters, kLearningRate);

  const auto loss_and_gradients = vmap([&](const Tensors& example) {
    const auto loss = [&](const Tensors& p) {
      return cross_entropy_loss(model.with_parameters(p)(example[0]), example[1]);
    };
    return value_and_grad(loss)(parameters);
  });

  const NoGradGuard no_grad;
  const int64_t count = train.labels.size(0);
  const double chance = std::min(kMeanBatch / static_cast<double>(count), 1.0);
  int64_t steps = 0;
  for (int epoch = 1; epoch <= kEpochs; ++epoch) {
    for (; static_cast<double>(steps) * chance < epoch; ++steps) {
      const Tensor chosen = rand({count}, device) < chance;
      const Tensors each = loss_and_gradients({train.images.index({chosen}), train.labels.index({chosen})});
      Tensor squares = zeros_like(each[0]);
      for (size_t k = 1; k < each.size(); ++k) squares += square(norm(flatten(each[k], 1), 2, 1));
      const Tensor shrink = clamp_max(kClip * rsqrt(squares), 1);
      for (size_t k = 0; k < parameters.size(); ++k) {
        const Tensor total = matmul(shrink, flatten(each[k + 1], 1)).view_as(parameters[k]);
        parameters[k].mutable_grad() = (total + kNoise * kClip * randn_like(total)) / (chance * count);
      }
      sgd.step();
    }
    const Tensor accuracy = mean(argmax(model(test.images), 1) == test.labels, kFloat64);
    std::printf("epoch %d: test accuracy %.4f, epsilon %.2f\n", epoch, accuracy.item<double>(), epsilon(chance, steps));
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "private_sgd: %s\n", error.what());
  return 1;
}
