// LibTorch's nn::functional. A function that a layer calls is declared beside that layer, and takes its options.
#pragma once

#include <spool/nn/activations.h>
#include <spool/nn/convolutions.h>
#include <spool/nn/loss_layers.h>
#include <spool/ops/indexing.h>
#include <spool/ops/matmul.h>

namespace spool::nn::functional {

using spool::hardswish;
using spool::linear;
using spool::mish;
using spool::one_hot;
using spool::prelu;
using spool::selu;
using spool::silu;

using ReLUFuncOptions = ReLUOptions;
using ReLU6FuncOptions = ReLU6Options;
using LeakyReLUFuncOptions = LeakyReLUOptions;
using ELUFuncOptions = ELUOptions;
using GELUFuncOptions = GELUOptions;
using GLUFuncOptions = GLUOptions;
using SoftplusFuncOptions = SoftplusOptions;
using SoftmaxFuncOptions = SoftmaxOptions;
using LogSoftmaxFuncOptions = SoftmaxOptions;
using Dropout2dFuncOptions = DropoutFuncOptions;

using Conv1dFuncOptions = ConvFuncOptions;
using Conv2dFuncOptions = ConvFuncOptions;
using ConvTranspose1dFuncOptions = ConvTransposeFuncOptions;
using ConvTranspose2dFuncOptions = ConvTransposeFuncOptions;
using MaxPool1dFuncOptions = MaxPoolOptions;
using MaxPool2dFuncOptions = MaxPoolOptions;
using AvgPool1dFuncOptions = AvgPoolOptions;
using AvgPool2dFuncOptions = AvgPoolOptions;
using AdaptiveAvgPool1dFuncOptions = AdaptivePoolOptions;
using AdaptiveAvgPool2dFuncOptions = AdaptivePoolOptions;
using AdaptiveMaxPool1dFuncOptions = AdaptivePoolOptions;
using AdaptiveMaxPool2dFuncOptions = AdaptivePoolOptions;
using InterpolateFuncOptions = UpsampleOptions;
using PixelShuffleFuncOptions = PixelShuffleOptions;

using MSELossFuncOptions = MSELossOptions;
using L1LossFuncOptions = L1LossOptions;
using SmoothL1LossFuncOptions = SmoothL1LossOptions;
using HuberLossFuncOptions = HuberLossOptions;
using KLDivFuncOptions = KLDivLossOptions;
using NLLLossFuncOptions = NLLLossOptions;
using CrossEntropyFuncOptions = CrossEntropyLossOptions;
using BinaryCrossEntropyFuncOptions = BCELossOptions;
using BinaryCrossEntropyWithLogitsFuncOptions = BCEWithLogitsLossOptions;

class NormalizeFuncOptions {
  SPOOL_OPTION(double, p, 2);
  SPOOL_OPTION(int64_t, dim, 1);
  SPOOL_OPTION(double, eps, 1e-12);
};

class CosineSimilarityFuncOptions {
  SPOOL_OPTION(int64_t, dim, 1);
  SPOOL_OPTION(double, eps, 1e-8);
};

class LayerNormFuncOptions {
 public:
  LayerNormFuncOptions(Extents normalized_shape) : normalized_shape_(std::move(normalized_shape)) {}
  LayerNormFuncOptions(std::initializer_list<int64_t> normalized_shape) : normalized_shape_(normalized_shape) {}

  SPOOL_OPTION(Extents, normalized_shape);
  SPOOL_OPTION(Tensor, weight);
  SPOOL_OPTION(Tensor, bias);
  SPOOL_OPTION(double, eps, 1e-5);
};

class GroupNormFuncOptions {
 public:
  GroupNormFuncOptions(int64_t num_groups) : num_groups_(num_groups) {}

  SPOOL_OPTION(int64_t, num_groups);
  SPOOL_OPTION(Tensor, weight);
  SPOOL_OPTION(Tensor, bias);
  SPOOL_OPTION(double, eps, 1e-5);
};

/// x over its norm along `dim`, or over `eps` where that is more.
Tensor normalize(const Tensor& x, const NormalizeFuncOptions& options = {});
Tensor cosine_similarity(const Tensor& a, const Tensor& b, const CosineSimilarityFuncOptions& options = {});
inline Tensor logsigmoid(const Tensor& x) { return log_sigmoid(x); }
Tensor layer_norm(const Tensor& x, const LayerNormFuncOptions& options);
Tensor group_norm(const Tensor& x, const GroupNormFuncOptions& options);

}  // namespace spool::nn::functional
