#include <spool/backends/cuda/chain/compiler.h>
#include <spool/backends/cuda/library.h>
#include <spool/backends/cuda/runtime.h>
#include <spool/core/error.h>
#include <spool/core/log.h>

#if __has_include(<nvrtc.h>) && CUDART_VERSION >= 12080  // the first runtime that can load a kernel
#define SPOOL_HAS_NVRTC
#include <nvrtc.h>
#endif

#include <algorithm>
#include <array>
#include <memory>
#include <vector>

namespace spool::detail::gpu {
namespace {

constexpr const char* kOp = "capture";

#ifdef SPOOL_HAS_NVRTC

class Nvrtc : SharedLibrary {
 public:
  /// It tries the compiler, which needs a second library of its own.
  Nvrtc() : SharedLibrary(kOp, "libnvrtc.so." + std::to_string(CUDART_VERSION / 1000)) {
    int count = 0;
    succeed(count_architectures(&count));
    architectures_.resize(count);
    succeed(list_architectures(architectures_.data()));
    compile("", "compute_" + std::to_string(architectures_.back()));
  }

  /// Machine code comes first, since a driver refuses the PTX of a toolkit that is newer than itself. A GPU that
  /// NVRTC has no machine code for gets the PTX.
  const void* load(const std::string& source, const char* name, int capability) const {
    const auto later = std::upper_bound(architectures_.begin() + 1, architectures_.end(), capability);
    const Program program = compile(source, "sm_" + std::to_string(*std::prev(later)));
    const void* kernel = nullptr;
    if (load_image(product(program, cubin_size, cubin), name, kernel) == cudaSuccess) return kernel;
    cudaGetLastError();
    check(load_image(product(program, ptx_size, ptx), name, kernel), "loading a fused kernel", kOp);
    return kernel;
  }

 private:
  using Program = std::shared_ptr<std::remove_pointer_t<nvrtcProgram>>;

  void succeed(nvrtcResult status) const {
    if (status != NVRTC_SUCCESS) fail(kOp, "NVRTC failed with ", describe(status));
  }

  Program compile(const std::string& source, const std::string& architecture) const {
    nvrtcProgram made = nullptr;
    succeed(create(&made, source.c_str(), "chain.cu", 0, nullptr, nullptr));
    Program program(made, [this](nvrtcProgram each) { destroy(&each); });
    const std::string target = "--gpu-architecture=" + architecture;
    const std::array options{target.c_str(), "--std=c++17", "--fmad=false", "--device-as-default-execution-space",
                             "--minimal"};
    const nvrtcResult status = run(made, static_cast<int>(options.size()), options.data());
    if (status != NVRTC_SUCCESS)
      fail(kOp, "NVRTC failed with ", describe(status), ": ", product(program, log_size, log).c_str());
    return program;
  }

  std::string product(const Program& program, decltype(nvrtcGetPTXSize)* size, decltype(nvrtcGetPTX)* get) const {
    size_t bytes = 0;
    succeed(size(program.get(), &bytes));
    std::string text(bytes, '\0');
    succeed(get(program.get(), text.data()));
    return text;
  }

  /// Asking for the attributes makes the driver load it now, and not at its first launch.
  static cudaError_t load_image(const std::string& image, const char* name, const void*& loaded) {
    cudaLibrary_t library = nullptr;
    cudaKernel_t kernel = nullptr;
    cudaFuncAttributes attributes{};
    cudaError_t status = cudaLibraryLoadData(&library, image.data(), nullptr, nullptr, 0, nullptr, nullptr, 0);
    if (status == cudaSuccess) status = cudaLibraryGetKernel(&kernel, library, name);
    if (status == cudaSuccess) status = cudaFuncGetAttributes(&attributes, kernel);
    loaded = kernel;
    return status;
  }

  SPOOL_FIND(describe, nvrtcGetErrorString);
  SPOOL_FIND(count_architectures, nvrtcGetNumSupportedArchs);
  SPOOL_FIND(list_architectures, nvrtcGetSupportedArchs);
  SPOOL_FIND(create, nvrtcCreateProgram);
  SPOOL_FIND(destroy, nvrtcDestroyProgram);
  SPOOL_FIND(run, nvrtcCompileProgram);
  SPOOL_FIND(log_size, nvrtcGetProgramLogSize);
  SPOOL_FIND(log, nvrtcGetProgramLog);
  SPOOL_FIND(cubin_size, nvrtcGetCUBINSize);
  SPOOL_FIND(cubin, nvrtcGetCUBIN);
  SPOOL_FIND(ptx_size, nvrtcGetPTXSize);
  SPOOL_FIND(ptx, nvrtcGetPTX);
  std::vector<int> architectures_;  // in rising order
};

#else

struct Nvrtc {
  Nvrtc() { fail(kOp, "Spool was built without nvrtc.h, or with a CUDA before 12.8"); }
  const void* load(const std::string& /*source*/, const char* /*name*/, int /*capability*/) const { return nullptr; }
};

#endif

const Nvrtc* nvrtc() {
  static const Nvrtc* const loaded = []() -> const Nvrtc* {
    try {
      return new Nvrtc;
    } catch (const Error& error) {
      write_log(LogLevel::kWarn, error.what(), ", so elementwise kernels are not fused");
      return nullptr;
    }
  }();
  return loaded;
}

}  // namespace

bool has_nvrtc() { return nvrtc() != nullptr; }

const void* compile_kernel(const std::string& source, const char* name, int capability) {
  return nvrtc()->load(source, name, capability);
}

}  // namespace spool::detail::gpu
