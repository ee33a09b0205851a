#include <spool/nn/convolutions.h>
#include <spool/nn/linear.h>
#include <spool/ops/ops.h>

#include <algorithm>

namespace spool::nn {

using namespace detail;

namespace {

/// Before and after each axis, from the last. Where `kSame` needs an odd amount, the extra element comes after.
template <class Options>
Extents padding_of_sides(const char* op, size_t axes, const Tensor& weight, const Options& options) {
  const Extents amounts = options.padding().spread(axes, op, "the padding");
  const Extents dilation = options.dilation().spread(axes, op, "the dilation");
  const bool is_same = options.padding().is_same;
  if (is_same && std::ranges::any_of(options.stride(), [](int64_t step) { return step != 1; }))
    fail(op, "kSame needs a stride of 1, not ", options.stride());
  Extents sides;
  for (size_t k = axes; k-- > 0;) {
    int64_t total = 0;
    if (__builtin_mul_overflow(is_same ? dilation[k] : amounts[k], is_same ? weight.size(2 + k) - 1 : 2, &total) ||
        total < 0)
      fail(op, "the padding ", amounts, " or the dilation ", dilation, " is out of range");
    sides.insert(sides.end(), {total / 2, total - total / 2});
  }
  return sides;
}

template <class Options>
Tensor convolve(size_t axes, const Tensor& x, const Tensor& weight, const Tensor& bias, const Options& options,
                PaddingMode mode) {
  const auto with = [&](const Tensor& in, IntArrayRef padding) {
    return (axes == 1 ? conv1d : conv2d)(in, weight, bias, options.stride(), padding, options.dilation(),
                                         options.groups());
  };
  if (mode == kZeros && !options.padding().is_same) return with(x, options.padding());
  const char* op = axes == 1 ? "conv1d" : "conv2d";
  const OpScope scope(op);
  const Extents sides = padding_of_sides(op, axes, weight, options);
  // Zeros on both sides alike need no copy.
  if (mode == kZeros && sides[0] == sides[1] && sides.end()[-2] == sides.back())
    return axes == 1 ? with(x, sides[0]) : with(x, {sides[2], sides[0]});
  return with(functional::pad(x, functional::PadFuncOptions(sides).mode(mode)), 0);
}

template <class Options>
Tensor convolve_transposed(size_t axes, const Tensor& x, const Tensor& weight, const Tensor& bias,
                           const Options& options) {
  return (axes == 1 ? conv_transpose1d : conv_transpose2d)(x, weight, bias, options.stride(), options.padding(),
                                                           options.output_padding(), options.groups(),
                                                           options.dilation());
}

template <class Options>
std::string conv_summary(const Options& options, const std::string& padding) {
  return concat(options.in_channels(), ", ", options.out_channels(), ", kernel_size=", options.kernel_size(),
                ", stride=", options.stride(), ", padding=", padding,
                options.dilation() != Extents(1) ? concat(", dilation=", options.dilation()) : "",
                options.groups() != 1 ? concat(", groups=", options.groups()) : "",
                options.bias() ? "" : ", bias=false");
}

}  // namespace

Tensor functional::conv1d(const Tensor& x, const Tensor& weight, const ConvFuncOptions& options) {
  return convolve(1, x, weight, options.bias(), options, kZeros);
}

Tensor functional::conv2d(const Tensor& x, const Tensor& weight, const ConvFuncOptions& options) {
  return convolve(2, x, weight, options.bias(), options, kZeros);
}

Tensor functional::conv_transpose1d(const Tensor& x, const Tensor& weight, const ConvTransposeFuncOptions& options) {
  return convolve_transposed(1, x, weight, options.bias(), options);
}

Tensor functional::conv_transpose2d(const Tensor& x, const Tensor& weight, const ConvTransposeFuncOptions& options) {
  return convolve_transposed(2, x, weight, options.bias(), options);
}

std::string ConvOptions::summary() const {
  return conv_summary(*this,
                      (padding_.is_same ? "same" : concat(padding_)) +
                          (padding_mode_ != kZeros ? concat(", padding_mode=", padding_name(padding_mode_)) : ""));
}

std::string ConvTransposeOptions::summary() const {
  return conv_summary(*this, concat(padding_, ", output_padding=", output_padding_));
}

}  // namespace spool::nn

namespace spool::detail {

template <class Self, class Options, size_t Axes>
ConvLayer<Self, Options, Axes>::ConvLayer(Options settings) : options(std::move(settings)) {
  constexpr bool kIsTransposed = std::same_as<Options, nn::ConvTransposeOptions>;
  const char* op = std::array{"Conv1d", "Conv2d", "ConvTranspose1d", "ConvTranspose2d"}[2 * kIsTransposed + Axes - 1];
  const OpScope scope(op);
  const int64_t in = options.in_channels();
  const int64_t out = options.out_channels();
  const int64_t groups = options.groups();
  if (groups < 1 || in % groups != 0 || out % groups != 0)
    fail(op, in, " and ", out, " channels do not divide into ", groups, " groups");
  options.kernel_size(options.kernel_size().spread(Axes, op, "the kernel's size"));
  Shape shape(options.kernel_size());
  shape.insert(0, (kIsTransposed ? out : in) / groups);
  const int64_t fan_in = checked_numel(op, shape);  // for a transposed one too, as in LibTorch
  shape.insert(0, kIsTransposed ? in : out);
  weight = initial_weights(shape, fan_in, {});
  if (options.bias()) bias = initial_weights(out, fan_in, {});
}

template <class Self, class Options, size_t Axes>
Tensor ConvLayer<Self, Options, Axes>::forward(const Tensor& x) const {
  return this->naming_errors([&] {
    if constexpr (std::same_as<Options, nn::ConvOptions>) {
      return nn::convolve(Axes, x, weight, bias, options, options.padding_mode());
    } else {
      return nn::convolve_transposed(Axes, x, weight, bias, options);
    }
  });
}

template struct ConvLayer<nn::Conv1d, nn::ConvOptions, 1>;
template struct ConvLayer<nn::Conv2d, nn::ConvOptions, 2>;
template struct ConvLayer<nn::ConvTranspose1d, nn::ConvTransposeOptions, 1>;
template struct ConvLayer<nn::ConvTranspose2d, nn::ConvTransposeOptions, 2>;

}  // namespace spool::detail
