// Convolutions, as functions of their options and as layers.
#pragma once

#include <spool/nn/resizing.h>

namespace spool {

/// Padding that keeps the size, for a stride of 1, and no padding.
enum class PaddingRule : uint8_t { Same, Valid };

inline constexpr PaddingRule kSame = PaddingRule::Same;
inline constexpr PaddingRule kValid = PaddingRule::Valid;

namespace nn {

struct ConvPadding : Extents {
  using Extents::Extents;
  ConvPadding(Extents amounts) : Extents(std::move(amounts)) {}
  ConvPadding(PaddingRule rule) : Extents(0), is_same(rule == kSame) {}

  bool is_same = false;
};

class ConvOptions {
 public:
  ConvOptions(int64_t in_channels, int64_t out_channels, Extents kernel_size)
      : in_channels_(in_channels), out_channels_(out_channels), kernel_size_(std::move(kernel_size)) {}
  std::string summary() const;

  SPOOL_OPTION(int64_t, in_channels);
  SPOOL_OPTION(int64_t, out_channels);
  SPOOL_OPTION(Extents, kernel_size);
  SPOOL_OPTION(Extents, stride, 1);
  SPOOL_OPTION(ConvPadding, padding, 0);
  SPOOL_OPTION(PaddingMode, padding_mode, kZeros);
  SPOOL_OPTION(Extents, dilation, 1);
  SPOOL_OPTION(int64_t, groups, 1);
  SPOOL_OPTION(bool, bias, true);
};
using Conv1dOptions = ConvOptions;
using Conv2dOptions = ConvOptions;

class ConvTransposeOptions {
 public:
  ConvTransposeOptions(int64_t in_channels, int64_t out_channels, Extents kernel_size)
      : in_channels_(in_channels), out_channels_(out_channels), kernel_size_(std::move(kernel_size)) {}
  std::string summary() const;

  SPOOL_OPTION(int64_t, in_channels);
  SPOOL_OPTION(int64_t, out_channels);
  SPOOL_OPTION(Extents, kernel_size);
  SPOOL_OPTION(Extents, stride, 1);
  SPOOL_OPTION(Extents, padding, 0);
  SPOOL_OPTION(Extents, output_padding, 0);
  SPOOL_OPTION(Extents, dilation, 1);
  SPOOL_OPTION(int64_t, groups, 1);
  SPOOL_OPTION(bool, bias, true);
};
using ConvTranspose1dOptions = ConvTransposeOptions;
using ConvTranspose2dOptions = ConvTransposeOptions;

namespace functional {

class ConvFuncOptions {
  SPOOL_OPTION(Tensor, bias);
  SPOOL_OPTION(Extents, stride, 1);
  SPOOL_OPTION(ConvPadding, padding, 0);
  SPOOL_OPTION(Extents, dilation, 1);
  SPOOL_OPTION(int64_t, groups, 1);
};

class ConvTransposeFuncOptions {
  SPOOL_OPTION(Tensor, bias);
  SPOOL_OPTION(Extents, stride, 1);
  SPOOL_OPTION(Extents, padding, 0);
  SPOOL_OPTION(Extents, output_padding, 0);
  SPOOL_OPTION(Extents, dilation, 1);
  SPOOL_OPTION(int64_t, groups, 1);
};

Tensor conv1d(const Tensor& x, const Tensor& weight, const ConvFuncOptions& options = {});
Tensor conv2d(const Tensor& x, const Tensor& weight, const ConvFuncOptions& options = {});
Tensor conv_transpose1d(const Tensor& x, const Tensor& weight, const ConvTransposeFuncOptions& options = {});
Tensor conv_transpose2d(const Tensor& x, const Tensor& weight, const ConvTransposeFuncOptions& options = {});

}  // namespace functional
}  // namespace nn

namespace detail {

template <class Self, class Options, size_t Axes>
struct ConvLayer : nn::Module<Self> {
  Options options;
  Tensor weight;  // [out, in / groups, kernel...], or if transposed, [in, out / groups, kernel...]
  Tensor bias;    // [out], or undefined

  explicit ConvLayer(Options settings);
  ConvLayer(int64_t in_channels, int64_t out_channels, const nn::Extents& kernel_size)
      : ConvLayer(Options(in_channels, out_channels, kernel_size)) {}

  Tensor forward(const Tensor& x) const;
  void members(nn::Members& add) { add("weight", weight)("bias", bias); }
};

}  // namespace detail

namespace nn {

SPOOL_LAYER(Conv1d, ConvLayer, ConvOptions, 1);
SPOOL_LAYER(Conv2d, ConvLayer, ConvOptions, 2);
SPOOL_LAYER(ConvTranspose1d, ConvLayer, ConvTransposeOptions, 1);
SPOOL_LAYER(ConvTranspose2d, ConvLayer, ConvTransposeOptions, 2);

}  // namespace nn
}  // namespace spool
