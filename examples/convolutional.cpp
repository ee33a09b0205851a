// A convolutional network on Fashion-MNIST, with AdamW and a schedule.
#include <spool/spool.h>

#include "fashion_data.h"

#include <cstdio>

using namespace spool;

namespace {

constexpr int64_t kBatch = 128;
constexpr int kEpochs = 3;

struct Network : nn::Module<Network> {
  nn::Conv2d first{nn::Conv2dOptions(1, 32, 3).padding(1)};
  nn::Conv2d second{nn::Conv2dOptions(32, 64, 3).padding(1)};
  nn::Sequential head{nn::Flatten(), nn::Linear(int64_t{64} * 7 * 7, 128), nn::ReLU(), nn::Dropout(0.1),
                      nn::Linear(128, 10)};

  void members(nn::Members& add) { add("first", first)("second", second)("head", head); }

  Tensor forward(const Tensor& pixels) const {
    const Tensor images = view(pixels, {-1, 1, 28, 28});
    return head(max_pool2d(relu(second(max_pool2d(relu(first(images)), 2))), 2));
  }
};

double accuracy(Network network, const fashion::Data& data) {
  const NoGradGuard no_grad;
  network.eval();  // of this copy alone
  Tensors guesses;
  for (const Tensor& batch : split(data.images, kBatch)) guesses.push_back(argmax(network(batch), 1));
  return mean(cat(guesses) == data.labels, kFloat64).item<double>();
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 2 || argc > 3 || argv[1][0] == '-') throw Error("usage: convolutional FASHION_MNIST_FOLDER [DEVICE]");
  const Device device = argc == 3 ? Device(argv[2]) : Device(kCPU);
  const fashion::Data train = fashion::load(argv[1], "train", device);
  const fashion::Data test = fashion::load(argv[1], "t10k", device);

  const Network network;
  network.to(device);
  optim::AdamW adam(network.parameters(), 4e-3);
  const auto loader = data::make_data_loader(dataset_of(train), kBatch);
  const int64_t steps = kEpochs * loader->steps_per_epoch();
  optim::Scheduler schedule(adam, optim::warmup_cosine(steps / 10, steps));
  for (int epoch = 1; epoch <= kEpochs; ++epoch) {
    for (const auto& batch : *loader) {
      adam.zero_grad();
      cross_entropy_loss(network(batch.data), batch.target).backward();
      adam.step();
      schedule.step();
    }
    std::printf("epoch %d: test accuracy %.4f\n", epoch, accuracy(network, test));
    std::fflush(stdout);
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "convolutional: %s\n", error.what());
  return 1;
}
