// Each rank has a copy of the model, and a share of each batch:
//
//   DataParallel parallel(world, model);
//   parallel.backward(loss, batch.size(0));   // in place of loss.backward()
#pragma once

#include <spool/distributed/world.h>
#include <spool/nn/module.h>

namespace spool {

namespace detail {
class Replica;
}

namespace distributed {

struct DataParallelOptions {
  /// Gradients are sent as soon as this much of them is ready, starting from the last parameter.
  int64_t bucket_bytes = 1 << 20;
};

class DataParallel {
 public:
  /// Checks that all ranks have the same model, and gives them rank 0's parameters and buffers.
  template <class Model>
  DataParallel(const World& world, const nn::Module<Model>& model, const DataParallelOptions& options = {})
      : DataParallel(world, model.named_parameters(), model.named_buffers(), options) {}
  DataParallel(const World& world, const Tensors& parameters, const DataParallelOptions& options = {});

  /// `loss` is the mean over this rank's samples. Every rank's parameters get the gradient of the mean over all
  /// ranks' samples, added to what they had. With 0 samples, `loss` counts for nothing and may be NaN.
  void backward(const Tensor& loss, const Samples& samples, bool retain_graph = false) const;

  /// The same, but the gradients stay on this rank until the next `backward`.
  void accumulate(const Tensor& loss, const Samples& samples, bool retain_graph = false) const;

 private:
  DataParallel(const World& world, const NamedTensors& parameters, const NamedTensors& buffers,
               const DataParallelOptions& options);

  std::shared_ptr<detail::Replica> replica_;
};

}  // namespace distributed
}  // namespace spool
