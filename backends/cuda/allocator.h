// Memory comes from one of CUDA's stream-ordered pools. Freed blocks first wait, whole, for another request of their
// size on their own stream, whose later work cannot overtake the work that used them. That spares a small op two calls
// to the driver, and gives a replay the addresses that its CUDA Graph has, which the pool does not promise.
#pragma once

#include <spool/backends/cuda/runtime.h>
#include <spool/core/backend.h>

namespace spool::detail::gpu {

/// For this thread's current stream. Null if there is no room even after the cache was emptied.
void* allocate(Device device, size_t bytes);
void release(Device device, void* data, size_t bytes) noexcept;

/// Tells that `queue` has work on these views, so that their memory is not used again before that is done.
void note_use(Queue& queue, Views views);
void note_use(Queue& queue, std::span<const void* const> addresses);

}  // namespace spool::detail::gpu
