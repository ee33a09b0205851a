// Work on all of a model's parameters at once.
#pragma once

#include <spool/core/tensor.h>

namespace spool::nn::utils {

/// Scales the gradients in place, so that their joint norm is at most `max_norm`. Returns that norm as it was. Reading
/// it makes the host wait for a GPU.
double clip_grad_norm_(const Tensors& parameters, double max_norm, double norm_type = 2,
                       bool error_if_nonfinite = false);
template <std::same_as<Tensor> One>
double clip_grad_norm_(const One& parameter, double max_norm, double norm_type = 2, bool error_if_nonfinite = false) {
  return clip_grad_norm_(Tensors{parameter}, max_norm, norm_type, error_if_nonfinite);
}
/// The same, with the norm as a float64 tensor. So the host does not wait.
Tensor clip_gradients_(const Tensors& parameters, double max_norm, double norm_type = 2);
void clip_grad_value_(const Tensors& parameters, double clip_value);

/// Their elements, one after another, on the tape.
Tensor parameters_to_vector(const Tensors& parameters);
/// Copies such a vector back, in place.
void vector_to_parameters(const Tensor& vector, const Tensors& parameters);

}  // namespace spool::nn::utils

namespace spool {
using nn::utils::clip_grad_norm_;
using nn::utils::clip_grad_value_;
using nn::utils::clip_gradients_;
using nn::utils::parameters_to_vector;
using nn::utils::vector_to_parameters;
}  // namespace spool
