#include <spool/ops/common/rules.h>
#include <spool/ops/neural/moments.h>
#include <spool/ops/ops.h>

namespace spool::detail {
namespace {

Tensor unit_of(const Tensor& x, IntArrayRef dims, double eps) {
  if (x.numel() == 0) return ones({}, x.options());
  return unit_for(amax(x, dims, true) / 2 - amin(x, dims, true) / 2, eps);
}

}  // namespace

Tensor unit_for(const Tensor& spread, double eps) {
  const double least = limits_of(spread.dtype()).least;
  return where(spread > 0, pow(2, -floor(log2(clamp(spread, std::max(std::sqrt(eps), least), 1 / least)))), 1);
}

Moments::Moments(const Tensor& x, IntArrayRef dims, double eps)
    : unit(unit_of(x.detach(), dims, eps)), centred(x * unit) {
  mean = spool::mean(centred.detach(), dims, true);
  centred = centred - mean;
  rest = spool::mean(centred, dims, true);
  centred = centred - rest;
  variance = spool::mean(square(centred), dims, true);
  scale = rsqrt(variance + eps * unit * unit);
}

Tensor Moments::standardised() const { return centred * scale; }

Tensor Moments::gradient(const Tensor& z, const Tensor& dz, IntArrayRef dims) const {
  return (dz - spool::mean(dz, dims, true) - z * spool::mean(dz * z, dims, true)) * scale * unit;
}

void check_norm_arguments(const char* op, const Tensor& x, double eps, std::initializer_list<Input> parameters,
                          IntArrayRef shape) {
  if (!x.is_floating_point()) fail(op, "dtype ", x.dtype(), " is not supported");
  if (!(eps >= 0)) fail(op, "eps is ", eps, ", and not 0 or more");
  for (const Input& each : parameters) {
    if (each->defined() && (!(each->sizes() == shape) || !each->is_floating_point())) {
      fail(op, "an input of shape ", x.sizes(), " needs floating parameters of shape ", shape, ", not ", each->dtype(),
           " ", each->sizes());
    }
  }
}

void check_running_statistics(const char* op, const Tensor& mean, const Tensor& variance, bool is_training) {
  if (mean.defined() != variance.defined() || (!is_training && !mean.defined())) {
    fail(op, "it needs both running statistics, or while training, neither");
  }
  if (is_training && mean.defined() && (is_half(mean.dtype()) || is_half(variance.dtype()))) {
    fail(op, "running statistics of dtypes ", mean.dtype(), " and ", variance.dtype(),
         " would lose their updates; keep them in float32");
  }
}

Tensor dense_or_empty(const Tensor& parameter, const Tensor& x) {
  return parameter.defined() ? contiguous(parameter) : empty({0}, x.options());
}

}  // namespace spool::detail
