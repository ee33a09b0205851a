#include <spool/core/error.h>
#include <spool/data/transforms.h>
#include <spool/ops/ops.h>

#include <cmath>

namespace spool::detail {

Tensor stack_examples(const char* part, const Tensors& examples) {
  const OpScope scope("Stack");
  const auto index = [&](size_t position) { return index_of_example(position, examples.size()); };
  for (size_t k = 0; k < examples.size(); ++k) {
    if (!examples[k].defined()) fail("Stack", "the ", part, " of example ", index(k), " is undefined");
    if (examples[k].sizes() != examples[0].sizes()) {
      fail("Stack", "the ", part, " of example ", index(k), " has shape ", examples[k].sizes(),
           ", but that of example ", index(0), " has ", examples[0].sizes());
    }
  }
  return stack(examples);
}

Tensor channel_statistics(ArrayRef<double> mean, ArrayRef<double> deviation) {
  const auto channels = static_cast<int64_t>(std::max(mean.size(), deviation.size()));
  const auto column = [&](ArrayRef<double> values) {
    if (values.empty() || (values.size() != 1 && std::ssize(values) != channels))
      fail("Normalize", "there are ", mean.size(), " means and ", deviation.size(), " deviations");
    return expand(view(tensor(values.vec(), kFloat64), {-1, 1, 1}), {channels, 1, 1});
  };
  for (const double value : mean) {
    if (!std::isfinite(value)) fail("Normalize", "a mean is ", value);
  }
  for (const double value : deviation) {
    if (!std::isfinite(value) || value == 0) fail("Normalize", "a deviation is ", value);
  }
  return stack({column(mean), column(deviation)});
}

Tensor normalize_channels(const Tensor& x, const Tensor& statistics, int64_t batch_axes) {
  const OpScope scope("Normalize");
  Tensor images = x;
  while (images.dim() < batch_axes + 3) images = unsqueeze(images, batch_axes);
  const Tensor own =
      to(statistics, x.is_floating_point() ? x.options() : TensorOptions(get_default_dtype()).device(x.device()));
  return (images - own[0]) / own[1];
}

}  // namespace spool::detail
