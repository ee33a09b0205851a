// Where no kernel suits, upsampling and adaptive pooling go one axis at a time, so their indices and weights are no
// longer than an axis.
#include <spool/ops/common/batching.h>
#include <spool/ops/common/chain_rule.h>
#include <spool/ops/common/registry.h>
#include <spool/ops/common/rules.h>
#include <spool/ops/neural/resample.h>
#include <spool/ops/ops.h>

#include <numeric>

namespace spool {

using namespace detail;

namespace {

/// Of dense [N, C, H, W]. It is linear, so its gradient is itself, transposed.
constexpr Op kResample{
    .name = "resample",
    .kind = Kind::kOwnRule,
    .result =
        [](const Call& call) {
          return Result{*call.shape, call.view(0).dtype};
        },
    .kernel = KernelId::kResample,
    .gradient = [](const Context& e, const Tensor& g) -> Gradients {
      auto map = e.as<Resampling>();
      map.is_adjoint = 1 - map.is_adjoint;
      map.sets_marks = zero_rule.is_marked ? 1 : 0;
      return {call_op(e.op(), {contiguous(g)}, map, e.input_shape(0))};
    },
    .batch =
        [](const Batch& batch) {
          Shape shape = *batch.call.shape;
          shape[0] *= batch.size;
          return batch.again({contiguous(batch.folded(0))}, batch.call.attributes, shape);
        },
};

/// The shape of `x`, with the last so many axes at their new sizes.
Shape resized(const char* op, const Tensor& x, int64_t axes, IntArrayRef sizes, bool needs_batch) {
  if (x.dim() != axes + 2 && (needs_batch || x.dim() != axes + 1))
    fail(op, "shape ", x.sizes(), " is not [N, C] and ", axes, " more");
  if (sizes.size() != 1 && std::ssize(sizes) != axes) fail(op, "the size ", sizes, " is not for ", axes, " axes");
  Shape shape = x.sizes();
  for (int64_t k = 0; k < axes; ++k) {
    int64_t& length = shape[x.dim() - axes + k];
    const int64_t wanted = sizes[sizes.size() == 1 ? 0 : k];
    if (std::min(length, wanted) < 1 || std::max(length, wanted) > INT32_MAX)
      fail(op, "shape ", x.sizes(), " cannot go to size ", sizes, "; each length must be from 1 to 2^31 - 1");
    length = wanted;
  }
  checked_numel(op, shape);
  return shape;
}

/// The shape with as many elements that the kernels take, for a map of the last one or two axes.
Shape planes_in(const Shape& shape, int64_t axes) {
  const int64_t height = axes == 2 ? shape[shape.rank() - 2] : 1;
  return {checked_numel("resample", shape) / (height * shape.back()), 1, height, shape.back()};
}

void check_floating_images(const char* op, const Tensor& x) {
  if (!x.is_floating_point()) fail(op, "dtype ", x.dtype(), " is not supported");
}

/// `change`, which works along the last axis but one, along either of the last two. Whole rows are many times quicker
/// to pick than single elements, which pays for turning the images over.
template <class Change>
Tensor by_whole_rows(const Tensor& x, int64_t axis, const Change& change) {
  return axis < x.dim() - 1 ? change(x) : contiguous(mT(change(contiguous(mT(x)))));
}

using Scales = std::initializer_list<std::optional<double>>;

/// By that rule, or else by `resample(x, axis, size, scale)` along each axis that changes. The last costs more, so it
/// goes while the tensor is smaller.
template <class Resample>
Tensor upsampled(const char* op, const Tensor& x, IntArrayRef sizes, Scales scales, Sampling::Rule rule,
                 const Resample& resample) {
  const int64_t axes = std::ssize(scales);
  const Shape shape = resized(op, x, axes, sizes, true);
  for (const std::optional<double> scale : scales) {
    if (scale && !(*scale > 0 && std::isfinite(*scale))) fail(op, "the scale ", *scale, " is not positive and finite");
  }
  if (can_resample(x, axes)) {
    const auto along = [&](int64_t k) { return Sampling{.rule = rule, .scale = std::data(scales)[k].value_or(0)}; };
    return resampled(x, axes, shape, {along(0), along(axes - 1)});
  }
  const bool is_last_first = shape[2] >= x.size(2);
  Tensor result = x;
  for (int64_t turn = 0; turn < axes; ++turn) {
    const int64_t k = is_last_first ? axes - 1 - turn : turn;
    if (shape[2 + k] != x.size(2 + k)) result = resample(result, 2 + k, shape[2 + k], std::data(scales)[k]);
  }
  return result.is_same(x) ? clone(x) : result;
}

Tensor nearest_along(const Tensor& x, int64_t axis, int64_t size, std::optional<double> scale) {
  const int64_t length = x.size(axis);
  const int64_t times = size / length;
  if (axis == x.dim() - 1 && size % length == 0 && times <= 8 && scale.value_or(times) == static_cast<double>(times))
    return flatten(stack(Tensors(times, x), -1), -2);
  const Tensor steps = arange(size, x.options().dtype(kFloat64));
  const Tensor places =
      scale ? clamp_max(steps * (Sampling::kNudge / *scale), length - 1) : floor_divide(steps * length, size);
  return by_whole_rows(x, axis, [&](Arg rows) { return index_select(rows, -2, to(places, kInt64)); });
}

Tensor upsample_nearest(const char* op, const Tensor& x, IntArrayRef sizes, Scales scales) {
  const OpScope scope(op);
  return upsampled(op, x, sizes, scales, Sampling::kNearest, nearest_along);
}

/// Where each sample lies, in pixels of the input.
Tensor sample_places(const Tensor& x, int64_t length, int64_t size, std::optional<double> scale, bool align_corners) {
  const Tensor steps = arange(size, x.options().dtype(kFloat64));
  if (align_corners) return steps * (length - 1) / std::max<int64_t>(size - 1, 1);
  return clamp((scale ? (steps + 0.5) / *scale : (steps + 0.5) * length / size) - 0.5, 0, length - 1);
}

Tensor upsample_linear(const char* op, const Tensor& x, IntArrayRef sizes, Scales scales, bool align_corners) {
  const OpScope scope(op);
  check_floating_images(op, x);
  const auto along = [&](const Tensor& from, int64_t axis, int64_t size, std::optional<double> scale) {
    const Tensor places = sample_places(from, from.size(axis), size, scale, align_corners);
    const Tensor below = floor(places);
    return by_whole_rows(from, axis, [&](Arg rows) {
      // Not lerp, which would keep both neighbours on the tape. An infinite pixel with no share stays out.
      const auto part = [&](Arg neighbours, Arg shares) {
        return product_or_zero(index_select(rows, -2, to(neighbours, kInt64)), unsqueeze(to(shares, rows.dtype()), 1));
      };
      const Tensor first = part(below, below + 1 - places);
      return first + part(ceil(places), places - below);
    });
  };
  const Sampling::Rule rule = align_corners ? Sampling::kAlignedLinear : Sampling::kLinear;
  return narrowed(upsampled(op, widened(x), sizes, scales, rule, along), x);
}

/// The windows of an adaptive pooling along one axis. They are made equally long by repeating their last elements.
struct AdaptiveWindows {
  Tensor first, count;  // columns
  int64_t longest;

