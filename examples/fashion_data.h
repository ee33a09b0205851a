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

inline Data load(const std::filesystem::path& folder, const std::string& part, Device device) {
  const auto path_of = [&](const std::string& name) {
    const std::string plain = folder / (part + name);
    return std::filesystem::exists(plain) ? plain : plain + ".gz";
  };
  const std::string images_path = path_of("-images-idx3-ubyte");
  const std::string labels_path = path_of("-labels-idx1-ubyte");
  const Tensor images = io::load_idx(images_path);
  const Tensor labels = io::load_idx(labels_path);
  if (images.dtype() != kUInt8 || images.dim() != 3 || images.size(0) == 0 || images[0].sizes() != Shape{28, 28}) {
    throw Error(images_path + " does not hold images of 28 by 28 bytes");
  }
  if (labels.dtype() != kUInt8 || labels.sizes() != Shape{images.size(0)}) {
    throw Error(labels_path + " does not hold a byte for each of the " + std::to_string(images.size(0)) + " images");
  }
  if (const auto highest = max(labels).item<int64_t>(); highest > 9) {
    throw Error(labels_path + " has the label " + std::to_string(highest) + ", and the classes are 0 to 9");
  }
  return {flatten(images.to(device), 1) / 255, labels.to(device, kInt64)};
}

}  // namespace fashion
