// Fits a grid of density and colour to pictures of three balls, and draws it from a side that it has not seen.
// lerp reads between the grid's points, and cumprod gives the light that is left along each ray.
// Usage: volume_rendering [OUTPUT.png]. The scene is on the left of the picture, and the fit on the right.
#include <spool/spool.h>

#include "png.h"

#include <cmath>
#include <cstdio>

using namespace spool;

namespace {

constexpr int64_t kGrid = 28;     // points along each side of the cube from -1 to 1
constexpr int64_t kSamples = 48;  // along each ray
constexpr int64_t kBatch = 1024;

/// From points [..., 3] to the logits of red, green, blue and opacity, [..., 4].
using Field = std::function<Tensor(const Tensor&)>;

Tensor three_balls(const Tensor& points) {
  const Tensor centres = tensor({{-0.35, -0.2, 0.1}, {0.4, -0.25, -0.15}, {0.05, 0.4, 0.0}});
  const Tensor colours = tensor({{3.0, -2.0, -2.0}, {-2.0, 0.0, 3.0}, {3.0, 1.2, -3.0}});
  const Tensor offsets = unsqueeze(points, -2) - centres;
  const Tensor depth = tensor({0.42, 0.34, 0.3}) - sqrt(sum(square(offsets), -1));
  const Tensor weights = softmax(40 * depth, -1);
  const Tensor shade = 4 * sum(weights * select(offsets, -1, 1), -1, true);  // lit from above
  return cat({matmul(weights, colours) + shade, 60 * amax(depth, -1, true)}, -1);
}

/// Trilinear interpolation in `grid`, which is [kGrid^3, 4].
Tensor read_grid(const Tensor& grid, const Tensor& points) {
  const Tensor place = (clamp(reshape(points, {-1, 3}), -1, 0.9999) + 1) / 2 * (kGrid - 1);
  const Tensor corner = floor(place);
  const Tensor weights = place - corner;
  const Tensor first = sum(corner.to(kInt64) * tensor({kGrid * kGrid, kGrid, int64_t{1}}), 1);
  const std::function<Tensor(int64_t, int64_t, int64_t)> blend = [&](int64_t axis, int64_t stride, int64_t offset) {
    if (axis == 3) return index_select(grid, 0, first + offset);
    return lerp(blend(axis + 1, stride / kGrid, offset), blend(axis + 1, stride / kGrid, offset + stride),
                narrow(weights, 1, axis, 1));
  };
  return reshape(blend(0, kGrid * kGrid, 0), {points.size(0), kSamples, 4});
}

/// The points [side^2, kSamples, 3] on the parallel rays of a camera that looks at the origin.
Tensor rays(int64_t side, double turn, double tilt) {
  const Tensor across = linspace(-1, 1, side);
  const Shape shape{side, side, kSamples};
  const Tensor own = stack({expand(view(across, {side, 1}), shape), expand(view(-across, {side, 1, 1}), shape),
                            expand(linspace(1, -1, kSamples), shape)},
                           -1);
  const Tensor tilted =
      tensor({{1.0, 0.0, 0.0}, {0.0, std::cos(tilt), -std::sin(tilt)}, {0.0, std::sin(tilt), std::cos(tilt)}});
  const Tensor turned =
      tensor({{std::cos(turn), 0.0, -std::sin(turn)}, {0.0, 1.0, 0.0}, {std::sin(turn), 0.0, std::cos(turn)}});
  return flatten(matmul(own, matmul(tilted, turned)), 0, 1);
}

/// The colour of each ray, before a white wall.
Tensor render(const Field& field, const Tensor& points) {
  const Tensor values = sigmoid(field(points));
  const Tensor opacity = narrow(values, 2, 3, 1);
  // Where a sample is fully opaque a factor is exactly zero, and the gradient is still right.
  const Tensor seen = opacity * cumprod(1 - opacity, 1, {.exclusive = true});
  return 1 + sum(seen * (narrow(values, 2, 0, 3) - 1), 1);
}

double decibels(const Tensor& mean_square) { return -10 * std::log10(mean_square.item<double>()); }

}  // namespace

int main(int argc, char** argv) try {
  if (argc > 2 || (argc == 2 && argv[1][0] == '-')) throw Error("usage: volume_rendering [OUTPUT.png]");
  const std::string path = argc == 2 ? argv[1] : "volume_rendering.png";

  Tensors views;
  for (int k = 0; k < 24; ++k) views.push_back(rays(40, 2.4 * k, std::asin((k - 11.5) / 13)));
  const Tensor points = cat(views);
  const Tensor pixels = render(three_balls, points);

  const Tensor grid = expand(tensor({0.0, 0.0, 0.0, -5.0}), {kGrid * kGrid * kGrid, 4}).clone().requires_grad_();
  const Field fit = [&](const Tensor& at) { return read_grid(grid, at); };
  optim::Adam adam({grid}, 0.2);
  for (int step = 0; step < 300; ++step) {
    const Tensor batch = randint(pixels.size(0), {kBatch});
    const Tensor loss = mse_loss(render(fit, index_select(points, 0, batch)), index_select(pixels, 0, batch));
    adam.zero_grad();
    loss.backward();
    adam.step();
    if (step % 50 == 0) std::printf("step %3d: %.1f dB\n", step, decibels(loss));
  }

  const NoGradGuard no_grad;
  constexpr int64_t kSide = 160;
  const Tensor unseen = rays(kSide, 0.4, 0.25);
  const Tensor scene = view(render(three_balls, unseen), {kSide, kSide, 3});
  const Tensor fitted = view(render(fit, unseen), {kSide, kSide, 3});
  write_png(path, cat({scene, fitted}, 1));
  std::printf("wrote %s; the unseen view has %.1f dB\n", path.c_str(), decibels(mse_loss(fitted, scene)));
} catch (const std::exception& error) {
  std::fprintf(stderr, "volume_rendering: %s\n", error.what());
  return 1;
}
