#include <spool/core/error.h>
#include <spool/data/tensor_datasets.h>
#include <spool/data/transforms.h>
#include <spool/io/tensor_files.h>
#include <spool/ops/ops.h>

#include <filesystem>

namespace spool::detail {
namespace {

constexpr const char* kTensorDataset = "TensorDataset";

template <class Take>
data::Example<> from_both(const data::Example<>& all, ArrayRef<size_t> indices, const Take& take) {
  for (const size_t index : indices) {
    if (index >= static_cast<size_t>(all.data.size(0)))
      fail(kTensorDataset, "there is no example ", index, " among ", all.data.size(0));
  }
  return {take(all.data), all.target.defined() ? take(all.target) : Tensor()};
}

Rows read_mnist(const std::filesystem::path& folder, const std::string& part) {
  const auto path_of = [&](const std::string& name) {
    const std::string plain = folder / (part + name);
    return std::filesystem::exists(plain) ? plain : plain + ".gz";
  };
  const std::string images_path = path_of("-images-idx3-ubyte");
  const std::string labels_path = path_of("-labels-idx1-ubyte");
  const Tensor images = io::load_idx(images_path);
  const Tensor labels = io::load_idx(labels_path);
  if (images.dtype() != kUInt8 || images.dim() != 3 || images.size(1) != 28 || images.size(2) != 28)
    fail("MNIST", images_path, " holds ", images.dtype(), " ", images.sizes(), ", not images of 28 by 28 bytes");
  if (labels.dtype() != kUInt8 || labels.sizes() != Shape{images.size(0)})
    fail("MNIST", labels_path, " does not hold a byte for each of the ", images.size(0), " images");
  return {unsqueeze(images, 1) / 255, to(labels, kInt64)};
}

}  // namespace

Rows::Rows(Tensor data) : all_(std::move(data), {}) {
  if (all_.data.impl(kTensorDataset).view.sizes.empty()) fail(kTensorDataset, "a 0-d tensor has no axis of examples");
}

Rows::Rows(const Tensors& examples) : Rows(stack_examples("data", examples)) {}

Rows::Rows(Tensor data, Tensor target) : Rows(std::move(data)) {
  if (target.impl(kTensorDataset).view.sizes.empty() || target.size(0) != all_.data.size(0))
    fail(kTensorDataset, "the data ", all_.data.sizes(), " and the targets ", target.sizes(), " differ in length");
  all_.target = std::move(target);
}

data::Example<> Rows::one(size_t index) const {
  return from_both(all_, index, [&](const Tensor& x) { return clone(x[static_cast<int64_t>(index)]); });
}

data::Example<> Rows::some(ArrayRef<size_t> indices) const {
  const Tensor chosen = tensor(indices.vec(), all_.data.device());
  return from_both(all_, indices, [&](const Tensor& x) { return index_select(x, 0, to(chosen, x.device())); });
}

}  // namespace spool::detail

spool::data::datasets::MNIST::MNIST(const std::string& folder, Mode mode)
    : mode_(mode), rows_(detail::read_mnist(folder, mode == Mode::kTrain ? "train" : "t10k")) {}
