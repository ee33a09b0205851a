// The parts of the CUDA backend: memory, cuBLAS, cuSOLVER, copies and CUDA Graphs.
#pragma once

#include <spool/core/backend.h>
#include <spool/core/tensor.h>
#include <spool/core/view.h>

namespace spool::detail::gpu {

struct Queue;
class Work;

/// One for all the GPUs.
const Backend& backend();

// Memory comes from one of CUDA's stream-ordered pools. Freed blocks first wait, whole, for another request of their
// size on their own stream, whose later work cannot overtake the work that used them. That spares a small op two calls
// to the driver, and gives a plan the addresses that its CUDA Graph has, which the pool does not promise.

/// For this thread's current stream. Null if there is no room even after the cache was emptied.
void* allocate(Device device, size_t bytes);
void release(Device device, void* data, size_t bytes) noexcept;

/// Tells that `queue` has work on these views, so that their memory is not used again before that is done.
void note_use(Queue& queue, Views views);
void note_use(Queue& queue, std::span<const void* const> addresses);

/// Whether cuBLAS can do the product: the dtype is floating, and the sizes fit its 32-bit arguments.
bool blas_takes(const View& out, const View& a);

/// Makes the handle that the first product on that queue would.
void start_blas(Queue& queue);

/// out = a b, plus the bias if there is one. `out` is dense, and has the batch shape of a and b.
void blas_product(Work& work, const View& out, const View& a, const View& b, const View* bias);

/// The factorisations, on cuSOLVER.
void add_solver_kernels(KernelTable& table);

/// Copies dense elements to a GPU, from one, or between two. Only a copy to the host waits.
void transfer(const View& to, const View& from);

/// While a thread makes a graph, its kernels go to `queue`, and their working memory must last as long as the graph.
struct GraphInMaking {
  Queue& queue;
  Tensors memory;

  static GraphInMaking*& current();
};

std::unique_ptr<DeviceGraph> make_graph(Device device, const std::function<void()>& launch_kernels);

}  // namespace spool::detail::gpu
