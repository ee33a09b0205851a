// ResNet-18 (He et al., "Deep residual learning for image recognition", 2016). workloads.py has the same in PyTorch.
#pragma once

#include <spool/spool.h>

namespace resnet {

using namespace spool;

/// A convolution that keeps the size of an image, but for its stride, and a batch norm.
struct Normalised : nn::Module<Normalised> {
  nn::Conv2d conv;
  nn::BatchNorm2d norm;

  Normalised(int64_t in, int64_t out, int64_t size, int64_t stride)
      : conv(nn::Conv2dOptions(in, out, size).stride(stride).padding(size / 2).bias(false)), norm(out) {}
  void members(nn::Members& add) { add("conv", conv)("norm", norm); }
  Tensor forward(const Tensor& x) const { return norm(conv(x)); }
};

struct Block : nn::Module<Block> {
  Normalised first, second;
  std::vector<Normalised> shortcut;  // only where the shape changes

  Block(int64_t in, int64_t out) : first(in, out, 3, out / in), second(out, out, 3, 1) {
    if (in != out) shortcut.emplace_back(in, out, 1, 2);
  }
  void members(nn::Members& add) { add("first", first)("second", second)("shortcut", shortcut); }
  Tensor forward(const Tensor& x) const {
    return relu(second(relu(first(x))) + (shortcut.empty() ? x : shortcut[0](x)));
  }
};

struct Model : nn::Module<Model> {
  Normalised stem;
  std::vector<Block> blocks;
  nn::Linear head;

  Model(int64_t width, int64_t classes) : stem(3, width, 7, 2), head(8 * width, classes) {
    int64_t in = width;
    for (const int64_t factor : {1, 1, 2, 2, 4, 4, 8, 8})
      blocks.emplace_back(std::exchange(in, factor * width), factor * width);
  }
  void members(nn::Members& add) { add("stem", stem)("blocks", blocks)("head", head); }

  Tensor forward(const Tensor& images) const {
    Tensor x = max_pool2d(relu(stem(images)), 3, 2, 1);
    for (const Block& block : blocks) x = block(x);
    return head(mean(x, {2, 3}));
  }
};

}  // namespace resnet
