#include <spool/nn/resizing.h>
#include <spool/ops/ops.h>

#include <array>
#include <cmath>

const char* spool::detail::padding_name(PaddingMode mode) {
  return std::array{"constant", "reflect", "replicate", "circular"}[static_cast<size_t>(mode)];
}

namespace spool::nn {

using namespace detail;

namespace {

const char* interpolation_name(Interpolation mode) {
  return std::array{"nearest", "linear", "bilinear", "area"}[static_cast<size_t>(mode.kind)];
}

template <class Options>
std::string window_summary(const Options& options) {
  return concat("kernel_size=", options.kernel_size(),
                ", stride=", options.stride().empty() ? options.kernel_size() : options.stride(),
                ", padding=", options.padding(), options.ceil_mode() ? ", ceil_mode=true" : "");
}

/// The sizes of the axes after [N, C].
Extents interpolated_size(const Tensor& x, const UpsampleOptions& options) {
  const auto axes = static_cast<size_t>(x.dim() - 2);
  const std::vector<double>& factors = options.scale_factor();
  if (options.size().empty() == factors.empty()) fail("interpolate", "give either a size or a scale_factor");
  if (factors.empty()) return options.size().spread(axes, "interpolate", "the size");
  if (factors.size() != 1 && factors.size() != axes)
    fail("interpolate", factors.size(), " scale factors do not fit shape ", x.sizes());
  Extents size;
  for (size_t k = 0; k < axes; ++k) {
    const double factor = factors[k % factors.size()];
    const double length = std::floor(factor * static_cast<double>(x.sizes()[2 + k]));
    if (!(length >= 1 && length < 0x1p62))
      fail("interpolate", "the scale factor ", factor, " gives shape ", x.sizes(), " an axis of length ", length);
    size.push_back(static_cast<int64_t>(length));
  }
  return size;
}

}  // namespace

Tensor functional::pad(const Tensor& x, const PadFuncOptions& options) {
  return spool::pad(x, options.pad(), padding_name(options.mode()),
                    options.value() != 0 ? std::optional(options.value()) : std::nullopt);
}

Tensor functional::max_pool1d(const Tensor& x, const MaxPoolOptions& options) {
  return spool::max_pool1d(x, options.kernel_size(), options.stride(), options.padding(), options.dilation(),
                           options.ceil_mode());
}

Tensor functional::max_pool2d(const Tensor& x, const MaxPoolOptions& options) {
  return spool::max_pool2d(x, options.kernel_size(), options.stride(), options.padding(), options.dilation(),
                           options.ceil_mode());
}

Tensor functional::avg_pool1d(const Tensor& x, const AvgPoolOptions& options) {
  return spool::avg_pool1d(x, options.kernel_size(), options.stride(), options.padding(), options.ceil_mode(),
                           options.count_include_pad());
}

Tensor functional::avg_pool2d(const Tensor& x, const AvgPoolOptions& options) {
  return spool::avg_pool2d(x, options.kernel_size(), options.stride(), options.padding(), options.ceil_mode(),
                           options.count_include_pad());
}

Tensor functional::adaptive_avg_pool1d(const Tensor& x, const AdaptivePoolOptions& options) {
  return spool::adaptive_avg_pool1d(x, options.output_size());
}

Tensor functional::adaptive_avg_pool2d(const Tensor& x, const AdaptivePoolOptions& options) {
  return spool::adaptive_avg_pool2d(x, options.output_size());
}

Tensor functional::adaptive_max_pool1d(const Tensor& x, const AdaptivePoolOptions& options) {
  return std::get<0>(spool::adaptive_max_pool1d(x, options.output_size()));
}

Tensor functional::adaptive_max_pool2d(const Tensor& x, const AdaptivePoolOptions& options) {
  return std::get<0>(spool::adaptive_max_pool2d(x, options.output_size()));
}

Tensor functional::interpolate(const Tensor& x, const UpsampleOptions& options) {
  const OpScope scope("interpolate");
  const Interpolation mode = options.mode();
  const bool is_line = x.dim() == 3;
  if ((!is_line && x.dim() != 4) || mode == (is_line ? kBilinear : Interpolation(kLinear)))
    fail("interpolate", "the mode ", interpolation_name(mode), " does not take shape ", x.sizes());
  const bool aligns = options.align_corners().value_or(false);
  if (aligns && (mode == kNearest || mode == kArea))
    fail("interpolate", "the mode ", interpolation_name(mode), " cannot align corners");
  const Extents size = interpolated_size(x, options);
  if (mode == kArea) return is_line ? spool::adaptive_avg_pool1d(x, size) : spool::adaptive_avg_pool2d(x, size);
  std::optional<double> first;
  std::optional<double> last;
  if (!options.scale_factor().empty() && !options.recompute_scale_factor()) {
    first = options.scale_factor().front();
    last = options.scale_factor().back();
  }
  if (mode == kNearest) return is_line ? upsample_nearest1d(x, size, first) : upsample_nearest2d(x, size, first, last);
  return is_line ? upsample_linear1d(x, size, aligns, first) : upsample_bilinear2d(x, size, aligns, first, last);
}

Tensor functional::pixel_shuffle(const Tensor& x, const PixelShuffleOptions& options) {
  return spool::pixel_shuffle(x, options.upscale_factor());
}

std::string PaddingOptions::summary() const { return concat(padding_); }
std::string MaxPoolOptions::summary() const { return window_summary(*this); }
std::string AvgPoolOptions::summary() const { return window_summary(*this); }
std::string AdaptivePoolOptions::summary() const { return concat(output_size_); }
std::string PixelShuffleOptions::summary() const { return concat(upscale_factor_); }

std::string UpsampleOptions::summary() const {
  std::string factors;
  for (const double factor : scale_factor_) factors += concat(factors.empty() ? "" : ", ", factor);
  return concat(factors.empty() ? concat("size=", size_) : "scale_factor=[" + factors + "]",
                ", mode=", interpolation_name(mode_), align_corners_.value_or(false) ? ", align_corners=true" : "");
}

}  // namespace spool::nn
