// An emulation of two small GPUs, for tests alone. It is as awkward as CUDA allows, so that mistakes show:
//
// - Work runs only when the host waits for it, and then no more of it than that wait demands.
// - Kernels are nvcc's own PTX, which ../ptx/ interprets. It checks every address, against bounds and for alignment.
// - A warp runs as far as it can before the next starts. Blocks and warps go in reverse at every other launch, and
//   where there is shared memory, half of a warp's lanes often run ahead of the others.
// - It says that a grid has at most 7 blocks, so that kernels must loop over their work.
// - New memory is full of NaNs, and has guards on both sides, which are checked when it is freed.
//
// A broken rule ends the process with a message.
#pragma once

#include <cuda_runtime_api.h>

#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace emulator {

/// How many calls so far could have made the host wait for a GPU.
int64_t host_waits();
/// How often the host has put work on a stream. A graph counts once.
int64_t launches();
/// Of the first GPU.
void set_free_memory(size_t bytes);
/// The symbols of all the kernels that are linked into the program.
std::vector<std::string> kernel_names();
std::string demangled(std::string_view name);
/// What the program has compiled and loaded as it ran, in order.
std::vector<std::string> loaded_ptx();
/// If this variable names a file, each kernel's symbol is added to it at its first launch.
inline constexpr const char* kLaunchLogVariable = "SPOOL_EMULATOR_LAUNCH_LOG";

// For the emulator's own parts.
inline constexpr int kFillerByte = 0xff;
[[noreturn]] void halt(const std::string& message);
/// The allocation that holds an address, if a kernel on that GPU may use it.
std::span<std::byte> allocation_for_kernel(int device, uint64_t address);
/// The stream must belong to the current GPU.
cudaError_t enqueue(cudaStream_t stream, std::function<void()> work);
/// Whether this thread has set a device.
bool has_context();
/// Whether that range lies within one allocation on the current GPU.
bool is_device_memory(const void* data, size_t bytes);

}  // namespace emulator
