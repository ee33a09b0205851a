#pragma once

#include <spool/core/tensor.h>

namespace spool::nn {

class LinearOptions {
 public:
  LinearOptions(int64_t in_features, int64_t out_features) : in_features_(in_features), out_features_(out_features) {}

  LinearOptions& bias(bool value) {
    bias_ = value;
    return *this;
  }

  int64_t in_features() const { return in_features_; }
  int64_t out_features() const { return out_features_; }
  bool bias() const { return bias_; }

 private:
  int64_t in_features_;
  int64_t out_features_;
  bool bias_ = true;
};

/// x weight' + bias. A plain value: a copy shares the weights.
struct Linear {
  Tensor weight;  // [out, in]
  Tensor bias;    // [out], or undefined

  /// Both start uniform within 1 / sqrt(in_features) of zero, as in LibTorch.
  explicit Linear(const LinearOptions& sizes, const TensorOptions& options = {});
  Linear(int64_t in_features, int64_t out_features, const TensorOptions& options = {})
      : Linear(LinearOptions(in_features, out_features), options) {}

  Tensor forward(const Tensor& x) const;
  Tensor operator()(const Tensor& x) const { return forward(x); }
  Tensors parameters() const;

  /// Moves the parameters and their gradients to a device or dtype, in place: every handle to them follows.
  const Linear& to(const TensorOptions& options) const;
};

}  // namespace spool::nn
