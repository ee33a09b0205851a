#include <spool/core/error.h>
#include <spool/nn/layers.h>
#include <spool/nn/linear.h>
#include <spool/ops/ops.h>

namespace spool::nn {

using namespace detail;

template <int Axes>
Conv<Axes>::Conv(ConvOptions settings) : options(std::move(settings)) {
  const char* name = Axes == 1 ? "Conv1d" : "Conv2d";
  const OpScope scope(name);
  const int64_t groups = options.groups();
  if (groups < 1 || options.in_channels() % groups != 0 || options.out_channels() % groups != 0) {
    fail(name, options.in_channels(), " and ", options.out_channels(), " channels do not divide into ", groups,
         " groups");
  }
  const Extents& kernel = options.kernel_size();
  if (kernel.size() != 1 && kernel.size() != Axes)
    fail(name, "the kernel's size ", IntArrayRef(kernel), " is not for ", Axes, " axes");
  Shape shape{options.in_channels() / groups, kernel.front()};
  if (Axes == 2) shape.push_back(kernel.back());
  const int64_t fan_in = checked_numel(name, shape);
  shape.insert(0, options.out_channels());
  weight = initial_weights(shape, fan_in, {});
  if (options.bias()) bias = initial_weights(options.out_channels(), fan_in, {});
}

template <int Axes>
Tensor Conv<Axes>::forward(const Tensor& x) const {
  return (Axes == 1 ? conv1d : conv2d)(x, weight, bias, options.stride(), options.padding(), options.dilation(),
                                       options.groups());
}

template struct Conv<1>;
template struct Conv<2>;

Embedding::Embedding(const EmbeddingOptions& settings) : options(settings) {
  const OpScope scope("Embedding");
  weight = randn({options.num_embeddings(), options.embedding_dim()});
  if (const std::optional<int64_t> row = options.padding_idx()) {
    weight[*row] = 0;
    padding_idx = *row < 0 ? *row + options.num_embeddings() : *row;
  }
  weight.requires_grad_();
}

Tensor Embedding::forward(const Tensor& indices) const { return embedding(weight, indices, padding_idx); }

LayerNorm::LayerNorm(LayerNormOptions settings) : options(std::move(settings)) {
  const OpScope scope("LayerNorm");
  if (!options.elementwise_affine()) return;
  weight = ones(options.normalized_shape()).requires_grad_();
  bias = zeros(options.normalized_shape()).requires_grad_();
}

Tensor LayerNorm::forward(const Tensor& x) const {
  return layer_norm(x, options.normalized_shape(), weight, bias, options.eps());
}

BatchNorm::BatchNorm(const BatchNormOptions& settings) : options(settings) {
  const OpScope scope("BatchNorm");
  if (options.affine()) {
    weight = ones(options.num_features()).requires_grad_();
    bias = zeros(options.num_features()).requires_grad_();
  }
  if (options.track_running_stats()) {
    running_mean = zeros(options.num_features());
    running_var = ones(options.num_features());
    num_batches_tracked = zeros({}, kInt64);
  }
}

Tensor BatchNorm::forward(const Tensor& x) const {
  Tensor y = batch_norm(x, weight, bias, running_mean, running_var, is_training() || !running_mean.defined(),
                        options.momentum(), options.eps());
  if (is_training() && num_batches_tracked.defined()) num_batches_tracked.add_(1);
  return y;
}

}  // namespace spool::nn
