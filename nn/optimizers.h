// Optimizers, with LibTorch's options and defaults. Each step is one fused pass over each parameter.
#pragma once

#include <spool/core/tensor.h>

#include <tuple>
#include <vector>

namespace spool::optim {

class Optimizer {
 public:
  virtual ~Optimizer() = default;

  /// Updates every parameter that has a gradient.
  void step();

  /// Drops the gradients, or else fills them with zeros.
  void zero_grad(bool set_to_none = true);

  const Tensors& parameters() const { return parameters_; }
  double lr() const { return lr_; }
  void set_lr(double lr);

 protected:
  /// The parameters must be distinct real or complex leaves.
  Optimizer(const char* name, Tensors parameters, double lr);
  Optimizer(Optimizer&&) = default;
  Optimizer& operator=(Optimizer&&) = default;

 private:
  /// A complex parameter and its gradient come as pairs of reals.
  virtual void update(size_t index, const Tensor& parameter, const Tensor& gradient) = 0;

  const char* name_;
  Tensors parameters_;
  double lr_ = 0;
};

class SGDOptions {
 public:
  SGDOptions(double lr) : lr_(lr) {}

  SGDOptions& lr(double value) { return set(lr_, value); }
  SGDOptions& momentum(double value) { return set(momentum_, value); }
  SGDOptions& dampening(double value) { return set(dampening_, value); }
  SGDOptions& weight_decay(double value) { return set(weight_decay_, value); }
  SGDOptions& nesterov(bool value) { return set(nesterov_, value); }

  double lr() const { return lr_; }
  double momentum() const { return momentum_; }
  double dampening() const { return dampening_; }
  double weight_decay() const { return weight_decay_; }
  bool nesterov() const { return nesterov_; }

 private:
  template <class T>
  SGDOptions& set(T& field, T value) {
    field = value;
    return *this;
  }

  double lr_;
  double momentum_ = 0;
  double dampening_ = 0;
  double weight_decay_ = 0;
  bool nesterov_ = false;
};

class SGD : public Optimizer {
 public:
  SGD(Tensors parameters, const SGDOptions& options);

 private:
  void update(size_t index, const Tensor& parameter, const Tensor& gradient) override;

  SGDOptions options_;
  Tensors velocities_;
};

class AdamOptions {
 public:
  AdamOptions(double lr = 1e-3) : lr_(lr) {}

  AdamOptions& lr(double value) { return set(lr_, value); }
  AdamOptions& betas(std::tuple<double, double> value) { return set(betas_, value); }
  AdamOptions& eps(double value) { return set(eps_, value); }
  AdamOptions& weight_decay(double value) { return set(weight_decay_, value); }

  double lr() const { return lr_; }
  std::tuple<double, double> betas() const { return betas_; }
  double eps() const { return eps_; }
  double weight_decay() const { return weight_decay_; }

 private:
  template <class T>
  AdamOptions& set(T& field, T value) {
    field = value;
    return *this;
  }

  double lr_;
  std::tuple<double, double> betas_{0.9, 0.999};
  double eps_ = 1e-8;
  double weight_decay_ = 0;
};

class Adam : public Optimizer {
 public:
  explicit Adam(Tensors parameters, const AdamOptions& options = {});

 private:
  struct Moments {
    Tensor mean, square;
    int64_t steps = 0;
  };

  void update(size_t index, const Tensor& parameter, const Tensor& gradient) override;

  AdamOptions options_;
  std::vector<Moments> moments_;
};

}  // namespace spool::optim
