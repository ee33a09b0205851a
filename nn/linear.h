#pragma once

#include <spool/nn/module.h>
#include <spool/nn/option.h>

namespace spool::nn {

class LinearOptions {
 public:
  LinearOptions(int64_t in_features, int64_t out_features) : in_features_(in_features), out_features_(out_features) {}

  std::string summary() const;

  SPOOL_OPTION(int64_t, in_features);
  SPOOL_OPTION(int64_t, out_features);
  SPOOL_OPTION(bool, bias, true);
};

/// x weight' + bias.
struct Linear : Module<Linear> {
  LinearOptions options;
  Tensor weight;  // [out, in]
  Tensor bias;    // [out], or undefined

  /// Both start uniform within 1 / sqrt(in_features) of zero, as in LibTorch.
  explicit Linear(const LinearOptions& sizes, const TensorOptions& kind = {});
  Linear(int64_t in_features, int64_t out_features, const TensorOptions& kind = {})
      : Linear(LinearOptions(in_features, out_features), kind) {}

  Tensor forward(const Tensor& x) const;
  void members(Members& add) { add("weight", weight)("bias", bias); }
};
using LinearImpl = Linear;

}  // namespace spool::nn

namespace spool::detail {

/// A parameter that is uniform within 1 / sqrt(fan_in) of zero.
Tensor initial_weights(IntArrayRef shape, int64_t fan_in, const TensorOptions& options);

}  // namespace spool::detail
