// The sum of conv(x, w) g is linear in each of the three, and the three ops here are its derivatives. So the gradient
// of each is made of the other two. They are told their shapes, and the number of groups follows from those.
#include <spool/core/grad_mode.h>
#include <spool/core/window.h>
#include <spool/ops/common/batching.h>
#include <spool/ops/common/chain_rule.h>
#include <spool/ops/common/registry.h>
#include <spool/ops/common/rules.h>
#include <spool/ops/neural/resample.h>
#include <spool/ops/ops.h>

namespace spool {

using namespace detail;

namespace {

/// Where the backend has no kernel that suits: as products with the unfolded windows, a share of the images at a time.
/// The images join the places of the window in one long axis, so that a share is one product for each group.
struct Unfolded {
  static constexpr int64_t kMostElements = 1 << 24;  // of a temporary, unless a single image needs more

  const Call& call;
  Shape x, weight, y;
  int64_t groups = x[1] / weight[1];
  int64_t taps = weight[1] * weight[2] * weight[3];
  int64_t most_images = std::max<int64_t>(kMostElements / (std::max(groups * taps, y[1]) * y[2] * y[3]), 1);
  int64_t images_at_once = most_images < 8 ? most_images : most_images / 8 * 8;  // which aligns rows for tensor cores

  Shape windows(int64_t images) const { return {x[1], weight[2], weight[3], images, y[2], y[3]}; }
  Tensor filters(const Tensor& w) const { return reshape(w, {groups, -1, taps}); }
  Tensor rows(const Tensor& result) const { return reshape(transpose(result, 0, 1), {groups, y[1] / groups, -1}); }

  Tensor unfold(const Tensor& images) const {
    const Tensor columns = empty(windows(images.size(0)), images.options());
    launch(call.op.name, KernelId::kUnfold, images.dtype(), {view_of(columns)}, {view_of(contiguous(images))},
           call.attributes);
    return view(columns, {groups, taps, -1});
  }

