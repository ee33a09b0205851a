#include <spool/core/grad_mode.h>
#include <spool/nn/optimizers.h>
#include <spool/ops/ops.h>
#include <spool/ops/rules.h>

#include <cmath>
#include <limits>
#include <unordered_set>

namespace spool::optim {

using namespace detail;

namespace {

void check_range(const char* optimizer, const char* option, double value,
                 double below = std::numeric_limits<double>::infinity()) {
  if (!(value >= 0 && value < below)) fail(optimizer, option, " is ", value, ", not in [0, ", below, ")");
}

/// Zeros at first. The state follows a parameter that has moved, and is float32 for a 16-bit one.
const View* state_for(const Tensor& parameter, Tensor& state) {
  const TensorOptions options = parameter.options().dtype(compute_dtype(parameter.dtype()));
  state = state.defined() ? to(state, options) : zeros(parameter.sizes(), options);
  return view_of(state);
}

}  // namespace

Optimizer::Optimizer(const char* name, Tensors parameters, double lr)
    : name_(name), parameters_(std::move(parameters)) {
  if (parameters_.empty()) fail(name, "the list of parameters is empty");
  set_lr(lr);
  std::unordered_set<const TensorImpl*> seen;
  for (const Tensor& parameter : parameters_) {
    const size_t index = seen.size();
    if (!seen.insert(&parameter.impl(name)).second) fail(name, "parameter ", index, " is in the list twice");
    if (!parameter.is_leaf())
      fail(name, "parameter ", index, " is the result of an op, not a leaf; detach() it and call requires_grad_()");
    if (is_integral(parameter.dtype())) fail(name, "parameter ", index, " has dtype ", parameter.dtype());
  }
}

void Optimizer::set_lr(double lr) {
  check_range(name_, "the learning rate", lr);
  lr_ = lr;
}

void Optimizer::zero_grad(bool set_to_none) {
  for (const Tensor& parameter : parameters_) {
    Leaf* leaf = parameter.impl().leaf.get();
    if (leaf == nullptr) continue;
    const std::lock_guard lock(leaf->mutex);
    leaf->grad = set_to_none || !leaf->grad.defined() ? Tensor() : leaf->grad.detach().zero_();
  }
}

void Optimizer::step() {
  const NoGradGuard off_the_tape;
  const OpScope scope(name_);
  Tensors gradients;
  for (const Tensor& parameter : parameters_) {  // all are checked before any is changed
    const Tensor& g = gradients.emplace_back(parameter.grad());
    if (!g.defined()) continue;
    check_writable(name_, parameter, {});
    if (g.sizes() != parameter.sizes() || g.dtype() != parameter.dtype() || g.device() != parameter.device()) {
      fail(name_, "parameter ", gradients.size() - 1, " is ", parameter.dtype(), " ", parameter.sizes(), " on ",
           parameter.device(), ", but its gradient is ", g.dtype(), " ", g.sizes(), " on ", g.device());
    }
  }
  const auto reals = [](const Tensor& x) { return x.is_complex() ? view_as_real(x) : x; };
  for (size_t index = 0; index < parameters_.size(); ++index) {
    if (!gradients[index].defined()) continue;
    update(index, reals(parameters_[index]), reals(gradients[index]));
    parameters_[index].impl().storage->mark_written();
  }
}

SGD::SGD(Tensors parameters, const SGDOptions& options)
    : Optimizer("SGD", std::move(parameters), options.lr()), options_(options), velocities_(this->parameters().size()) {
  check_range("SGD", "momentum", options.momentum());
  check_range("SGD", "dampening", options.dampening());
  check_range("SGD", "weight_decay", options.weight_decay());
  if (options.nesterov() && (options.momentum() == 0 || options.dampening() != 0)) {
    fail("SGD", "nesterov needs momentum and no dampening, not ", options.momentum(), " and ", options.dampening());
  }
}

void SGD::update(size_t index, const Tensor& parameter, const Tensor& gradient) {
  Tensor& velocity = velocities_[index];
  const double dampening = velocity.defined() ? options_.dampening() : 0;  // the first velocity is the gradient itself
  const View* state = options_.momentum() != 0 ? state_for(parameter, velocity) : nullptr;
  launch("SGD", KernelId::kSgd, parameter.dtype(), {view_of(parameter), state},
         {view_of(parameter), state != nullptr ? state : view_of(gradient), view_of(gradient),
          view_of(number("SGD", lr(), parameter))},
         {{options_.nesterov() ? 1 : 0}, {options_.momentum(), dampening, options_.weight_decay()}});
}

Adam::Adam(Tensors parameters, const AdamOptions& options)
    : Optimizer("Adam", std::move(parameters), options.lr()), options_(options), moments_(this->parameters().size()) {
  check_range("Adam", "beta1", std::get<0>(options.betas()), 1);
  check_range("Adam", "beta2", std::get<1>(options.betas()), 1);
  check_range("Adam", "eps", options.eps());
  check_range("Adam", "weight_decay", options.weight_decay());
}

void Adam::update(size_t index, const Tensor& parameter, const Tensor& gradient) {
  Moments& moments = moments_[index];
  const View* mean = state_for(parameter, moments.mean);
  const View* square = state_for(parameter, moments.square);
  const auto steps = static_cast<double>(++moments.steps);
  const auto [beta1, beta2] = options_.betas();
  const Tensor step_size = number("Adam", lr() / (1 - std::pow(beta1, steps)), parameter);
  const Tensor root_scale = number("Adam", 1 / std::sqrt(1 - std::pow(beta2, steps)), parameter);
  launch("Adam", KernelId::kAdam, parameter.dtype(), {view_of(parameter), mean, square},
         {view_of(parameter), mean, square, view_of(gradient), view_of(step_size), view_of(root_scale)},
         {{}, {beta1, beta2, options_.eps(), options_.weight_decay()}});
}

}  // namespace spool::optim
