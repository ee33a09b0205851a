// Trains on Fashion-MNIST (Xiao, Rasul and Vollgraf, 2017) under mpirun. The batch is that of all ranks together, so
// their number changes the speed and not the result.
#include <spool/distributed/distributed.h>
#include <spool/spool.h>

#include "fashion_data.h"
#include "options.h"

#include <iomanip>
#include <iostream>

using namespace spool;

namespace {

constexpr const char* kUsage =
    "usage: [mpirun -n N] data_parallel [FOLDER] [--epochs N] [--batch N] [--device cpu|cuda] [--save FILE] "
    "[--resume FILE]\nFOLDER holds Fashion-MNIST, and is that of Debian's dataset-fashion-mnist unless given.";

void run(const distributed::World& world, const Options& options) {
  if (options.words.size() > 1) throw Error(std::string("it takes one folder\n") + kUsage);
  const auto epochs = options.number<int64_t>("--epochs", 1);
  const Device device(options.text("--device"));
  const fashion::Data train =
      fashion::load(options.words.empty() ? "/usr/share/datasets/fashion-mnist" : options.words[0], "train", device);
  const nn::Sequential model(nn::Linear(784, 128), nn::Tanh(), nn::Linear(128, 10));
  model.to(device, kFloat64);
  optim::Adam adam(model.parameters(), 2e-3);

  const distributed::DataParallel parallel(world, model);
  const distributed::Sampler sampler(world, train.labels.size(0), options.number<int64_t>("--batch", 1));
  const auto loader = data::make_data_loader(dataset_of(train), sampler);
  const auto step = capture([&](const Tensors& batch) {
    adam.zero_grad();
    const Tensor loss = cross_entropy_loss(model(batch[0].to(kFloat64)), batch[1]);
    parallel.backward(loss, batch[1].size(0));
    adam.step();
    return Tensors{loss.detach()};
  });

  const std::vector<io::CheckpointPart> state{{"model", model}, {"optimizer", adam}};
  const int64_t done = options.text("--resume").empty() ? 0 : world.load_checkpoint(options.text("--resume"), state);
  if (done >= epochs) throw Error(options.text("--resume") + " has done " + std::to_string(done) + " epochs already");
  world.log() << "ranks: " << world.size() << ", threads in each: " << get_num_threads() << '\n'
              << std::fixed << std::setprecision(8);
  for (int64_t epoch = done + 1; epoch <= epochs; ++epoch) {
    Tensor total = zeros({}, TensorOptions(kFloat64).device(device));
    int64_t samples = 0;
    loader->set_epoch(epoch);
    for (const auto& [images, labels] : *loader) {
      const Tensor loss = step({images, labels})[0];
      if (labels.size(0) > 0) total += loss * labels.size(0);
      samples += labels.size(0);
    }
    const auto loss = world.average(total / samples, samples).item<double>();
    if (!options.text("--save").empty()) world.save_checkpoint(options.text("--save"), state, epoch);
    world.log() << (epoch < epochs ? "epoch " + std::to_string(epoch) + ":" : "final") << " loss " << loss << std::endl;
  }
}

}  // namespace

int main(int argc, char** argv) try {
  const distributed::World world;
  const Options options(argc, argv,
                        {{"--epochs", "4"}, {"--batch", "250"}, {"--device", "cpu"}, {"--save", ""}, {"--resume", ""}},
                        kUsage);
  options.wants_help ? void(world.log() << kUsage << '\n') : run(world, options);
  return 0;
} catch (const std::exception& error) {
  std::cerr << "data_parallel: " + std::string(error.what()) + '\n';
  return 1;
}
