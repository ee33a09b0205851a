// The peak memory and the time of a training step of a deep network, with and without checkpoints.
#include <spool/spool.h>

#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <cmath>
#include <cstdio>

using namespace spool;

namespace {

constexpr int kLayers = 64;
constexpr int64_t kWidth = 256;
constexpr int64_t kBatch = 4096;

/// `span` layers make one checkpoint, or if it is 0, there are none.
void measure(int span) {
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

  double least = INFINITY;
  for (int round = 0; round < 3; ++round) {
    const auto start = std::chrono::steady_clock::now();
    Tensor x = randn({kBatch, kWidth});
    if (span == 0) x = stretch(0, kLayers)({x});
    for (int first = 0; span > 0 && first < kLayers; first += span) x = checkpoint(stretch(first, span), {x});
    mean(square(x)).backward();
    least = std::min(least, std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  std::printf("%d layers a checkpoint: %.0f MB, %.2f s\n", span, static_cast<double>(usage.ru_maxrss) * 1.024e-3,
              least);
}

}  // namespace

/// Each in a process of its own, since the peak never falls.
int main() try {
  for (const int span : {0, 8}) {
    if (fork() == 0) {
      measure(span);
      return 0;
    }
    int status = 0;
    if (wait(&status) < 0 || status != 0) return 1;
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
