#include <spool/core/grad_mode.h>
#include <spool/nn/norms.h>
#include <spool/ops/ops.h>

namespace spool::detail {

ChannelTensors::ChannelTensors(const char* op, int64_t channels, bool is_affine, bool has_statistics) {
  const OpScope scope(op);
  if (is_affine) {
    weight = ones(channels).requires_grad_();
    bias = zeros(channels).requires_grad_();
  }
  if (has_statistics) {
    running_mean = zeros(channels);
    running_var = ones(channels);
    num_batches_tracked = zeros({}, kInt64);
  }
}

void ChannelTensors::add_to(nn::Members& add) {
  add("weight", weight)("bias", bias);
  add.running_statistic("running_mean", running_mean).running_statistic("running_var", running_var);
  add.buffer("num_batches_tracked", num_batches_tracked);
}

Tensor ChannelTensors::over_batch(const Tensor& x, const nn::BatchNormOptions& options, bool is_training,
                                  int64_t axes) const {
  const OpScope scope("batch_norm");
  // A convolution takes an image with no batch, whose rows would pass for channels here.
  if (axes > 0 && x.dim() != axes + 2 && (axes > 1 || x.dim() != 2))
    fail("batch_norm", "shape ", x.sizes(), " is not [N, C] and ", axes == 1 ? "at most " : "", axes, " more");
  const bool tracks = is_training && running_mean.defined();
  const std::optional<double> momentum = options.momentum();
  if (momentum || !tracks) {
    Tensor y = batch_norm(x, weight, bias, running_mean, running_var, is_training || !running_mean.defined(),
                          momentum.value_or(0), options.eps());
    if (tracks) num_batches_tracked.add_(1);
    return y;
  }
  // The momentum is 1 / count, which stays a tensor so that the host need not read it.
  const Tensor batch_mean = running_mean.clone();
  const Tensor batch_var = running_var.clone();
  Tensor y = batch_norm(x, weight, bias, batch_mean, batch_var, true, 1, options.eps());
  const Tensor share = reciprocal(num_batches_tracked.add_(1).to(running_mean.dtype()));
  running_mean.copy_(lerp(running_mean, batch_mean, share));
  running_var.copy_(lerp(running_var, batch_var, share));
  return y;
}

Tensor ChannelTensors::over_instances(const Tensor& x, const nn::InstanceNormOptions& options, bool is_training,
                                      int64_t axes) const {
  const bool has_batch = x.dim() == axes + 2;
  if (!has_batch && x.dim() != axes + 1)
    fail("instance_norm", "shape ", x.sizes(), " is not [N, C] or [C] and ", axes, " more axes");
  const Tensor y = instance_norm(has_batch ? x : unsqueeze(x, 0), weight, bias, running_mean, running_var,
                                 is_training || !running_mean.defined(), options.momentum(), options.eps());
  return has_batch ? y : squeeze(y, 0);
}

}  // namespace spool::detail

namespace spool::nn {

using namespace detail;

LayerNorm::LayerNorm(LayerNormOptions settings) : options(std::move(settings)) {
  const OpScope scope("LayerNorm");
  if (!options.elementwise_affine()) return;
  weight = ones(options.normalized_shape()).requires_grad_();
  bias = zeros(options.normalized_shape()).requires_grad_();
}

Tensor LayerNorm::forward(const Tensor& x) const {
  return naming_errors([&] { return layer_norm(x, options.normalized_shape(), weight, bias, options.eps()); });
}

RMSNorm::RMSNorm(RMSNormOptions settings) : options(std::move(settings)) {
  const OpScope scope("RMSNorm");
  if (options.elementwise_affine()) weight = ones(options.normalized_shape()).requires_grad_();
}

Tensor RMSNorm::forward(const Tensor& x) const {
  return naming_errors([&] { return rms_norm(x, options.normalized_shape(), weight, options.eps()); });
}

GroupNorm::GroupNorm(const GroupNormOptions& settings) : options(settings) {
  const OpScope scope("GroupNorm");
  if (options.num_groups() < 1 || options.num_channels() % options.num_groups() != 0)
    fail("GroupNorm", options.num_channels(), " channels do not divide into ", options.num_groups(), " groups");
  if (!options.affine()) return;
  weight = ones(options.num_channels()).requires_grad_();
  bias = zeros(options.num_channels()).requires_grad_();
}

Tensor GroupNorm::forward(const Tensor& x) const {
  return naming_errors([&] { return group_norm(x, options.num_groups(), weight, bias, options.eps()); });
}

std::string LayerNormOptions::summary() const { return concat(normalized_shape_, ", eps=", eps_); }
std::string RMSNormOptions::summary() const { return concat(normalized_shape_, eps_ ? concat(", eps=", *eps_) : ""); }
std::string GroupNormOptions::summary() const { return concat(num_groups_, ", ", num_channels_, ", eps=", eps_); }

std::string BatchNormOptions::summary() const {
  return concat(num_features_, ", eps=", eps_, ", momentum=", momentum_ ? concat(*momentum_) : "none",
                affine_ ? "" : ", affine=false", track_running_stats_ ? "" : ", track_running_stats=false");
}

std::string InstanceNormOptions::summary() const {
  return concat(num_features_, ", eps=", eps_, affine_ ? ", affine=true" : "",
                track_running_stats_ ? ", track_running_stats=true" : "");
}

}  // namespace spool::nn
