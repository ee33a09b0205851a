// A freed block goes back to the stream that it was allocated on, whose later work cannot overtake the work that
// used it. So it can be handed out again at once, with no wait and no call to the driver.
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
