// Stands in for the calls that register, describe and launch kernels. nvcc writes the ones that begin with __cuda
// into each object file, and the toolkit's crt/host_runtime.h declares them.
#include "../ptx/grid.h"
#include "../ptx/module.h"
#include "emulator.h"
#include "fatbin.h"
#include "profile.h"

#include <cxxabi.h>
#include <fatbinary_section.h>

#include <cstring>
#include <fstream>
#include <map>
#include <memory>
#include <mutex>
#include <utility>

struct CUlib_st {
  const void* fatbin = nullptr;
  std::unique_ptr<emulator::ptx::Module> module;  // read at the first use
};

struct CUkern_st {
  CUlib_st* library;
  std::string name;
  std::optional<emulator::ptx::Program> program;  // decoded at the first use
  std::map<int, size_t> dynamic_shared_limits;    // for each GPU where one has been set
  bool was_launched = false;
};

namespace emulator {
namespace {

// An H100's limits.
constexpr size_t kUsualSharedBytes = 48 << 10;
constexpr size_t kMostSharedBytes = 227 << 10;
constexpr unsigned kMostThreadsOnMultiprocessor = 2048;

struct Registry {
  std::mutex mutex;
  std::deque<CUlib_st> libraries;
  std::deque<CUkern_st> kernels;
  std::map<const void*, CUkern_st*> by_handle;  // which is the kernel's host function, or its cudaKernel_t
};

Registry& registry() {
  static Registry& one = *new Registry;
  return one;
}

CUkern_st* add_kernel(CUlib_st* library, const char* name) {
  CUkern_st* const kernel = &registry().kernels.emplace_back(CUkern_st{library, name, {}, {}});
  return registry().by_handle[kernel] = kernel;
}

/// With its program decoded. The caller holds the registry's lock.
CUkern_st& kernel_of(const void* handle) {
  const auto found = registry().by_handle.find(handle);
  if (found == registry().by_handle.end()) halt("that is not a kernel");
  CUkern_st& kernel = *found->second;
  auto& [fatbin, module] = *kernel.library;
  if (module == nullptr) module = std::make_unique<ptx::Module>(ptx_in_fatbin(fatbin));
  if (!module->functions().contains(kernel.name)) {
    halt("there is no PTX for " + demangled(kernel.name) + "; list an architecture without -real");
  }
  if (!kernel.program) kernel.program = ptx::decode(*module, kernel.name);
  return kernel;
}

int current_device() {
  int device = 0;
  cudaGetDevice(&device);
  return device;
}

size_t dynamic_shared_limit(const CUkern_st& kernel) {
  const auto found = kernel.dynamic_shared_limits.find(current_device());
  return found != kernel.dynamic_shared_limits.end() ? found->second : kUsualSharedBytes - kernel.program->shared_bytes;
}

bool is_within(dim3 size, dim3 most) { return size.x - 1 < most.x && size.y - 1 < most.y && size.z - 1 < most.z; }

void note_launch(CUkern_st& kernel) {
  const char* const log = std::getenv(kLaunchLogVariable);
  if (!std::exchange(kernel.was_launched, true) && log != nullptr)
    std::ofstream(log, std::ios::app) << kernel.name + '\n';
}

cudaError_t launch(const void* handle, const cudaLaunchConfig_t& config, void** arguments) {
  std::unique_lock lock(registry().mutex);
  CUkern_st& kernel = kernel_of(handle);
  const ptx::Program& program = *kernel.program;
  const dim3 block = config.blockDim;
  if (!is_within(config.gridDim, dim3(INT32_MAX, 65535, 65535)) || !is_within(block, dim3(1024, 1024, 64)) ||
      block.x * block.y * block.z > program.most_threads || config.dynamicSmemBytes > dynamic_shared_limit(kernel)) {
    return cudaErrorInvalidConfiguration;
  }
  note_launch(kernel);
  lock.unlock();

  ptx::Launch work{&program, current_device(), config.gridDim, block, config.dynamicSmemBytes, {}};
  for (const ptx::Variable& parameter : program.parameters) {
    const size_t offset = parameter.address - ptx::kParameterStart;
    work.parameters.resize(offset + parameter.bytes);
    std::memcpy(&work.parameters[offset], *arguments++, parameter.bytes);
  }
  if (const char* const folder = std::getenv("SPOOL_EMULATOR_PROFILE"))
    return enqueue(config.stream, profiled(std::move(work), *kernel.library->module, folder));
  return enqueue(config.stream, [work = std::move(work)] { ptx::run_grid(work); });
}

thread_local cudaLaunchConfig_t pushed_config;  // between <<< and >>>
thread_local cudaError_t last_error = cudaSuccess;

}  // namespace

std::string demangled(std::string_view name) {
  const std::string text(name);
  const std::unique_ptr<char, decltype(&std::free)> plain(abi::__cxa_demangle(text.c_str(), nullptr, nullptr, nullptr),
                                                          std::free);
  return plain != nullptr ? plain.get() : text;
}

std::vector<std::string> kernel_names() {
  const std::lock_guard lock(registry().mutex);
  std::vector<std::string> names;
  for (const CUkern_st& kernel : registry().kernels) {
    if (kernel.library->fatbin != nullptr) names.push_back(kernel.name);
  }
  return names;
}

std::vector<std::string> loaded_ptx() {
  const std::lock_guard lock(registry().mutex);
  std::vector<std::string> texts;
  for (const CUlib_st& library : registry().libraries) {
    if (library.fatbin == nullptr) texts.push_back(library.module->text());
  }
  return texts;
}

}  // namespace emulator

