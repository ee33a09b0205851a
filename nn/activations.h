// Activations and dropout, as functions of their options and as layers.
#pragma once

#include <spool/nn/layer.h>
#include <spool/ops/activation.h>

namespace spool::nn {

/// With `inplace`, here and below, the result is written into the input.
class ReLUOptions {
 public:
  ReLUOptions(bool inplace = false) : inplace_(inplace) {}
  SPOOL_OPTION(bool, inplace);
};
using ReLU6Options = ReLUOptions;

class LeakyReLUOptions {
 public:
  std::string summary() const;
  SPOOL_OPTION(double, negative_slope, 0.01);
  SPOOL_OPTION(bool, inplace, false);
};

class ELUOptions {
 public:
  std::string summary() const;
  SPOOL_OPTION(double, alpha, 1);
  SPOOL_OPTION(bool, inplace, false);
};

class GELUOptions {
 public:
  std::string summary() const;
  SPOOL_OPTION(std::string, approximate, "none");
};

class SoftplusOptions {
 public:
  std::string summary() const;
  SPOOL_OPTION(double, beta, 1);
  SPOOL_OPTION(double, threshold, 20);
};

class SoftmaxOptions {
 public:
  SoftmaxOptions(int64_t dim) : dim_(dim) {}
  std::string summary() const;
  SPOOL_OPTION(int64_t, dim);
};
using LogSoftmaxOptions = SoftmaxOptions;

class GLUOptions {
 public:
  GLUOptions(int64_t dim = -1) : dim_(dim) {}
  std::string summary() const;
  SPOOL_OPTION(int64_t, dim);
};

class PReLUOptions {
 public:
  std::string summary() const;
  SPOOL_OPTION(int64_t, num_parameters, 1);
  SPOOL_OPTION(double, init, 0.25);
};

class DropoutOptions {
 public:
  DropoutOptions(double p = 0.5) : p_(p) {}
  std::string summary() const;
  SPOOL_OPTION(double, p);
  SPOOL_OPTION(bool, inplace, false);
};
using Dropout2dOptions = DropoutOptions;

namespace functional {

class DropoutFuncOptions {
  SPOOL_OPTION(double, p, 0.5);
  SPOOL_OPTION(bool, training, true);
  SPOOL_OPTION(bool, inplace, false);
};

Tensor relu(const Tensor& x, const ReLUOptions& options = {});
Tensor relu6(const Tensor& x, const ReLU6Options& options = {});
Tensor leaky_relu(const Tensor& x, const LeakyReLUOptions& options = {});
Tensor elu(const Tensor& x, const ELUOptions& options = {});
Tensor gelu(const Tensor& x, const GELUOptions& options = {});
Tensor glu(const Tensor& x, const GLUOptions& options = {});
Tensor softplus(const Tensor& x, const SoftplusOptions& options = {});
Tensor softmax(const Tensor& x, const SoftmaxOptions& options);
Tensor log_softmax(const Tensor& x, const SoftmaxOptions& options);
Tensor dropout(const Tensor& x, const DropoutFuncOptions& options = {});
/// Drops whole channels of [N, C, ...].
Tensor dropout2d(const Tensor& x, const DropoutFuncOptions& options = {});

}  // namespace functional
}  // namespace spool::nn

namespace spool::detail {

template <class Self, Tensor (*Function)(const Tensor&, const nn::functional::DropoutFuncOptions&)>
struct DropoutLayer : LayerWithOptions<Self, nn::DropoutOptions> {
  using LayerWithOptions<Self, nn::DropoutOptions>::LayerWithOptions;

  Tensor forward(const Tensor& x) const {
    auto settings = nn::functional::DropoutFuncOptions().p(this->options.p()).inplace(this->options.inplace());
    return this->naming_errors([&] { return Function(x, settings.training(this->is_training())); });
  }
};

}  // namespace spool::detail

namespace spool::nn {

SPOOL_LAYER(ReLU, FunctionLayer, ReLUOptions, functional::relu);
SPOOL_LAYER(ReLU6, FunctionLayer, ReLU6Options, functional::relu6);
SPOOL_LAYER(LeakyReLU, FunctionLayer, LeakyReLUOptions, functional::leaky_relu);
SPOOL_LAYER(ELU, FunctionLayer, ELUOptions, functional::elu);
SPOOL_LAYER(GELU, FunctionLayer, GELUOptions, functional::gelu);
SPOOL_LAYER(GLU, FunctionLayer, GLUOptions, functional::glu);
SPOOL_LAYER(Softplus, FunctionLayer, SoftplusOptions, functional::softplus);
SPOOL_LAYER(Softmax, FunctionLayer, SoftmaxOptions, functional::softmax);
SPOOL_LAYER(LogSoftmax, FunctionLayer, SoftmaxOptions, functional::log_softmax);
SPOOL_LAYER(SiLU, PlainLayer, silu);
SPOOL_LAYER(SELU, PlainLayer, selu);
SPOOL_LAYER(LogSigmoid, PlainLayer, log_sigmoid);
SPOOL_LAYER(Hardsigmoid, PlainLayer, hardsigmoid);
SPOOL_LAYER(Mish, PlainLayer, mish);
SPOOL_LAYER(Hardswish, PlainLayer, hardswish);
SPOOL_LAYER(Tanh, PlainLayer, tanh);
SPOOL_LAYER(Sigmoid, PlainLayer, sigmoid);
SPOOL_LAYER(Dropout, DropoutLayer, functional::dropout);
SPOOL_LAYER(Dropout2d, DropoutLayer, functional::dropout2d);

/// A leaky ReLU that learns its slope: one, or one for each channel of [N, C, ...].
struct PReLU : Module<PReLU> {
  PReLUOptions options;
  Tensor weight;

  explicit PReLU(const PReLUOptions& settings);
  PReLU() : PReLU(PReLUOptions()) {}

  Tensor forward(const Tensor& x) const;
  void members(Members& add) { add("weight", weight); }
};
using PReLUImpl = PReLU;

}  // namespace spool::nn
