// An emulation of two small GPUs, for tests alone. It is as awkward as CUDA allows, so that mistakes show:
//
// - Work runs only when the host waits for it, and then no more of it than that wait demands.
// - A warp runs as far as it can before the next starts. Blocks, warps and lanes go in reverse at every other launch.
// - A grid has at most 7 blocks.
// - New memory is full of NaNs, and has guards on both sides, which are checked when it is freed.
//
// A broken rule ends the process with a message.
#pragma once

#include <cuda_runtime_api.h>

#include <functional>
#include <string>

namespace emulator {

/// How many calls so far could have made the host wait for a GPU.
int64_t host_waits();
/// How often the host has put work on a stream. A graph counts once.
int64_t launches();
void set_memory_size(size_t bytes);

// For the emulator's own parts.
[[noreturn]] void halt(const std::string& message);
void run_grid(unsigned blocks, unsigned threads, const std::function<void()>& thread);
/// The stream must belong to the current GPU.
cudaError_t enqueue(cudaStream_t stream, std::function<void()> work);
/// Whether this thread has set a device.
bool has_context();
/// Whether that range lies within one allocation on the current GPU.
bool is_device_memory(const void* data, size_t bytes);

}  // namespace emulator
