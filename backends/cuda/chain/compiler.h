// NVRTC is NVIDIA's compiler as a library.
#pragma once

#include <cuda_runtime_api.h>

#include <string>

namespace spool::detail::gpu {

/// The first call loads it, and logs the reason if that fails.
bool has_nvrtc();

/// Compiles CUDA C++ that includes no header, and loads it for good. `capability` is 90 for sm_90.
const void* compile_kernel(const std::string& source, const char* name, int capability);

}  // namespace spool::detail::gpu