  AdaptiveWindows(int64_t length, int64_t size, Device device)
      : longest((length + size - std::gcd(length, size) - 1) / size + 1) {
    const Tensor edges = unsqueeze(arange(size, TensorOptions(device).dtype(kFloat64)), 1) * length;
    first = to(floor_divide(edges, size), kInt64);
    count = to(floor_divide(edges + (length + size - 1), size), kInt64) - first;
  }

  Tensor steps() const { return arange(longest, first.device()); }

  /// With the elements of each window along a new axis, after that one.
  Tensor of(const Tensor& x, int64_t axis) const {
    const int64_t size = first.size(0);
    const bool is_tiled = size * longest == x.size(axis);
    return unflatten(is_tiled ? x : index_select(x, axis, flatten(first + minimum(steps(), count - 1))), axis,
                     {size, longest});
  }
};

Tensor adaptive_mean(const char* op, const Tensor& x, int64_t axes, IntArrayRef sizes) {
  const OpScope scope(op);
  check_floating_images(op, x);
  const Shape shape = resized(op, x, axes, sizes, false);
  if (shape == x.sizes()) return clone(x);
  if (axes == 2 && shape.back() == 1 && shape[x.dim() - 2] == 1) return mean(x, {-2, -1}, true);
  const auto is_short = [&](int64_t axis) { return x.size(axis) <= kLongestMean * shape[axis]; };
  if (can_resample(x, axes) && is_short(x.dim() - 1) && is_short(x.dim() - axes))
    return resampled(x, axes, shape, {{Sampling::kAdaptiveMean}, {Sampling::kAdaptiveMean}});
  Tensor result = widened(x);
  for (int64_t axis = x.dim() - axes; axis < x.dim(); ++axis) {
    if (x.size(axis) % shape[axis] == 0) {
      result = mean(unflatten(result, axis, {shape[axis], -1}), axis + 1);
      continue;
    }
    const AdaptiveWindows windows(x.size(axis), shape[axis], x.device());
    const Tensor shares = to(windows.steps() < windows.count, result.dtype()) / windows.count;
    result = by_whole_rows(result, axis, [&](Arg rows) {
      return sum(product_or_zero(windows.of(rows, x.dim() - 2), unsqueeze(shares, 2)), -2);
    });
  }
  return narrowed(result, x);
}

/// The greatest of each window along the last axis, and where in that axis it first is.
std::tuple<Tensor, Tensor> adaptive_winners(const Tensor& x, int64_t size) {
  const AdaptiveWindows windows(x.size(-1), size, x.device());
  const Tensor places = argmax(windows.of(x.detach(), x.dim() - 1), -1) + flatten(windows.first);
  return {gather(x, -1, places), places};
}

/// By the kernel, over the last one or two axes.
std::tuple<Tensor, Tensor> adaptive_max(const Tensor& x, int64_t axes, const Shape& shape) {
  const auto [values, places] =
      window_winners(reshape(x, planes_in(x.sizes(), axes)), kAdaptiveWindow, planes_in(shape, axes));
  return {reshape(values, shape), reshape(to(places, kInt64), shape)};
}

}  // namespace

OpList detail::resample_ops() { return {&kResample}; }

bool detail::can_resample(const Tensor& x, int64_t axes) {
  constexpr int64_t kFewestPlanes = 3;  // the kernel has one in each lane of a vector
  return x.numel() > 0 && has_kernel(KernelId::kResample, x) &&
         x.numel() >= kFewestPlanes * x.size(-1) * (axes == 2 ? x.size(-2) : 1);
}

Tensor detail::resampled(const Tensor& x, int64_t axes, const Shape& shape, Resampling map) {
  if (axes == 1) map.down = {Sampling::kNearest};
  const Tensor planes = reshape(contiguous(widened(x)), planes_in(x.sizes(), axes));
  return narrowed(reshape(call_op(kResample, {planes}, map, planes_in(shape, axes)), shape), x);
}

Tensor upsample_nearest1d(const Tensor& x, IntArrayRef output_size, std::optional<double> scale) {
  return upsample_nearest("upsample_nearest1d", x, output_size, {scale});
}

Tensor upsample_nearest2d(const Tensor& x, IntArrayRef output_size, std::optional<double> scale_h,
                          std::optional<double> scale_w) {
  return upsample_nearest("upsample_nearest2d", x, output_size, {scale_h, scale_w});
}

Tensor upsample_linear1d(const Tensor& x, IntArrayRef output_size, bool align_corners, std::optional<double> scale) {
  return upsample_linear("upsample_linear1d", x, output_size, {scale}, align_corners);
}

Tensor upsample_bilinear2d(const Tensor& x, IntArrayRef output_size, bool align_corners, std::optional<double> scale_h,
                           std::optional<double> scale_w) {
  return upsample_linear("upsample_bilinear2d", x, output_size, {scale_h, scale_w}, align_corners);
}

Tensor adaptive_avg_pool1d(const Tensor& x, IntArrayRef output_size) {
  return adaptive_mean("adaptive_avg_pool1d", x, 1, output_size);
}

Tensor adaptive_avg_pool2d(const Tensor& x, IntArrayRef output_size) {
  return adaptive_mean("adaptive_avg_pool2d", x, 2, output_size);
}

std::tuple<Tensor, Tensor> adaptive_max_pool1d(const Tensor& x, IntArrayRef output_size) {
  constexpr const char* kName = "adaptive_max_pool1d";
  const OpScope scope(kName);
  check_floating_images(kName, x);
  const Shape shape = resized(kName, x, 1, output_size, false);
  return can_resample(x, 1) ? adaptive_max(x, 1, shape) : adaptive_winners(x, shape.back());
}

std::tuple<Tensor, Tensor> adaptive_max_pool2d(const Tensor& x, IntArrayRef output_size) {
  constexpr const char* kName = "adaptive_max_pool2d";
  const OpScope scope(kName);
  check_floating_images(kName, x);
  const Shape shape = resized(kName, x, 2, output_size, false);
  if (can_resample(x, 2) && x.size(-2) * x.size(-1) <= INT32_MAX) return adaptive_max(x, 2, shape);
  const auto [of_rows, columns] = adaptive_winners(x.detach(), shape.back());
  const Tensor rows = mT(std::get<1>(adaptive_winners(mT(of_rows), shape[x.dim() - 2])));
  const Tensor places = rows * x.size(-1) + gather(columns, -2, rows);
  return {reshape(gather(flatten(x, -2), -1, flatten(places, -2)), shape), places};
}

}  // namespace spool
