// Layers, with LibTorch's options, names of parameters and first values.
#pragma once

#include <spool/nn/module.h>
#include <spool/nn/option.h>
#include <spool/ops/activation.h>
#include <spool/ops/convolution.h>

namespace spool::nn {

/// A list of sizes that owns them: braces, a vector, or one number, which may stand for all.
struct Extents : std::vector<int64_t> {
  Extents() = default;
  Extents(int64_t only) : vector{only} {}
  Extents(std::initializer_list<int64_t> values) : vector(values) {}
  Extents(std::vector<int64_t> values) : vector(std::move(values)) {}
  Extents(const Shape& values) : vector(values.vec()) {}
};

class ConvOptions {
 public:
  ConvOptions(int64_t in_channels, int64_t out_channels, Extents kernel_size)
      : in_channels_(in_channels), out_channels_(out_channels), kernel_size_(std::move(kernel_size)) {}

  SPOOL_OPTION(int64_t, in_channels);
  SPOOL_OPTION(int64_t, out_channels);
  SPOOL_OPTION(Extents, kernel_size);
  SPOOL_OPTION(Extents, stride, 1);
  SPOOL_OPTION(Extents, padding, 0);
  SPOOL_OPTION(Extents, dilation, 1);
  SPOOL_OPTION(int64_t, groups, 1);
  SPOOL_OPTION(bool, bias, true);
};
using Conv1dOptions = ConvOptions;
using Conv2dOptions = ConvOptions;

template <int Axes>
struct Conv : Module<Conv<Axes>> {
  ConvOptions options;
  Tensor weight;  // [out, in / groups, kernel...]
  Tensor bias;    // [out], or undefined

  explicit Conv(ConvOptions settings);
  Conv(int64_t in_channels, int64_t out_channels, const Extents& kernel_size)
      : Conv(ConvOptions(in_channels, out_channels, kernel_size)) {}

  Tensor forward(const Tensor& x) const;
  void members(Members& add) { add("weight", weight)("bias", bias); }
};
using Conv1d = Conv<1>;
using Conv2d = Conv<2>;

class EmbeddingOptions {
 public:
  EmbeddingOptions(int64_t num_embeddings, int64_t embedding_dim)
      : num_embeddings_(num_embeddings), embedding_dim_(embedding_dim) {}

  SPOOL_OPTION(int64_t, num_embeddings);
  SPOOL_OPTION(int64_t, embedding_dim);
  SPOOL_OPTION(std::optional<int64_t>, padding_idx);
};

struct Embedding : Module<Embedding> {
  EmbeddingOptions options;
  Tensor weight;
  int64_t padding_idx = -1;  // a row that starts at zero, and gets no gradient

  explicit Embedding(const EmbeddingOptions& settings);
  Embedding(int64_t num_embeddings, int64_t embedding_dim)
      : Embedding(EmbeddingOptions(num_embeddings, embedding_dim)) {}

  Tensor forward(const Tensor& indices) const;
  void members(Members& add) { add("weight", weight); }
};

class LayerNormOptions {
 public:
  explicit LayerNormOptions(Extents normalized_shape) : normalized_shape_(std::move(normalized_shape)) {}
  explicit LayerNormOptions(std::initializer_list<int64_t> normalized_shape) : normalized_shape_(normalized_shape) {}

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

class BatchNormOptions {
 public:
  BatchNormOptions(int64_t num_features) : num_features_(num_features) {}

  SPOOL_OPTION(int64_t, num_features);
  SPOOL_OPTION(double, eps, 1e-5);
  SPOOL_OPTION(double, momentum, 0.1);
  SPOOL_OPTION(bool, affine, true);
  SPOOL_OPTION(bool, track_running_stats, true);
};

/// For [N, C, ...] of any rank.
struct BatchNorm : Module<BatchNorm> {
  BatchNormOptions options;
  Tensor weight, bias;
  Tensor running_mean, running_var, num_batches_tracked;

  explicit BatchNorm(const BatchNormOptions& settings);

