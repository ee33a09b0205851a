#pragma once

#include <spool/backends/cuda/runtime.h>
#include <spool/core/backend.h>
#include <spool/core/tensor.h>

namespace spool::detail::gpu {

/// While a thread makes a graph, its kernels go to `queue`, and their working memory must last as long as the graph.
struct GraphInMaking {
  Queue& queue;
  Tensors memory;

  static GraphInMaking*& current();
};

std::unique_ptr<Graph> make_graph(Device device, const std::function<void()>& launch_kernels);

}  // namespace spool::detail::gpu
