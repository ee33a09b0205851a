// A diffusion model (Ho, Jain and Abbeel, 2020) that learns to draw the clothes of Fashion-MNIST out of noise.
//
// A noisy image is cos(angle) image + sin(angle) noise: clean at the angle 0, and pure noise at a right angle. The
// network learns how fast it changes with the angle (Salimans and Ho, 2022). To draw, turn the angle back to 0.
#include <spool/spool.h>

#include "fashion_data.h"
#include "options.h"
#include "png.h"

#include <iostream>
#include <numbers>

using namespace spool;

namespace {

constexpr int64_t kClasses = 10;  // and one more, for "any"
constexpr int64_t kWidth = 32;
constexpr int64_t kHint = 64;
constexpr int kTurns = 25;
constexpr double kGuidance = 2;
constexpr double kRightAngle = std::numbers::pi / 2;

/// A residual block. The hint tells it the angle and the class.
struct Block : nn::Module<Block> {
  nn::Sequential first, second;
  nn::Linear hinted;

  explicit Block(int64_t width) : first(half(width)), second(half(width)), hinted(kHint, width) {}
  static nn::Sequential half(int64_t width) {
    return nn::Sequential(nn::GroupNorm(4, width), nn::SiLU(),
                          nn::Conv2d(nn::Conv2dOptions(width, width, 3).padding(1)));
  }
  void members(nn::Members& add) { add("first", first)("second", second)("hinted", hinted); }

  Tensor forward(const Tensor& x, const Tensor& hint) const {
    return x + second(first(x) + view(hinted(hint), {x.size(0), -1, 1, 1}));
  }
};

/// From 28 pixels a side down to 7, and back.
struct UNet : nn::Module<UNet> {
  nn::Linear angles{kHint, kHint};
  nn::Embedding classes{kClasses + 1, kHint};
  nn::Conv2d enter{nn::Conv2dOptions(1, kWidth, 4).stride(2).padding(1)};
  nn::Conv2d down{nn::Conv2dOptions(kWidth, 2 * kWidth, 4).stride(2).padding(1)};
  nn::ConvTranspose2d up{nn::ConvTranspose2dOptions(2 * kWidth, kWidth, 4).stride(2).padding(1)};
  nn::ConvTranspose2d leave{nn::ConvTranspose2dOptions(kWidth, 1, 4).stride(2).padding(1)};
  Block before{kWidth}, middle{2 * kWidth}, after{kWidth};

  void members(nn::Members& add) {
    add("angles", angles)("classes", classes)("enter", enter)("before", before)("down", down);
    add("middle", middle)("up", up)("after", after)("leave", leave);
  }

  Tensor forward(const Tensor& noisy, const Tensor& angle, const Tensor& labels) const {
    const Tensor waves = cos(view(angle, {-1, 1}) * linspace(0, 16, kHint, noisy.options()));
    const Tensor hint = silu(angles(waves) + classes(labels));
    const Tensor fine = before(enter(noisy), hint);
    return leave(after(fine + up(middle(down(fine), hint)), hint));
  }
};

Tensor loss_of(const UNet& net, const Tensor& images, const Tensor& labels) {
  const Tensor angle = kRightAngle * rand({images.size(0), 1, 1, 1}, images.options());
  const Tensor noise = randn_like(images);
  const Tensor told = where(rand(labels.sizes(), images.options()) < 0.1, kClasses, labels);
  return mse_loss(net(cos(angle) * images + sin(angle) * noise, angle, told), cos(angle) * noise - sin(angle) * images);
}

/// Each turn leans away from "any" and towards the class (Ho and Salimans, "Classifier-free diffusion guidance", 2022).
Tensor sample(const UNet& net, const Tensor& labels) {
  const NoGradGuard no_grad;
  Tensor x = randn({labels.size(0), 1, 28, 28}, labels.device());
  for (int turn = kTurns; turn > 0; --turn) {
    const Tensor angle = full({1}, kRightAngle * turn / kTurns, x.options());
    const Tensor speed = lerp(net(x, angle, full_like(labels, kClasses)), net(x, angle, labels), kGuidance);
    const Tensor image = clamp(cos(angle) * x - sin(angle) * speed, -1, 1);
    const Tensor next = angle - kRightAngle / kTurns;
    x = cos(next) * image + sin(next) * (x - cos(angle) * image) / sin(angle);
  }
  return (x + 1) / 2;
}

constexpr const char* kUsage =
    "usage: diffusion FASHION_MNIST_FOLDER [--steps N] [--batch N] [--rows N] [--device cpu|cuda] [--output FILE.png]";

void run(const Options& options) {
  if (options.words.size() != 1) throw Error(std::string("it takes one folder\n") + kUsage);
  const auto steps = options.number<int64_t>("--steps", 1);
  const auto rows = options.number<int64_t>("--rows", 1);
  const Device device(options.text("--device"));
  const auto loader = data::make_data_loader(dataset_of(fashion::load(options.words[0], "train", device)),
                                             options.number<size_t>("--batch", 1));
  const UNet net;
  net.to(device);
  optim::Adam adam(net.parameters(), 3e-3);
  optim::Scheduler schedule(adam, optim::warmup_cosine(steps / 20, steps));

  for (int64_t step = 0; step < steps;) {
    for (const auto& [pixels, labels] : *loader) {
      const Tensor loss = loss_of(net, 2 * view(pixels, {-1, 1, 28, 28}) - 1, labels);
      adam.zero_grad();
      loss.backward();
      adam.step();
      schedule.step();
      if (++step % 100 == 1 || step == steps)
        std::cout << "step " << step << ": loss " << loss.item<double>() << std::endl;
      if (step == steps) break;
    }
  }

  const Tensor samples = view(sample(net, arange(kClasses, device).repeat(rows)), {rows, kClasses, 28, 28});
  write_png(options.text("--output"), expand(reshape(transpose(samples, 1, 2), {rows * 28, -1, 1}), {-1, -1, 3}));
  std::cout << "wrote " << options.text("--output") << ", with a column for each class\n";
}

}  // namespace

int main(int argc, char** argv) try {
  const Options options(
      argc, argv,
      {{"--steps", "4000"}, {"--batch", "32"}, {"--rows", "6"}, {"--device", "cpu"}, {"--output", "diffusion.png"}},
      kUsage);
  options.wants_help ? void(std::cout << kUsage << '\n') : run(options);
} catch (const std::exception& error) {
  std::cerr << "diffusion: " << error.what() << '\n';
  return 1;
}
