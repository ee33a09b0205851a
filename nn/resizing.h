// Padding, pooling and interpolation of [N, C, ...], as functions of their options and as layers.
#pragma once

#include <spool/nn/init.h>
#include <spool/nn/layer.h>

namespace spool {

enum class PaddingMode : uint8_t { Constant, Reflect, Replicate, Circular };

inline constexpr PaddingMode kZeros = PaddingMode::Constant;
inline constexpr PaddingMode kConstant = PaddingMode::Constant;
inline constexpr PaddingMode kReflect = PaddingMode::Reflect;
inline constexpr PaddingMode kReplicate = PaddingMode::Replicate;
inline constexpr PaddingMode kCircular = PaddingMode::Circular;

/// `kLinear` also is one.
struct Interpolation {
  enum class Kind : uint8_t { Nearest, Linear, Bilinear, Area } kind;

  constexpr explicit Interpolation(Kind which) : kind(which) {}
  constexpr Interpolation(LinearConstant /*linear*/) : kind(Kind::Linear) {}
  bool operator==(const Interpolation&) const = default;
};

inline constexpr Interpolation kNearest{Interpolation::Kind::Nearest};
inline constexpr Interpolation kBilinear{Interpolation::Kind::Bilinear};
inline constexpr Interpolation kArea{Interpolation::Kind::Area};

namespace nn {

/// Before and after each axis, from the last.
class PaddingOptions {
 public:
  PaddingOptions(Extents padding) : padding_(std::move(padding)) {}
  PaddingOptions(std::initializer_list<int64_t> padding) : padding_(padding) {}
  std::string summary() const;
  SPOOL_OPTION(Extents, padding);
};
using ZeroPad1dOptions = PaddingOptions;
using ZeroPad2dOptions = PaddingOptions;
using ReflectionPad1dOptions = PaddingOptions;
using ReflectionPad2dOptions = PaddingOptions;
using ReplicationPad1dOptions = PaddingOptions;
using ReplicationPad2dOptions = PaddingOptions;

/// An empty stride is the window's size.
class MaxPoolOptions {
 public:
  MaxPoolOptions(int64_t kernel_size) : kernel_size_(kernel_size) {}
  MaxPoolOptions(Extents kernel_size) : kernel_size_(std::move(kernel_size)) {}
  MaxPoolOptions(std::initializer_list<int64_t> kernel_size) : kernel_size_(kernel_size) {}
  std::string summary() const;

  SPOOL_OPTION(Extents, kernel_size);
  SPOOL_OPTION(Extents, stride);
  SPOOL_OPTION(Extents, padding, 0);
  SPOOL_OPTION(Extents, dilation, 1);
  SPOOL_OPTION(bool, ceil_mode, false);
};
using MaxPool1dOptions = MaxPoolOptions;
using MaxPool2dOptions = MaxPoolOptions;

class AvgPoolOptions {
 public:
  AvgPoolOptions(int64_t kernel_size) : kernel_size_(kernel_size) {}
  AvgPoolOptions(Extents kernel_size) : kernel_size_(std::move(kernel_size)) {}
  AvgPoolOptions(std::initializer_list<int64_t> kernel_size) : kernel_size_(kernel_size) {}
  std::string summary() const;

  SPOOL_OPTION(Extents, kernel_size);
  SPOOL_OPTION(Extents, stride);
  SPOOL_OPTION(Extents, padding, 0);
  SPOOL_OPTION(bool, ceil_mode, false);
  SPOOL_OPTION(bool, count_include_pad, true);
};
using AvgPool1dOptions = AvgPoolOptions;
using AvgPool2dOptions = AvgPoolOptions;

class AdaptivePoolOptions {
 public:
  AdaptivePoolOptions(int64_t output_size) : output_size_(output_size) {}
  AdaptivePoolOptions(Extents output_size) : output_size_(std::move(output_size)) {}
  AdaptivePoolOptions(std::initializer_list<int64_t> output_size) : output_size_(output_size) {}
  std::string summary() const;
  SPOOL_OPTION(Extents, output_size);
};
using AdaptiveAvgPool1dOptions = AdaptivePoolOptions;
using AdaptiveAvgPool2dOptions = AdaptivePoolOptions;
using AdaptiveMaxPool1dOptions = AdaptivePoolOptions;
using AdaptiveMaxPool2dOptions = AdaptivePoolOptions;

/// Give either `size` or `scale_factor`. The size that a factor gives is rounded down.
class UpsampleOptions {
 public:
  std::string summary() const;

