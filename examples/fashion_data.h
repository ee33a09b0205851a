// Fashion-MNIST (Xiao, Rasul and Vollgraf, 2017), from a folder of its IDX files.
#pragma once

#include <spool/spool.h>

#include <filesystem>
#include <string>

namespace fashion {

using namespace spool;

struct Data {
  Tensor images;  // [count, 784], from 0 to 1
  Tensor labels;  // [count]
};

/// `part` is "train" or "t10k".
inline Data load(const std::filesystem::path& folder, const std::string& part, Device device) {
  using data::datasets::MNIST;
  const MNIST set(folder, part == "train" ? MNIST::Mode::kTrain : MNIST::Mode::kTest);
  const std::string labels = folder / (part + "-labels-idx1-ubyte");
  if (set.size() == 0U) throw Error(labels + " has no labels");
  if (const auto highest = max(set.targets()).item<int64_t>(); highest > 9) {
    throw Error(labels + " has the label " + std::to_string(highest) + ", and the classes are 0 to 9");
  }
  return {flatten(set.images().to(device), 1), set.targets().to(device)};
}

/// For a loader: a batch has the images as its `data`, and the labels as its `target`.
inline auto dataset_of(const Data& all) {
  return data::datasets::TensorDataset(all.images, all.labels).map(data::transforms::Stack<>());
}

}  // namespace fashion
