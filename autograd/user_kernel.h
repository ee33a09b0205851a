// Kernels of your own, for the CPU or CUDA. To give one a gradient, launch it inside define_op.
#pragma once

#include <spool/core/backend.h>
#include <spool/core/tensor.h>

#include <functional>
#include <map>
#include <span>
#include <string_view>

namespace spool {

/// What a kernel is given: dense, row-major arrays in the memory of its device.
class KernelArguments {
 public:
  KernelArguments(const detail::KernelCall& call, CUstream_st* stream) : call_(call), stream_(stream) {}

  /// T must be the type of that tensor's elements.
  template <class T>
  std::span<const T> input(size_t i) const {
    return elements<const T>(view(call_.inputs, "input", i, detail::dtype_of<T>()));
  }
  template <class T>
  std::span<T> output(size_t i) const {
    return elements<T>(view(call_.outputs, "output", i, detail::dtype_of<T>()));
  }
  const Shape& input_sizes(size_t i) const { return view(call_.inputs, "input", i, {}).sizes; }
  const Shape& output_sizes(size_t i) const { return view(call_.outputs, "output", i, {}).sizes; }

  /// The cudaStream_t to launch on. Its GPU is the current one.
  CUstream_st* stream() const { return stream_; }

 private:
  template <class T>
  static std::span<T> elements(const detail::View& view) {
    return {reinterpret_cast<T*>(view.data), static_cast<size_t>(view.numel)};
  }
  const detail::View& view(detail::Views views, const char* kind, size_t i, std::optional<Dtype> dtype) const;

  const detail::KernelCall& call_;
  CUstream_st* stream_;
};

/// One computation, with a function for each device and dtype.
class UserKernel {
 public:
  using Function = std::function<void(const KernelArguments&)>;

  explicit UserKernel(std::string_view name);

  UserKernel& add(DeviceType device, Dtype dtype, Function function);

  /// Runs the function for the device and dtype of the first output, unless all the outputs are empty.
  /// The outputs must be dense; an input that is not is copied first. It is a write in place, and so not for tensors
  /// on the tape.
  void launch(const Tensors& outputs, const Tensors& inputs) const;

 private:
  const char* name_;
  std::map<std::pair<DeviceType, Dtype>, Function> functions_;
};

}  // namespace spool