  template <class Visit>
  void for_each_share(const Visit& visit) const {
    for (int64_t first = 0; first < x[0]; first += images_at_once) {
      visit([&](const Tensor& batch) { return slice(batch, 0, first, first + images_at_once); });
    }
  }
};

void convolve_unfolded(const Call& call, const Tensor& y) {
  const Unfolded u{call, call.view(0).sizes, call.view(1).sizes, y.sizes()};
  u.for_each_share([&](const auto& share) {
    const Tensor rows = matmul(u.filters(call.input(1)), u.unfold(share(call.input(0))));
    share(y).copy_(transpose(view(rows, {y.size(1), -1, y.size(2), y.size(3)}), 0, 1));
  });
  if (call.inputs.size() > 2) y.add_(view(call.input(2), {-1, 1, 1}));
}

void input_grad_unfolded(const Call& call, const Tensor& dx) {
  const Unfolded u{call, dx.sizes(), call.view(1).sizes, call.view(0).sizes};
  u.for_each_share([&](const auto& share) {
    const Tensor columns = matmul(mT(u.filters(call.input(1))), u.rows(share(call.input(0))));
    launch(call.op.name, KernelId::kFold, dx.dtype(), {view_of(share(dx))},
           {view_of(view(columns, u.windows(share(dx).size(0))))}, call.attributes);
  });
}

void weight_grad_unfolded(const Call& call, const Tensor& dw) {
  const Unfolded u{call, call.view(0).sizes, dw.sizes(), call.view(1).sizes};
  const Tensor total = zeros_like(u.filters(dw), compute_dtype(dw.dtype()));
  u.for_each_share(
      [&](const auto& share) { total.add_(matmul(u.rows(share(call.input(1))), mT(u.unfold(share(call.input(0)))))); });
  u.filters(dw).copy_(total);
}

template <KernelId Kernel, void (*Otherwise)(const Call&, const Tensor&)>
Tensor run(const Call& call) {
  Tensor result = empty(*call.shape, call.input(0).options());
  if (result.numel() == 0 || call.view(0).numel == 0) return result.zero_();
  const View* output = view_of(result);
  const std::array inputs{&call.view(0), &call.view(1), view_of(*call.inputs.back())};
  const KernelCall whole{call.op.name, {&output, 1}, {inputs.data(), call.inputs.size()}, call.attributes};
  has_kernel(Kernel, result.dtype(), whole) ? launch(Kernel, result.dtype(), whole) : Otherwise(call, result);
  return result;
}

extern const Op kConv, kConvInputGrad, kConvWeightGrad;

/// For an op on [N, ...], whose examples are then further images.
Tensors as_more_images(const Batch& batch, const Tensors& inputs) {
  Shape shape = *batch.call.shape;
  shape[0] *= batch.size;
  return batch.again(inputs, batch.call.attributes, shape);
}

Tensors batch_of_pools(const Batch& batch) {
  Tensors inputs;
  for (size_t i = 0; i < batch.call.inputs.size(); ++i) inputs.push_back(contiguous(batch.folded(i)));
  return as_more_images(batch, inputs);
}

/// Where the examples have weights of their own, each is a further group of channels.
Tensor as_groups(const Batch& batch, size_t images) { return flatten(transpose(batch.whole(images), 0, 1), 1, 2); }

/// Of (images, weight), and perhaps a bias.
Tensors batch_of_convolutions(const Batch& batch) {
  const Call& call = batch.call;
  const Shape& one = *call.shape;
  Tensor result;
  if (batch.has(1)) {
    const Shape grouped{one[0], batch.size * one[1], one[2], one[3]};
    result = batch.again({as_groups(batch, 0), batch.folded(1)}, call.attributes, grouped)[0];
    result = transpose(view(result, {one[0], batch.size, one[1], one[2], one[3]}), 0, 1);
  } else {
    result = view(as_more_images(batch, {batch.folded(0), call.input(1)})[0], batch.of(one));
  }
  return {call.inputs.size() > 2 ? result + unsqueeze(unsqueeze(batch.aligned(2, 2), -1), -1) : result};
}

/// The gradient of one input of the entry's op, as `op` of a and b.
Tensor by_input(const Context& e, size_t input, const Op& op, const Tensor& a, const Tensor& b) {
  return e.needs(input) ? call_op(op, {a, b}, e.attributes(), e.input_shape(input)) : Tensor();
}

Tensor by_bias(const Context& e, const Tensor& g) {
  return e.input_count() > 2 && e.needs(2) ? sum(g, {0, 2, 3}) : Tensor();
}

constexpr Op kConv{
    .name = "conv",
    .kind = Kind::kOwnRule,
    .forward = run<KernelId::kConv, convolve_unfolded>,
    .saves = Saves::kOtherFactor,
    .gradient = [](const Context& e, const Tensor& g) -> Gradients {
      return {by_input(e, 0, kConvInputGrad, g, e.input(1)), by_input(e, 1, kConvWeightGrad, e.input(0), g),
              by_bias(e, g)};
    },
    .batch = batch_of_convolutions,
};

/// Of (g, weight), and as a transposed convolution, perhaps a bias.
constexpr Op kConvInputGrad{
    .name = "conv_input_grad",
    .kind = Kind::kOwnRule,
    .forward =
        [](const Call& call) {
          Tensor result = run<KernelId::kConvInputGrad, input_grad_unfolded>(
              {call.op, call.inputs.first(2), call.attributes, call.shape});
          if (call.inputs.size() > 2) result.add_(unsqueeze(unsqueeze(call.input(2), 1), 1));
          return result;
        },
    .saves = Saves::kOtherFactor,
    .gradient = [](const Context& e, const Tensor& x) -> Gradients {
      return {by_input(e, 0, kConv, x, e.input(1)), by_input(e, 1, kConvWeightGrad, x, e.input(0)), by_bias(e, x)};
    },
    .batch = batch_of_convolutions,
};

constexpr Op kConvWeightGrad{
    .name = "conv_weight_grad",
    .kind = Kind::kOwnRule,
    .forward = run<KernelId::kConvWeightGrad, weight_grad_unfolded>,
    .saves = Saves::kOtherFactor,
    .gradient = [](const Context& e, const Tensor& w) -> Gradients {
      return {by_input(e, 0, kConvInputGrad, e.input(1), w), by_input(e, 1, kConv, e.input(0), w)};
    },
    .batch =
        [](const Batch& batch) {
          return as_more_images(batch, {as_groups(batch, 0), as_groups(batch, 1)});
        },
};

/// The pixel that wins each window, by its index within the image, which is dense.
constexpr Op kWindowArgmax{
    .name = "window_argmax",
    .kind = Kind::kOwnRule,
    .result =
        [](const Call& call) {
          return Result{*call.shape, kInt32, call.view(0).dtype};
        },
    .kernel = KernelId::kWindowArgmax,
    .batch = batch_of_pools,
};

/// Of (x, those winners).
constexpr Op kMaxPool{
    .name = "max_pool2d",
    .kind = Kind::kOwnRule,
    .forward =
        [](const Call& call) {
          return reshape(gather(flatten(call.input(0), 2), 2, flatten(call.input(1), 2)), call.view(1).sizes);
        },
    .saves = Saves::kSecondInput,
    .gradient = [](const Context& e, const Tensor& g) -> Gradients {
      const Shape& shape = e.input_shape(0);
      if (takes_fused_gradient() && !zero_rule.is_marked && has_kernel(KernelId::kMaxPoolGrad, g)) {
        Tensor by_pixel = empty(shape, g.options());
        launch(e.op().name, KernelId::kMaxPoolGrad, g.dtype(), {view_of(by_pixel)},
               {view_of(g.is_cpu() ? contiguous(g) : g), view_of(e.input(1))}, e.attributes());
        return {std::move(by_pixel), Tensor()};
      }
      const Tensor nothing = expand(full({}, final_zero(g), g.options()), {shape[0], shape[1], shape[2] * shape[3]});
      return {reshape(scatter_add(nothing, 2, flatten(e.input(1), 2), flatten(g, 2)), shape), Tensor()};
    },
    .batch = batch_of_pools,
};

int64_t option_along(const char* op, size_t axis, const char* name, IntArrayRef values, int64_t least) {
  const int64_t value = values.empty() || values.size() > 2 ? -1 : values[std::min(axis, values.size() - 1)];
  if (value < least || value > INT32_MAX)
    fail(op, "the ", name, " ", values, " is not one or two numbers from ", least, " to 2^31 - 1");
  return value;
}

Slide slide_along(const char* op, size_t axis, IntArrayRef size, IntArrayRef stride, IntArrayRef padding,
                  IntArrayRef dilation) {
  return {option_along(op, axis, "window's size", size, 1), option_along(op, axis, "stride", stride, 1),
          option_along(op, axis, "padding", padding, 0), option_along(op, axis, "dilation", dilation, 1)};
}

void check_filters(const char* op, const Tensor& x, const Tensor& weight, const Tensor& bias, int64_t filters) {
  if (bias.defined() && bias.sizes() != Shape{filters})
    fail(op, "a bias of shape ", bias.sizes(), " does not fit a weight of shape ", weight.sizes());
  for (const Tensor& each : {weight, bias}) {
    if (each.defined() && each.dtype() != x.dtype())
      fail(op, "dtypes ", x.dtype(), " and ", each.dtype(), " differ; convert one with to()");
  }
}

/// A window that has been checked against a batch of images, and the shape of the result.
struct Fit {
  Window window{};
  Shape shape;

