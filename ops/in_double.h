#pragma once

#include <spool/ops/copy.h>
#include <spool/ops/rules.h>

namespace spool::detail {

/// `compute(inputs in float64, dtype)`, rounded to the dtype that the inputs promote to.
template <class Compute>
Tensor in_double(const char* name, std::initializer_list<Input> inputs, const Compute& compute) {
  const OpScope scope(name);
  Tensors wide;
  for (const Input& input : inputs) {
    if (input->is_complex()) fail(name, "dtype ", input->dtype(), " is not supported");
    wide.push_back(to(*input, kFloat64));
  }
  const Dtype promoted = result_dtype(inputs);
  const Dtype dtype = is_integral(promoted) ? get_default_dtype() : promoted;
  return to(compute(wide, dtype), dtype);
}

}  // namespace spool::detail
