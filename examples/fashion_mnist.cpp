// Trains the classifier in evidential.h on Fashion-MNIST (Xiao, Rasul and Vollgraf, 2017).
#include <spool/spool.h>

#include "evidential.h"
#include "fashion_data.h"
#include "progress.h"

#include <charconv>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <iostream>
#include <numbers>
#include <string>
#include <vector>

using namespace spool;
using namespace evidential;
using namespace fashion;

namespace {

constexpr double kLearningRate = 2e-3;

/// Returns the mean loss.
double train_one_epoch(const Network& network, optim::Adam& adam, const Data& data, const std::string& name) {
  const int64_t count = data.labels.size(0);
  const Tensor order = randperm(count, data.labels.device());
  ProgressBar bar(name, count);
  Tensor total = zeros({}, data.images.options().dtype(kFloat64));  // reading it makes the host wait for a GPU
  for (int64_t done = 0; done < count;) {
    const Tensor batch = slice(order, 0, done, done + kBatch);
    const Tensor loss =
        train_step(network, adam, index_select(data.images, 0, batch), index_select(data.labels, 0, batch));
    done += batch.size(0);
    total += loss * batch.size(0);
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

struct Settings {
  std::string folder;
  int epochs = 8;
  int seed = 0;
  Device device = kCPU;
};

constexpr const char* kUsage =
    "usage: fashion_mnist FOLDER [--epochs N] [--seed N] [--device cpu|cuda|cuda:N]\n"
    "FOLDER holds train-images-idx3-ubyte and its three fellows, gzipped or not.";

Settings parse(const std::vector<std::string>& words) {
  Settings settings;
  for (size_t i = 0; i < words.size(); ++i) {
    const std::string& word = words[i];
    if (word == "--epochs" || word == "--seed") {
      const std::string text = ++i < words.size() ? words[i] : "";
      int& value = word == "--epochs" ? settings.epochs : settings.seed;
      const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
      if (error != std::errc() || *end != '\0' || value < 0) {
        throw Error(std::string(word).append(" needs a whole number, not '").append(text).append("'"));
      }
    } else if (word == "--device") {
      settings.device = Device(++i < words.size() ? words[i] : "");
    } else if (word.starts_with('-') || !settings.folder.empty()) {
      throw Error("unexpected argument '" + word + "'\n" + kUsage);
    } else {
      settings.folder = word;
    }
  }
  if (settings.folder.empty()) throw Error(std::string("no folder was given\n") + kUsage);
  return settings;
}

void run(const Settings& settings) {
  const Data train = load(settings.folder, "train", settings.device);
  const Data test = load(settings.folder, "t10k", settings.device);
  manual_seed(settings.seed);
  const Network network(settings.device);
  optim::Adam adam(network.parameters());
  std::cout << "training on " << train.labels.size(0) << " images, with ";
  if (settings.device.is_cpu()) {
    std::cout << get_num_threads() << " threads and the " << cpu_instruction_set() << " kernels\n";
  } else {
    std::cout << train.images.device() << '\n';
  }
  for (int epoch = 0; epoch < settings.epochs; ++epoch) {
    std::fflush(stdout);
    adam.set_lr(kLearningRate * (1 + std::cos(std::numbers::pi * epoch / settings.epochs)) / 2);
    const std::string name = "epoch " + std::to_string(epoch + 1) + "/" + std::to_string(settings.epochs);
    const auto start = std::chrono::steady_clock::now();
    const double loss = train_one_epoch(network, adam, train, name);
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    std::printf("%s: loss %.4f in %.2f s\n", name.c_str(), loss, time.count());
  }
  evaluate(network, test);
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> words(argv + 1, argv + argc);
  if (std::count(words.begin(), words.end(), "--help") > 0) {
    std::puts(kUsage);
  } else {
    run(parse(words));
  }
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "fashion_mnist: %s\n", error.what());
  return 1;
}
