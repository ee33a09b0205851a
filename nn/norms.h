// Layers that standardise their input.
#pragma once

#include <spool/nn/layer.h>

namespace spool::nn {

class LayerNormOptions {
 public:
  explicit LayerNormOptions(Extents normalized_shape) : normalized_shape_(std::move(normalized_shape)) {}
  explicit LayerNormOptions(std::initializer_list<int64_t> normalized_shape) : normalized_shape_(normalized_shape) {}
  std::string summary() const;

  SPOOL_OPTION(Extents, normalized_shape);
  SPOOL_OPTION(double, eps, 1e-5);
  SPOOL_OPTION(bool, elementwise_affine, true);
};

struct LayerNorm : Module<LayerNorm> {
  LayerNormOptions options;
  Tensor weight, bias;

  explicit LayerNorm(LayerNormOptions settings);
  explicit LayerNorm(const Extents& normalized_shape) : LayerNorm(LayerNormOptions(normalized_shape)) {}
  explicit LayerNorm(std::initializer_list<int64_t> normalized_shape) : LayerNorm(LayerNormOptions(normalized_shape)) {}

  Tensor forward(const Tensor& x) const;
  void members(Members& add) { add("weight", weight)("bias", bias); }
};
using LayerNormImpl = LayerNorm;

class RMSNormOptions {
 public:
  explicit RMSNormOptions(Extents normalized_shape) : normalized_shape_(std::move(normalized_shape)) {}
  explicit RMSNormOptions(std::initializer_list<int64_t> normalized_shape) : normalized_shape_(normalized_shape) {}
  std::string summary() const;

  SPOOL_OPTION(Extents, normalized_shape);
  SPOOL_OPTION(std::optional<double>, eps);
  SPOOL_OPTION(bool, elementwise_affine, true);
};

struct RMSNorm : Module<RMSNorm> {
  RMSNormOptions options;
  Tensor weight;

  explicit RMSNorm(RMSNormOptions settings);
  explicit RMSNorm(const Extents& normalized_shape) : RMSNorm(RMSNormOptions(normalized_shape)) {}
  explicit RMSNorm(std::initializer_list<int64_t> normalized_shape) : RMSNorm(RMSNormOptions(normalized_shape)) {}

  Tensor forward(const Tensor& x) const;
  void members(Members& add) { add("weight", weight); }
};

class GroupNormOptions {
 public:
  GroupNormOptions(int64_t num_groups, int64_t num_channels) : num_groups_(num_groups), num_channels_(num_channels) {}
  std::string summary() const;

  SPOOL_OPTION(int64_t, num_groups);
  SPOOL_OPTION(int64_t, num_channels);
  SPOOL_OPTION(double, eps, 1e-5);
  SPOOL_OPTION(bool, affine, true);
};

struct GroupNorm : Module<GroupNorm> {
  GroupNormOptions options;
  Tensor weight, bias;

  explicit GroupNorm(const GroupNormOptions& settings);
  GroupNorm(int64_t num_groups, int64_t num_channels) : GroupNorm(GroupNormOptions(num_groups, num_channels)) {}

  Tensor forward(const Tensor& x) const;
  void members(Members& add) { add("weight", weight)("bias", bias); }
};
using GroupNormImpl = GroupNorm;

class BatchNormOptions {
 public:
  BatchNormOptions(int64_t num_features) : num_features_(num_features) {}
  std::string summary() const;

  SPOOL_OPTION(int64_t, num_features);
  SPOOL_OPTION(double, eps, 1e-5);
  /// With none, the running statistics are the plain mean over all batches so far.
  SPOOL_OPTION(std::optional<double>, momentum, 0.1);
  SPOOL_OPTION(bool, affine, true);
  SPOOL_OPTION(bool, track_running_stats, true);
};
using BatchNorm1dOptions = BatchNormOptions;
using BatchNorm2dOptions = BatchNormOptions;
using BatchNorm3dOptions = BatchNormOptions;

class InstanceNormOptions {
 public:
  InstanceNormOptions(int64_t num_features) : num_features_(num_features) {}
  std::string summary() const;

  SPOOL_OPTION(int64_t, num_features);
  SPOOL_OPTION(double, eps, 1e-5);
  SPOOL_OPTION(double, momentum, 0.1);
  SPOOL_OPTION(bool, affine, false);
  SPOOL_OPTION(bool, track_running_stats, false);
};
using InstanceNorm1dOptions = InstanceNormOptions;
using InstanceNorm2dOptions = InstanceNormOptions;

}  // namespace spool::nn

namespace spool::detail {

/// The tensors of a layer that standardises each channel.
struct ChannelTensors {
  Tensor weight, bias;
  Tensor running_mean, running_var, num_batches_tracked;

  ChannelTensors(const char* op, int64_t channels, bool is_affine, bool has_statistics);

 protected:
  void add_to(nn::Members& add);
  Tensor over_batch(const Tensor& x, const nn::BatchNormOptions& options, bool is_training, int64_t axes) const;
  Tensor over_instances(const Tensor& x, const nn::InstanceNormOptions& options, bool is_training, int64_t axes) const;
};

/// `Axes` come after [N, C]. A batch norm with none takes any rank.
template <class Self, class Options, int64_t Axes = 0>
struct ChannelNorm : nn::Module<Self>, ChannelTensors {
  static constexpr bool kIsOverBatch = std::same_as<Options, nn::BatchNormOptions>;

  Options options;

  explicit ChannelNorm(const Options& settings)
      : ChannelTensors(kIsOverBatch ? "BatchNorm" : "InstanceNorm", settings.num_features(), settings.affine(),
                       settings.track_running_stats()),
        options(settings) {}

  Tensor forward(const Tensor& x) const {
    return this->naming_errors([&] {
      if constexpr (kIsOverBatch) {
        return over_batch(x, options, this->is_training(), Axes);
      } else {
        return over_instances(x, options, this->is_training(), Axes);
      }
    });
  }
  void members(nn::Members& add) { add_to(add); }
};

}  // namespace spool::detail

namespace spool::nn {

SPOOL_LAYER(BatchNorm, ChannelNorm, BatchNormOptions);
SPOOL_LAYER(BatchNorm1d, ChannelNorm, BatchNormOptions, 1);
SPOOL_LAYER(BatchNorm2d, ChannelNorm, BatchNormOptions, 2);
SPOOL_LAYER(BatchNorm3d, ChannelNorm, BatchNormOptions, 3);
SPOOL_LAYER(InstanceNorm1d, ChannelNorm, InstanceNormOptions, 1);
SPOOL_LAYER(InstanceNorm2d, ChannelNorm, InstanceNormOptions, 2);

}  // namespace spool::nn
