#include <spool/ops/common/rules.h>
#include <spool/ops/ops.h>

namespace spool {

using namespace detail;

namespace {

enum class Blend : uint8_t { kLinear, kNearest, kCubic };
enum class Beyond : uint8_t { kZeros, kBorder, kReflection };

/// For each point, a pixel that goes into its sample, and that pixel's share.
struct Tap {
  Tensor pixel, share, is_within;
};

/// One axis of the image.
struct SampledAxis {
  int64_t length;
  Beyond beyond;
  bool align_corners;

  double margin() const { return align_corners ? 0 : 0.5; }
  double span() const { return static_cast<double>(length - 1) + 2 * margin(); }

  /// Brings places, in pixels, into the image, unless there are zeros beyond it.
  Tensor inside(const Tensor& places) const {
    if (beyond == Beyond::kZeros) return places;
    if (beyond == Beyond::kBorder || span() == 0) return hardtanh(places, 0, length - 1);
    const Tensor turn = remainder(places + margin(), 2 * span());
    return hardtanh(where(turn > span(), 2 * span() - turn, turn) - margin(), 0, length - 1);
  }

  Tap tap(const Tensor& whole, const Tensor& share) const {
    const Tensor is_within = (whole >= 0) & (whole < length);
    return {to(where(is_within, whole, 0), kInt64), share, is_within};
  }

  std::vector<Tap> taps(const Tensor& coordinates, Blend blend) const {
    const Tensor raw = (coordinates + 1) * (span() / 2) - margin();
    const Tensor places = blend == Blend::kCubic ? raw : inside(raw);
    if (blend == Blend::kNearest) return {tap(round(places.detach()), ones_like(places))};
    const Tensor below = floor(places.detach());
    const Tensor t = places - below;
    if (blend == Blend::kLinear) return {tap(below, 1 - t), tap(below + 1, t)};
    // Keys, "Cubic convolution interpolation for digital image processing", 1981, with LibTorch's a = -3/4.
    const auto near = [](Arg d) { return (1.25 * d - 2.25) * d * d + 1; };
    const auto far = [](Arg d) { return -0.75 * d * square(1 - d); };  // of the distance less 1
    return {tap(inside(below - 1), far(t)), tap(inside(below), near(t)), tap(inside(below + 1), near(1 - t)),
            tap(inside(below + 2), far(1 - t))};
  }
};

}  // namespace

Tensor grid_sampler(const Tensor& x, const Tensor& grid, int64_t interpolation_mode, int64_t padding_mode,
                    bool align_corners) {
  constexpr const char* kName = "grid_sampler";
  const OpScope scope(kName);
  const int64_t axes = x.dim() - 2;
  if (axes < 2 || axes > 3 || grid.dim() != x.dim() || grid.size(0) != x.size(0) || grid.size(-1) != axes ||
      flatten(x, 2).size(2) == 0)
    fail(kName, "a grid of shape ", grid.sizes(), " does not fit images of shape ", x.sizes());
  if (!x.is_floating_point() || grid.dtype() != x.dtype())
    fail(kName, "dtypes ", x.dtype(), " and ", grid.dtype(), " are not one floating dtype");
  if (std::min(interpolation_mode, padding_mode) < 0 || std::max(interpolation_mode, padding_mode) > 2)
    fail(kName, "the modes ", interpolation_mode, " and ", padding_mode, " are not each 0, 1 or 2");

  const Tensor pixels = flatten(widened(x), 2);
  const Tensor points = unsqueeze(flatten(to(grid, kFloat64), 1, -2), 1);  // float32 cannot count every pixel
  // Through this first share, a point that is not finite gives NaN, and every result depends on the grid.
  const Tensor flat = sum(floor(points), -1);
  std::vector<Tap> taps{{zeros({}, x.options().dtype(kInt64)), flat - flat + 1, ones({}, x.options().dtype(kBool))}};
  for (int64_t axis = 0; axis < axes; ++axis) {
    const SampledAxis line{x.size(2 + axis), static_cast<Beyond>(padding_mode), align_corners};
    const std::vector<Tap> earlier = std::exchange(taps, {});
    for (const Tap& own : line.taps(select(points, -1, axes - 1 - axis), static_cast<Blend>(interpolation_mode))) {
      for (const Tap& tap : earlier)
        taps.push_back({tap.pixel * line.length + own.pixel, tap.share * own.share, tap.is_within & own.is_within});
    }
  }
  Tensor total;
  for (const Tap& tap : taps) {
    const Tensor picked = gather(pixels, 2, expand(tap.pixel, {-1, x.size(1), -1}));
    const Tensor term = where(tap.is_within, picked, 0) * to(tap.share, pixels.dtype());
    total = total.defined() ? total + term : term;
  }
  return narrowed(unflatten(total, 2, std::vector(grid.sizes().begin() + 1, grid.sizes().end() - 1)), x);
}

}  // namespace spool
