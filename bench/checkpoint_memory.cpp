// The peak memory and the time of a training step of a deep network, with and without checkpoints.
#include <spool/spool.h>

#include "apart.h"

using namespace spool;

namespace {

constexpr int kLayers = 64;
constexpr int64_t kWidth = 256;
constexpr int64_t kBatch = 4096;

}  // namespace

int main() try {
  std::vector<nn::Linear> layers;
  layers.reserve(kLayers);
  for (int i = 0; i < kLayers; ++i) layers.emplace_back(kWidth, kWidth);
  const auto stretch = [&](int first, int count) {
    return [&layers, first, count](const Tensors& in) {
      Tensor x = in[0];
      for (int i = first; i < first + count; ++i) x = x + tanh(layers[i](x));
      return x;
    };
  };

  measure_apart("no checkpoints", [&] { mean(square(stretch(0, kLayers)({randn({kBatch, kWidth})}))).backward(); });
  measure_apart("8 layers a checkpoint", [&] {
    Tensor x = randn({kBatch, kWidth});
    for (int first = 0; first < kLayers; first += 8) x = checkpoint(stretch(first, 8), {x});
    mean(square(x)).backward();
  });
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