  Tensor forward(const Tensor& x) const;
  void members(Members& add) {
    add("weight", weight)("bias", bias);
    add.running_statistic("running_mean", running_mean).running_statistic("running_var", running_var);
    add.buffer("num_batches_tracked", num_batches_tracked);
  }
};
using BatchNorm1d = BatchNorm;
using BatchNorm2d = BatchNorm;
using BatchNorm1dOptions = BatchNormOptions;
using BatchNorm2dOptions = BatchNormOptions;

class DropoutOptions {
 public:
  DropoutOptions(double p = 0.5) : p_(p) {}
  SPOOL_OPTION(double, p);
};

struct Dropout : Module<Dropout> {
  DropoutOptions options;

  explicit Dropout(DropoutOptions settings = {}) : options(settings) {}
  Tensor forward(const Tensor& x) const { return dropout(x, options.p(), is_training()); }
};

class PoolOptions {
 public:
  explicit PoolOptions(Extents kernel_size) : kernel_size_(std::move(kernel_size)) {}
  explicit PoolOptions(std::initializer_list<int64_t> kernel_size) : kernel_size_(kernel_size) {}

  SPOOL_OPTION(Extents, kernel_size);
  SPOOL_OPTION(Extents, stride);
  SPOOL_OPTION(Extents, padding, 0);
  SPOOL_OPTION(bool, ceil_mode, false);
  SPOOL_OPTION(Extents, dilation, 1);           // for the maximum alone
  SPOOL_OPTION(bool, count_include_pad, true);  // for the average alone
};
using MaxPool2dOptions = PoolOptions;
using AvgPool2dOptions = PoolOptions;

template <bool IsMax>
struct Pool2d : Module<Pool2d<IsMax>> {
  PoolOptions options;

  explicit Pool2d(PoolOptions settings) : options(std::move(settings)) {}
  explicit Pool2d(int64_t kernel_size) : options(kernel_size) {}

  Tensor forward(const Tensor& x) const {
    return IsMax ? max_pool2d(x, options.kernel_size(), options.stride(), options.padding(), options.dilation(),
                              options.ceil_mode())
                 : avg_pool2d(x, options.kernel_size(), options.stride(), options.padding(), options.ceil_mode(),
                              options.count_include_pad());
  }
};
using MaxPool2d = Pool2d<true>;
using AvgPool2d = Pool2d<false>;

template <bool IsLog>
struct SoftmaxAlong : Module<SoftmaxAlong<IsLog>> {
  int64_t dim;

  explicit SoftmaxAlong(int64_t axis) : dim(axis) {}
  Tensor forward(const Tensor& x) const { return IsLog ? x.log_softmax(dim) : x.softmax(dim); }
};
using Softmax = SoftmaxAlong<false>;
using LogSoftmax = SoftmaxAlong<true>;

class LeakyReLUOptions {
  SPOOL_OPTION(double, negative_slope, 0.01);
};

struct LeakyReLU : Module<LeakyReLU> {
  LeakyReLUOptions options;

  explicit LeakyReLU(LeakyReLUOptions settings = {}) : options(settings) {}
  Tensor forward(const Tensor& x) const { return leaky_relu(x, options.negative_slope()); }
};

/// A function with no state, as a layer.
template <auto Function>
struct Stateless : Module<Stateless<Function>> {
  Tensor forward(const Tensor& x) const { return Function(x); }
};

}  // namespace spool::nn

namespace spool::detail {
inline Tensor exact_gelu(const Tensor& x) { return gelu(x); }
inline Tensor flatten_each(const Tensor& x) { return x.flatten(1); }
}  // namespace spool::detail

namespace spool::nn {

using ReLU = Stateless<relu>;
using GELU = Stateless<detail::exact_gelu>;
using SiLU = Stateless<silu>;
using Tanh = Stateless<tanh>;
using Sigmoid = Stateless<sigmoid>;
/// Keeps the first axis.
using Flatten = Stateless<detail::flatten_each>;

}  // namespace spool::nn
