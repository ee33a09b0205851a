// The losses, as functions of their options and as layers.
#pragma once

#include <spool/nn/layer.h>
#include <spool/nn/losses.h>

namespace spool {

inline constexpr Reduction::Kind kNone = Reduction::None;
inline constexpr Reduction::Kind kMean = Reduction::Mean;
inline constexpr Reduction::Kind kSum = Reduction::Sum;
/// For KLDivLoss alone: the sum, over the length of the first axis.
inline constexpr auto kBatchMean = static_cast<Reduction::Kind>(Reduction::Sum + 1);

namespace nn {

class MSELossOptions {
 public:
  MSELossOptions(Reduction::Kind reduction = kMean) : reduction_(reduction) {}
  SPOOL_OPTION(Reduction::Kind, reduction);
};
using L1LossOptions = MSELossOptions;

class SmoothL1LossOptions {
 public:
  SmoothL1LossOptions(Reduction::Kind reduction = kMean) : reduction_(reduction) {}
  SPOOL_OPTION(Reduction::Kind, reduction);
  SPOOL_OPTION(double, beta, 1);
};

class HuberLossOptions {
 public:
  HuberLossOptions(Reduction::Kind reduction = kMean) : reduction_(reduction) {}
  SPOOL_OPTION(Reduction::Kind, reduction);
  SPOOL_OPTION(double, delta, 1);
};

class KLDivLossOptions {
 public:
  KLDivLossOptions(Reduction::Kind reduction = kMean) : reduction_(reduction) {}
  SPOOL_OPTION(Reduction::Kind, reduction);
  SPOOL_OPTION(bool, log_target, false);
};

class NLLLossOptions {
  SPOOL_OPTION(Reduction::Kind, reduction, kMean);
  SPOOL_OPTION(Tensor, weight);
  SPOOL_OPTION(int64_t, ignore_index, -100);
};

class CrossEntropyLossOptions {
  SPOOL_OPTION(Reduction::Kind, reduction, kMean);
  SPOOL_OPTION(Tensor, weight);
  SPOOL_OPTION(int64_t, ignore_index, -100);
  SPOOL_OPTION(double, label_smoothing, 0);
};

class BCELossOptions {
  SPOOL_OPTION(Reduction::Kind, reduction, kMean);
  SPOOL_OPTION(Tensor, weight);
};

class BCEWithLogitsLossOptions {
  SPOOL_OPTION(Reduction::Kind, reduction, kMean);
  SPOOL_OPTION(Tensor, weight);
  SPOOL_OPTION(Tensor, pos_weight);
};

namespace functional {

Tensor mse_loss(const Tensor& input, const Tensor& target, const MSELossOptions& options = {});
Tensor l1_loss(const Tensor& input, const Tensor& target, const L1LossOptions& options = {});
Tensor smooth_l1_loss(const Tensor& input, const Tensor& target, const SmoothL1LossOptions& options = {});
Tensor huber_loss(const Tensor& input, const Tensor& target, const HuberLossOptions& options = {});
Tensor kl_div(const Tensor& input, const Tensor& target, const KLDivLossOptions& options = {});
Tensor nll_loss(const Tensor& input, const Tensor& target, const NLLLossOptions& options = {});
Tensor cross_entropy(const Tensor& input, const Tensor& target, const CrossEntropyLossOptions& options = {});
Tensor binary_cross_entropy(const Tensor& input, const Tensor& target, const BCELossOptions& options = {});
Tensor binary_cross_entropy_with_logits(const Tensor& input, const Tensor& target,
                                        const BCEWithLogitsLossOptions& options = {});

}  // namespace functional
}  // namespace nn

namespace detail {

template <class Self, class Options, Tensor (*Function)(const Tensor&, const Tensor&, const Options&)>
struct LossLayer : LayerWithOptions<Self, Options> {
  using LayerWithOptions<Self, Options>::LayerWithOptions;

  Tensor forward(const Tensor& input, const Tensor& target) const {
    return this->naming_errors([&] { return Function(input, target, this->options); });
  }

  /// The weights are buffers, so that `to` moves them.
  void members([[maybe_unused]] nn::Members& add) {
    if constexpr (requires(Options given) { given.weight(); })
      add.buffer("weight", const_cast<Tensor&>(this->options.weight()));
    if constexpr (requires(Options given) { given.pos_weight(); })
      add.buffer("pos_weight", const_cast<Tensor&>(this->options.pos_weight()));
  }
};

}  // namespace detail

namespace nn {

SPOOL_LAYER(MSELoss, LossLayer, MSELossOptions, functional::mse_loss);
SPOOL_LAYER(L1Loss, LossLayer, L1LossOptions, functional::l1_loss);
SPOOL_LAYER(SmoothL1Loss, LossLayer, SmoothL1LossOptions, functional::smooth_l1_loss);
SPOOL_LAYER(HuberLoss, LossLayer, HuberLossOptions, functional::huber_loss);
SPOOL_LAYER(KLDivLoss, LossLayer, KLDivLossOptions, functional::kl_div);
SPOOL_LAYER(NLLLoss, LossLayer, NLLLossOptions, functional::nll_loss);
SPOOL_LAYER(CrossEntropyLoss, LossLayer, CrossEntropyLossOptions, functional::cross_entropy);
SPOOL_LAYER(BCELoss, LossLayer, BCELossOptions, functional::binary_cross_entropy);
SPOOL_LAYER(BCEWithLogitsLoss, LossLayer, BCEWithLogitsLossOptions, functional::binary_cross_entropy_with_logits);

}  // namespace nn
}  // namespace spool