  Fit(const char* op, const Tensor& images, IntArrayRef size, IntArrayRef stride, IntArrayRef padding,
      IntArrayRef dilation, bool ceil_mode = false)
      : shape(images.sizes()) {
    if (!images.is_floating_point()) fail(op, "dtype ", images.dtype(), " is not supported");
    if (shape[2] * shape[3] > INT32_MAX) fail(op, "an image of shape ", shape, " has more than 2^31 - 1 pixels");
    for (const size_t axis : {0, 1}) {
      Slide& slide = axis == 0 ? window.down : window.across;
      slide = slide_along(op, axis, size, stride, padding, dilation);
      int64_t& length = shape[2 + static_cast<int64_t>(axis)];
      const int64_t room =
          length + 2 * slide.padding - (slide.size - 1) * slide.dilation - 1 + (ceil_mode ? slide.stride - 1 : 0);
      if (room < 0 || length == 0)
        fail(op, "a window of size ", size, " does not fit images of shape ", images.sizes());
      const bool starts_outside = ceil_mode && room / slide.stride * slide.stride >= length + slide.padding;
      length = room / slide.stride + (starts_outside ? 0 : 1);
      if (length == 1) slide.stride = 1;  // so that a huge one takes no memory
    }
  }
};

/// `function` of a batch of images with so many axes each, given that or a single image.
template <class Function>
Tensor on_batch(const char* op, const Tensor& x, int64_t axes, const Function& function) {
  const OpScope scope(op);
  if (x.dim() != axes + 1 && x.dim() != axes + 2)
    fail(op, "shape ", x.sizes(), " has neither ", axes + 1, " axes nor ", axes + 2);
  return x.dim() == axes + 2 ? function(x) : squeeze(function(unsqueeze(x, 0)), 0);
}

Fit fit_pool(const char* op, const Tensor& images, IntArrayRef size, IntArrayRef stride, IntArrayRef padding,
             IntArrayRef dilation, bool ceil_mode) {
  const Fit fit(op, images, size, stride.empty() ? size : stride, padding, dilation, ceil_mode);
  for (const Slide& slide : {fit.window.down, fit.window.across}) {
    if (slide.padding > slide.size / 2)
      fail(op, "the padding ", padding, " is more than half of the window's size ", size);
  }
  return fit;
}

}  // namespace

OpList detail::convolution_ops() { return {&kConv, &kConvInputGrad, &kConvWeightGrad, &kMaxPool}; }

Tensor conv2d(const Tensor& x, const Tensor& weight, const Tensor& bias, IntArrayRef stride, IntArrayRef padding,
              IntArrayRef dilation, int64_t groups) {
  return on_batch("conv2d", x, 2, [&](const Tensor& images) {
    if (weight.dim() != 4 || groups < 1 || weight.size(1) == 0 || images.size(1) % groups != 0 ||
        weight.size(1) != images.size(1) / groups || weight.size(0) % groups != 0) {
      fail("conv2d", "a weight of shape ", weight.sizes(), " in ", groups, " groups does not fit an input of shape ",
           x.sizes());
    }
    check_filters("conv2d", x, weight, bias, weight.size(0));
    Fit fit("conv2d", images, {weight.size(2), weight.size(3)}, stride, padding, dilation);
    fit.shape[1] = weight.size(0);
    const Attributes attributes = fit.window.attributes();
    return bias.defined() ? call_op(kConv, {images, weight, bias}, attributes, fit.shape)
                          : call_op(kConv, {images, weight}, attributes, fit.shape);
  });
}

Tensor conv1d(const Tensor& x, const Tensor& weight, const Tensor& bias, IntArrayRef stride, IntArrayRef padding,
              IntArrayRef dilation, int64_t groups) {
  return on_batch("conv1d", x, 1, [&](const Tensor& lines) {
    if (weight.dim() != 3) fail("conv1d", "the weight has shape ", weight.sizes(), ", not three axes");
    for (const IntArrayRef each : {stride, padding, dilation}) {
      if (each.size() != 1) fail("conv1d", "the stride, padding and dilation are one number each, not ", each);
    }
    return squeeze(conv2d(unsqueeze(lines, 2), unsqueeze(weight, 2), bias, {1, stride[0]}, {0, padding[0]},
                          {1, dilation[0]}, groups),
                   2);
  });
}

Tensor conv_transpose2d(const Tensor& x, const Tensor& weight, const Tensor& bias, IntArrayRef stride,
                        IntArrayRef padding, IntArrayRef output_padding, int64_t groups, IntArrayRef dilation) {
  constexpr const char* kName = "conv_transpose2d";
  return on_batch(kName, x, 2, [&](const Tensor& images) {
    if (!x.is_floating_point()) fail(kName, "dtype ", x.dtype(), " is not supported");
    if (weight.dim() != 4 || groups < 1 || weight.numel() == 0 || weight.size(0) != images.size(1) ||
        weight.size(0) % groups != 0) {
      fail(kName, "a weight of shape ", weight.sizes(), " in ", groups, " groups does not fit an input of shape ",
           x.sizes());
    }
    Shape shape{images.size(0), weight.size(1) * groups};
    check_filters(kName, x, weight, bias, shape[1]);
    Window window{};
    for (const size_t axis : {0, 1}) {
      Slide& slide = axis == 0 ? window.down : window.across;
      slide = slide_along(kName, axis, {weight.size(2), weight.size(3)}, stride, padding, dilation);
      const int64_t extra = option_along(kName, axis, "output padding", output_padding, 0);
      if (extra >= std::max(slide.stride, slide.dilation))
        fail(kName, "the output padding ", output_padding, " is not less than the stride ", stride, " or the dilation ",
             dilation);
      const int64_t steps = images.size(shape.rank()) - 1;
      if (steps < 0 || steps >= INT32_MAX) fail(kName, "the images of shape ", x.sizes(), " are empty or too long");
      shape.push_back(steps * slide.stride - 2 * slide.padding + (slide.size - 1) * slide.dilation + extra + 1);
      if (steps == 0) slide.stride = 1;  // so that a huge one takes no memory
    }
    if (shape[2] < 1 || shape[3] < 1 || shape[2] > INT32_MAX / shape[3])
      fail(kName, "the result would have shape ", shape, ", and not from 1 to 2^31 - 1 pixels");
    // A generator's first layer spreads single pixels, and that is one product for the whole batch.
    const bool is_plain = groups == 1 && window.down.padding + window.across.padding == 0 &&
                          window.down.dilation * window.across.dilation == 1;
    if (is_plain && images.size(2) * images.size(3) == 1 && shape[2] * shape[3] == weight.size(2) * weight.size(3)) {
      const Tensor y = view(matmul(flatten(images, 1), flatten(weight, 1)), shape);
      return bias.defined() ? y + reshape(bias, {-1, 1, 1}) : y;
    }
    return bias.defined() ? call_op(kConvInputGrad, {images, weight, bias}, window.attributes(), shape)
                          : call_op(kConvInputGrad, {images, weight}, window.attributes(), shape);
  });
}

Tensor conv_transpose1d(const Tensor& x, const Tensor& weight, const Tensor& bias, IntArrayRef stride,
                        IntArrayRef padding, IntArrayRef output_padding, int64_t groups, IntArrayRef dilation) {
  return on_batch("conv_transpose1d", x, 1, [&](const Tensor& lines) {
    if (weight.dim() != 3) fail("conv_transpose1d", "the weight has shape ", weight.sizes(), ", not three axes");
    for (const IntArrayRef each : {stride, padding, output_padding, dilation}) {
      if (each.size() != 1)
        fail("conv_transpose1d", "the stride, paddings and dilation are one number each, not ", each);
    }
    return squeeze(conv_transpose2d(unsqueeze(lines, 2), unsqueeze(weight, 2), bias, {1, stride[0]}, {0, padding[0]},
                                    {0, output_padding[0]}, groups, {1, dilation[0]}),
                   2);
  });
}

std::pair<Tensor, Tensor> detail::window_winners(const Tensor& images, const Window& window, const Shape& shape) {
  const Tensor dense = contiguous(images);
  const Tensor winners = call_op(kWindowArgmax, {dense}, window.attributes(), shape);
  return {call_op(kMaxPool, {dense, winners}, window.attributes(), shape), winners};
}

Tensor max_pool2d(const Tensor& x, IntArrayRef kernel_size, IntArrayRef stride, IntArrayRef padding,
                  IntArrayRef dilation, bool ceil_mode) {
  return on_batch("max_pool2d", x, 2, [&](const Tensor& images) {
    const Fit fit = fit_pool("max_pool2d", images, kernel_size, stride, padding, dilation, ceil_mode);
    return window_winners(images, fit.window, fit.shape).first;
  });
}

Tensor max_pool1d(const Tensor& x, IntArrayRef kernel_size, IntArrayRef stride, IntArrayRef padding,
                  IntArrayRef dilation, bool ceil_mode) {
  return on_batch("max_pool1d", x, 1, [&](const Tensor& lines) {
    const IntArrayRef step = stride.empty() ? kernel_size : stride;
    for (const IntArrayRef each : {kernel_size, step, padding, dilation}) {
      if (each.size() != 1)
        fail("max_pool1d", "the size, stride, padding and dilation are one number each, not ", each);
    }
    return squeeze(max_pool2d(unsqueeze(lines, 2), {1, kernel_size[0]}, {1, step[0]}, {0, padding[0]}, {1, dilation[0]},
                              ceil_mode),
                   2);
  });
}

Tensor avg_pool2d(const Tensor& x, IntArrayRef kernel_size, IntArrayRef stride, IntArrayRef padding, bool ceil_mode,
                  bool count_include_pad, std::optional<int64_t> divisor_override) {
  return on_batch("avg_pool2d", x, 2, [&](const Tensor& images) {
    if (divisor_override == 0) fail("avg_pool2d", "the divisor is 0");
    const Fit fit = fit_pool("avg_pool2d", images, kernel_size, stride, padding, 1, ceil_mode);
    const Slide& down = fit.window.down;
    const Slide& across = fit.window.across;
    const bool is_unpadded = down.padding == 0 && across.padding == 0;
    if (is_unpadded && down.size == images.size(2) && across.size == images.size(3) && !divisor_override)
      return mean(images, {2, 3}, true);
    if (can_resample(images, 2) && std::max(down.size, across.size) <= kLongestMean &&
        divisor_override.value_or(1) > 0) {
      const auto along = [&](const Slide& slide, int64_t divisor) {
        return Sampling{count_include_pad ? Sampling::kPaddedMean : Sampling::kMean, static_cast<int32_t>(slide.size),
                        static_cast<int32_t>(slide.stride), static_cast<int32_t>(slide.padding),
                        static_cast<double>(divisor)};
      };
      return resampled(images, 2, fit.shape,
                       {along(down, divisor_override.value_or(0)), along(across, divisor_override ? 1 : 0)});
    }

    const Tensor planes = widened(unsqueeze(flatten(images, 0, 1), 1));
    // A power of two, so small that no sum overflows.
    const double share = std::exp2(-std::ceil(std::log2(down.size * across.size)));
    const Tensor box = full({1, 1, down.size, across.size}, share, planes.options());
    const auto totals = [&](const Tensor& values, const Window& window) {
      return call_op(kConv, {values, box}, window.attributes(), {values.size(0), 1, fit.shape[2], fit.shape[3]});
    };
    const Tensor sums = totals(planes, fit.window);
    if (divisor_override || (!ceil_mode && (is_unpadded || count_include_pad))) {
      const double divisor = static_cast<double>(divisor_override.value_or(down.size * across.size)) * share;
      return reshape(narrowed(divisor == 1 ? sums : sums / divisor, x), fit.shape);
    }
    // The windows differ in how much they count: the image, with or without its padding.
    Window counting = fit.window;
    Shape counted{1, 1, images.size(2), images.size(3)};
    if (count_include_pad) {
      counted[2] += 2 * std::exchange(counting.down.padding, 0);
      counted[3] += 2 * std::exchange(counting.across.padding, 0);
    }
    return reshape(narrowed(sums / totals(ones(counted, planes.options()), counting), x), fit.shape);
  });
}

Tensor avg_pool1d(const Tensor& x, IntArrayRef kernel_size, IntArrayRef stride, IntArrayRef padding, bool ceil_mode,
                  bool count_include_pad) {
  return on_batch("avg_pool1d", x, 1, [&](const Tensor& lines) {
    const IntArrayRef step = stride.empty() ? kernel_size : stride;
    for (const IntArrayRef each : {kernel_size, step, padding}) {
      if (each.size() != 1) fail("avg_pool1d", "the size, stride and padding are one number each, not ", each);
    }
    return squeeze(avg_pool2d(unsqueeze(lines, 2), {1, kernel_size[0]}, {1, step[0]}, {0, padding[0]}, ceil_mode,
                              count_include_pad),
                   2);
  });
}

}  // namespace spool
