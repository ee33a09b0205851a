#include <spool/backends/cuda/library.h>
#include <spool/core/error.h>

#include <dlfcn.h>

namespace spool::detail::gpu {

SharedLibrary::SharedLibrary(const char* op, std::string file)
    : op_(op), file_(std::move(file)), handle_(dlopen(file_.c_str(), RTLD_NOW | RTLD_LOCAL)) {
  if (handle_ == nullptr) handle_ = dlopen(concat(SPOOL_CUDA_LIBRARY_DIR "/", file_).c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle_ == nullptr) fail(op, "cannot load ", file_, "; add its folder to LD_LIBRARY_PATH (", dlerror(), ")");
}

void* SharedLibrary::symbol(const char* name) const {
  void* found = dlsym(handle_, name);
  if (found == nullptr) fail(op_, file_, " lacks ", name);
  return found;
}

}  // namespace spool::detail::gpu