  SPOOL_OPTION(Extents, size);
  SPOOL_OPTION(std::vector<double>, scale_factor);
  SPOOL_OPTION(Interpolation, mode, kNearest);
  SPOOL_OPTION(std::optional<bool>, align_corners);
  /// The positions of the samples come from the rounded size, and not from the factor.
  SPOOL_OPTION(bool, recompute_scale_factor, false);
};

class PixelShuffleOptions {
 public:
  PixelShuffleOptions(int64_t upscale_factor) : upscale_factor_(upscale_factor) {}
  std::string summary() const;
  SPOOL_OPTION(int64_t, upscale_factor);
};

namespace functional {

class PadFuncOptions {
 public:
  PadFuncOptions(std::vector<int64_t> pad) : pad_(std::move(pad)) {}
  PadFuncOptions(std::initializer_list<int64_t> pad) : pad_(pad) {}

  SPOOL_OPTION(Extents, pad);
  SPOOL_OPTION(PaddingMode, mode, kConstant);
  SPOOL_OPTION(double, value, 0);
};

Tensor pad(const Tensor& x, const PadFuncOptions& options);
Tensor max_pool1d(const Tensor& x, const MaxPoolOptions& options);
Tensor max_pool2d(const Tensor& x, const MaxPoolOptions& options);
Tensor avg_pool1d(const Tensor& x, const AvgPoolOptions& options);
Tensor avg_pool2d(const Tensor& x, const AvgPoolOptions& options);
Tensor adaptive_avg_pool1d(const Tensor& x, const AdaptivePoolOptions& options);
Tensor adaptive_avg_pool2d(const Tensor& x, const AdaptivePoolOptions& options);
Tensor adaptive_max_pool1d(const Tensor& x, const AdaptivePoolOptions& options);
Tensor adaptive_max_pool2d(const Tensor& x, const AdaptivePoolOptions& options);
/// Of [N, C, L] or [N, C, H, W].
Tensor interpolate(const Tensor& x, const UpsampleOptions& options);
Tensor pixel_shuffle(const Tensor& x, const PixelShuffleOptions& options);

}  // namespace functional
}  // namespace nn

namespace detail {

const char* padding_name(PaddingMode mode);

template <size_t Axes, PaddingMode Mode>
Tensor pad_axes(const Tensor& x, const nn::PaddingOptions& options) {
  return nn::functional::pad(
      x, nn::functional::PadFuncOptions(options.padding().spread(2 * Axes, "pad", "the padding")).mode(Mode));
}

}  // namespace detail

namespace nn {

SPOOL_LAYER(ZeroPad1d, FunctionLayer, PaddingOptions, detail::pad_axes<1, kZeros>);
SPOOL_LAYER(ZeroPad2d, FunctionLayer, PaddingOptions, detail::pad_axes<2, kZeros>);
SPOOL_LAYER(ReflectionPad1d, FunctionLayer, PaddingOptions, detail::pad_axes<1, kReflect>);
SPOOL_LAYER(ReflectionPad2d, FunctionLayer, PaddingOptions, detail::pad_axes<2, kReflect>);
SPOOL_LAYER(ReplicationPad1d, FunctionLayer, PaddingOptions, detail::pad_axes<1, kReplicate>);
SPOOL_LAYER(ReplicationPad2d, FunctionLayer, PaddingOptions, detail::pad_axes<2, kReplicate>);
SPOOL_LAYER(MaxPool1d, FunctionLayer, MaxPoolOptions, functional::max_pool1d);
SPOOL_LAYER(MaxPool2d, FunctionLayer, MaxPoolOptions, functional::max_pool2d);
SPOOL_LAYER(AvgPool1d, FunctionLayer, AvgPoolOptions, functional::avg_pool1d);
SPOOL_LAYER(AvgPool2d, FunctionLayer, AvgPoolOptions, functional::avg_pool2d);
SPOOL_LAYER(AdaptiveAvgPool1d, FunctionLayer, AdaptivePoolOptions, functional::adaptive_avg_pool1d);
SPOOL_LAYER(AdaptiveAvgPool2d, FunctionLayer, AdaptivePoolOptions, functional::adaptive_avg_pool2d);
SPOOL_LAYER(AdaptiveMaxPool1d, FunctionLayer, AdaptivePoolOptions, functional::adaptive_max_pool1d);
SPOOL_LAYER(AdaptiveMaxPool2d, FunctionLayer, AdaptivePoolOptions, functional::adaptive_max_pool2d);
SPOOL_LAYER(Upsample, FunctionLayer, UpsampleOptions, functional::interpolate);
SPOOL_LAYER(PixelShuffle, FunctionLayer, PixelShuffleOptions, functional::pixel_shuffle);

}  // namespace nn
}  // namespace spool