using namespace emulator;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" {

void** __cudaRegisterFatBinary(void* wrapper) {
  const void* const fatbin = static_cast<const __fatBinC_Wrapper_t*>(wrapper)->data;
  return reinterpret_cast<void**>(&registry().libraries.emplace_back(CUlib_st{fatbin, nullptr}));
}

void __cudaRegisterFunction(void** library, const char* host_function, char* /*device_function*/, const char* name,
                            ...) {
  registry().by_handle[host_function] = add_kernel(reinterpret_cast<CUlib_st*>(library), name);
}

void __cudaRegisterVar(...) {}
void __cudaRegisterFatBinaryEnd(void** /*library*/) {}
void __cudaUnregisterFatBinary(void** /*library*/) {}
char __cudaInitModule(void** /*library*/) { return 1; }

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared_bytes, cudaStream_t stream) {
  pushed_config = {grid, block, shared_bytes, stream, nullptr, 0};
  return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared_bytes, cudaStream_t* stream) {
  *grid = pushed_config.gridDim;
  *block = pushed_config.blockDim;
  *shared_bytes = pushed_config.dynamicSmemBytes;
  *stream = pushed_config.stream;
  return cudaSuccess;
}

cudaError_t __cudaGetKernel(cudaKernel_t* kernel, const void* host_function) {
  const std::lock_guard lock(registry().mutex);
  *kernel = registry().by_handle.at(host_function);
  return cudaSuccess;
}

cudaError_t __cudaLaunchKernel(cudaKernel_t kernel, dim3 grid, dim3 block, void** arguments, size_t shared_bytes,
                               cudaStream_t stream) {
  return cudaLaunchKernel(kernel, grid, block, arguments, shared_bytes, stream);
}

}  // extern "C"

cudaError_t cudaLaunchKernel(const void* kernel, dim3 grid, dim3 block, void** arguments, size_t shared_bytes,
                             cudaStream_t stream) {
  const cudaLaunchConfig_t config{grid, block, shared_bytes, stream, nullptr, 0};
  return cudaLaunchKernelExC(&config, kernel, arguments);
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void* kernel, void** arguments) {
  const cudaError_t status = launch(kernel, *config, arguments);
  if (status != cudaSuccess) last_error = status;
  return status;
}

#if CUDART_VERSION >= 12080
/// It takes only PTX, as if NVRTC had no machine code for this GPU.
cudaError_t cudaLibraryLoadData(cudaLibrary_t* library, const void* code, cudaJitOption* /*options*/, void** /*values*/,
                                unsigned /*count*/, cudaLibraryOption* /*library_options*/, void** /*library_values*/,
                                unsigned /*library_count*/) {
  const std::string_view text = static_cast<const char*>(code);
  if (text.find(".target") == std::string_view::npos) return last_error = cudaErrorNoKernelImageForDevice;
  const std::lock_guard lock(registry().mutex);
  *library = &registry().libraries.emplace_back(CUlib_st{nullptr, std::make_unique<ptx::Module>(std::string(text))});
  return cudaSuccess;
}

cudaError_t cudaLibraryGetKernel(cudaKernel_t* kernel, cudaLibrary_t library, const char* name) {
  const std::lock_guard lock(registry().mutex);
  *kernel = add_kernel(library, name);
  return cudaSuccess;
}
#endif

// Here only a launch or a load leaves an error behind.
cudaError_t cudaPeekAtLastError() { return last_error; }
cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* handle) {
  const std::lock_guard lock(registry().mutex);
  const CUkern_st& kernel = kernel_of(handle);
  *attributes = {};
  attributes->ptxVersion = attributes->binaryVersion = kernel.library->module->architecture();
  attributes->sharedSizeBytes = kernel.program->shared_bytes;
  attributes->maxThreadsPerBlock = static_cast<int>(kernel.program->most_threads);
  attributes->maxDynamicSharedSizeBytes = static_cast<int>(dynamic_shared_limit(kernel));
  return cudaSuccess;
}

cudaError_t cudaFuncSetAttribute(const void* handle, cudaFuncAttribute attribute, int value) {
  if (attribute == cudaFuncAttributePreferredSharedMemoryCarveout) return cudaSuccess;
  if (attribute != cudaFuncAttributeMaxDynamicSharedMemorySize) return cudaErrorNotSupported;
  const std::lock_guard lock(registry().mutex);
  CUkern_st& kernel = kernel_of(handle);
  if (value < 0 || value + kernel.program->shared_bytes > kMostSharedBytes) return cudaErrorInvalidValue;
  kernel.dynamic_shared_limits[current_device()] = value;
  return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, const void* handle, int threads,
                                                                   size_t dynamic_bytes, unsigned /*flags*/) {
  const std::lock_guard lock(registry().mutex);
  const size_t shared_bytes = std::max<size_t>(kernel_of(handle).program->shared_bytes + dynamic_bytes, 1);
  *blocks = static_cast<int>(std::min<size_t>(kMostThreadsOnMultiprocessor / threads, kMostSharedBytes / shared_bytes));
  return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, const void* kernel, int threads,
                                                          size_t dynamic_bytes) {
  return cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(blocks, kernel, threads, dynamic_bytes, 0);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
