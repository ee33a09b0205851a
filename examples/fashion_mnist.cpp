// Trains the classifier in evidential.h on Fashion-MNIST (Xiao, Rasul and Vollgraf, 2017).
#include <spool/spool.h>

#include "evidential.h"
#include "fashion_data.h"
#include "options.h"
#include "progress.h"

#include <chrono>
#include <cstdio>
#include <iostream>
#include <string>
#include <vector>

using namespace spool;
using namespace evidential;
using namespace fashion;

namespace {

constexpr double kLearningRate = 2e-3;

/// Returns the mean loss.
double train_one_epoch(const CapturedFunction& step, const Data& train, const std::string& name) {
  const int64_t count = train.labels.size(0);
  const auto loader = data::make_data_loader(dataset_of(train), kBatch);
  ProgressBar bar(name, count);
  Tensor total = zeros({}, train.images.options().dtype(kFloat64));  // reading it makes the host wait for a GPU
  int64_t done = 0;
  for (const auto& [images, labels] : *loader) {
    const Tensor loss = step({images, labels})[0];
    done += labels.size(0);
    total += loss * labels.size(0);
    if (bar.is_due()) bar.show(done, total.item<double>() / static_cast<double>(done));
  }
  return total.item<double>() / static_cast<double>(count);
}

void evaluate(const Network& network, const Data& data) {
  const NoGradGuard no_grad;
  const Tensor alpha = network(data.images);
  const Tensor right = argmax(alpha, 1) == data.labels;
  const Tensor uncertainty = kClasses / sum(alpha, 1);  // 1 with no evidence, and towards 0 with much
  const auto mean_where = [&](const Tensor& chosen) {
    return (sum(where(chosen, uncertainty, 0)) / clamp(sum(chosen), 1)).item<double>();
  };
  std::printf("mean uncertainty %.3f where it is right, %.3f where it is wrong\n", mean_where(right),
              mean_where(~right));
  std::printf("test accuracy %.4f\n", mean(right, kFloat64).item<double>());
}

constexpr const char* kUsage =
    "usage: fashion_mnist FOLDER [--epochs N] [--seed N] [--device cpu|cuda|cuda:N] [--save FILE] [--resume FILE]\n"
    "FOLDER holds train-images-idx3-ubyte and its three fellows, gzipped or not.\n"
    "--save writes a checkpoint after each epoch, and --resume goes on from one.";

void run(const Options& options) {
  if (options.words.size() != 1) throw Error(std::string("it takes one folder\n") + kUsage);
  const auto epochs = options.number<int64_t>("--epochs");
  const Device device(options.text("--device"));
  manual_seed(options.number<uint64_t>("--seed"));
  const Data train = load(options.words[0], "train", device);
  const Data test = load(options.words[0], "t10k", device);
  const Network network(device);
  optim::Adam adam(network.parameters(), kLearningRate);
  optim::Scheduler schedule(adam, optim::cosine_decay(epochs));
  std::cout << "training on " << train.labels.size(0) << " images, with ";
  if (device.is_cpu()) {
    std::cout << get_num_threads() << " threads and the " << cpu_instruction_set() << " kernels\n";
  } else {
    std::cout << train.images.device() << '\n';
  }

  const auto step =
      capture([&](const Tensors& batch) { return Tensors{train_step(network, adam, batch[0], batch[1])}; });
  const std::vector<io::CheckpointPart> state{{"model", network}, {"optimizer", adam}, {"schedule", schedule}};
  const int64_t done = options.text("--resume").empty() ? 0 : io::load_checkpoint(options.text("--resume"), state);
  for (int64_t epoch = done + 1; epoch <= epochs; ++epoch) {
    std::fflush(stdout);
    const std::string name = "epoch " + std::to_string(epoch) + "/" + std::to_string(epochs);
    const auto start = std::chrono::steady_clock::now();
    const double loss = train_one_epoch(step, train, name);
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    schedule.step();
    if (!options.text("--save").empty()) io::save_checkpoint(options.text("--save"), state, epoch);
    std::printf("%s: loss %.4f in %.2f s\n", name.c_str(), loss, time.count());
  }
  evaluate(network, test);
}

}  // namespace

int main(int argc, char** argv) try {
  const Options options(
      argc, argv, {{"--epochs", "8"}, {"--seed", "0"}, {"--device", "cpu"}, {"--save", ""}, {"--resume", ""}}, kUsage);
  options.wants_help ? void(std::puts(kUsage)) : run(options);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "fashion_mnist: %s\n", error.what());
  return 1;
}
