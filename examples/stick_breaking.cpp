// A variational autoencoder whose code is the pieces of a stick that is broken at Beta draws (Nalisnick and Smyth,
// "Stick-breaking variational autoencoders", 2017). It trains on Fashion-MNIST, and draws clothes from its prior.
#include <spool/spool.h>

#include "fashion_data.h"
#include "png.h"

#include <cstdio>
#include <string>

using namespace spool;
using distributions::Bernoulli;
using distributions::Beta;

namespace {

constexpr int64_t kSide = 28;
constexpr int64_t kBreaks = 24;
constexpr int64_t kHidden = 256;
constexpr int64_t kBatch = 128;
constexpr int kEpochs = 12;

/// Each break takes its share of what the earlier ones left. The last piece is the rest.
Tensor pieces(const Tensor& breaks) {
  const Tensor shares = cat({breaks, ones({breaks.size(0), 1})}, 1);
  return shares * cumprod(1 - shares, 1, {.exclusive = true});
}

struct Autoencoder : nn::Module<Autoencoder> {
  nn::Linear read{kSide * kSide, kHidden}, to_shapes{kHidden, 2 * kBreaks};
  nn::Linear from_pieces{kBreaks + 1, kHidden}, draw{kHidden, kSide*kSide};
  Beta prior{1, 5};

  Beta encode(const Tensor& images) const {
    const Tensor shapes = exp(clamp(to_shapes(relu(read(images))), -4, 8));
    return {slice(shapes, 1, 0, kBreaks) * prior.concentration1(),
            slice(shapes, 1, kBreaks, 2 * kBreaks) * prior.concentration0()};
  }

  Bernoulli decode(const Tensor& breaks) const {
    return Bernoulli::from_logits(draw(relu(from_pieces(pieces(breaks) * kBreaks))));
  }

  /// The negative of the evidence lower bound, for each image.
  Tensor loss(const Tensor& images) const {
    const Beta posterior = encode(images);
    return sum(kl_divergence(posterior, prior), 1) - sum(decode(posterior.rsample()).log_prob(images), 1);
  }

  void members(nn::Members& add) {
    add("read", read)("to_shapes", to_shapes)("from_pieces", from_pieces)("draw", draw);
  }
};

/// A grey picture of the images, side by side.
Tensor sheet(const Tensor& images, int64_t columns) {
  const Tensor grid = permute(reshape(images, {-1, columns, kSide, kSide}), {0, 2, 1, 3});
  return expand(reshape(grid, {-1, columns * kSide, 1}), {-1, -1, 3});
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 2 || argc > 3 || argv[1][0] == '-') throw Error("usage: stick_breaking FASHION_MNIST_FOLDER [OUTPUT.png]");
  const std::string path = argc == 3 ? argv[2] : "stick_breaking.png";
  const auto loader = data::make_data_loader(dataset_of(fashion::load(argv[1], "train", kCPU)), kBatch);
  const Tensor test = fashion::load(argv[1], "t10k", kCPU).images;

  const Autoencoder model;
  optim::Adam adam(model.parameters(), 2e-3);
  for (int epoch = 1; epoch <= kEpochs; ++epoch) {
    for (const auto& batch : *loader) {
      adam.zero_grad();
      mean(model.loss(batch.data)).backward();
      adam.step();
    }
    const NoGradGuard no_grad;
    std::printf("epoch %d: %.1f nats for a test image\n", epoch, mean(model.loss(test)).item<double>());
    std::fflush(stdout);
  }

  const NoGradGuard no_grad;
  write_png(path, sheet(model.decode(model.prior.sample({64, kBreaks})).mean(), 16));
  std::printf("wrote %s\n", path.c_str());
} catch (const std::exception& error) {
  std::fprintf(stderr, "stick_breaking: %s\n", error.what());
  return 1;
}
