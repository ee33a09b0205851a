// Tensors to and from other libraries through DLPack, with no copy. This is not part of <spool/spool.h>. It needs
// <dlpack/dlpack.h> of version 0.6 or later, or another library's copy of that, included first.
#pragma once

#include <spool/core/cuda.h>
#include <spool/core/error.h>
#include <spool/ops/creation.h>

#ifndef DLPACK_DLPACK_H_
#include <dlpack/dlpack.h>
#endif

#include <memory>

namespace spool::detail {

inline DLDataType dlpack_type(Dtype dtype) {
  constexpr int kDlBool = 6;  // which older headers do not name
  constexpr std::array<int, kDtypes.size()> kCodes{kDlBool,   kDLUInt,  kDLInt,   kDLInt,     kDLFloat,
                                                   kDLBfloat, kDLFloat, kDLFloat, kDLComplex, kDLComplex};
  return {static_cast<uint8_t>(kCodes[static_cast<size_t>(dtype)]), static_cast<uint8_t>(8 * element_size(dtype)), 1};
}

inline Device dlpack_device(DLDevice device) {
  if (device.device_type == kDLCPU || device.device_type == kDLCUDAHost) return kCPU;
  if (device.device_type == kDLCUDA) return {kCUDA, device.device_id};
  if (device.device_type == kDLCUDAManaged) return kCUDA;  // any GPU can use it, so the current one does
  fail("from_dlpack", "device type ", static_cast<int>(device.device_type), " is neither the CPU nor CUDA");
}

inline TensorOptions dlpack_options(const DLTensor& x) {
  const Device device = dlpack_device(x.device);
  for (const Dtype dtype : kDtypes) {
    const DLDataType type = dlpack_type(dtype);
    if (type.code == x.dtype.code && type.bits == x.dtype.bits && x.dtype.lanes == 1) {
      return TensorOptions(dtype).device(device);
    }
  }
  fail("from_dlpack", "Spool has no dtype with code ", +x.dtype.code, ", ", +x.dtype.bits, " bits and ", x.dtype.lanes,
       " lanes");
}

}  // namespace spool::detail

namespace spool::io {

/// The values of `x`, off the tape. They stay alive until the receiver calls the deleter. For a tensor on a GPU, this
/// waits for the work that is queued there. `Managed` may also be DLManagedTensorVersioned.
template <class Managed = DLManagedTensor>
Managed* to_dlpack(const Tensor& x) {
  const detail::OpScope scope("to_dlpack");
  struct Export {
    Tensor owner;
    Shape sizes, strides;
    Managed managed;
  };
  if (x.is_cuda()) cuda::synchronize(x.device().index());
  auto* held = new Export{x.detach(), x.sizes(), x.strides(), {}};
  held->managed.dl_tensor = {x.numel() > 0 ? x.data_ptr() : nullptr,  // as DLPack asks
                             {x.is_cuda() ? kDLCUDA : kDLCPU, x.is_cuda() ? x.device().index() : 0},
                             static_cast<int>(x.dim()),
                             detail::dlpack_type(x.dtype()),
                             &held->sizes[0],
                             &held->strides[0],
                             0};
  if constexpr (requires { held->managed.version; }) held->managed.version = {1, 0};
  held->managed.manager_ctx = held;
  held->managed.deleter = [](Managed* self) { delete static_cast<Export*>(self->manager_ctx); };
  return &held->managed;
}

/// Takes a DLManagedTensor or a DLManagedTensorVersioned over; after an error it is still the caller's.
/// One that is marked read-only is copied, since any Tensor can be written to.
template <class Managed>
Tensor from_dlpack(Managed* managed) {
  constexpr const char* kName = "from_dlpack";
  const detail::OpScope scope(kName);
  if (managed == nullptr) detail::fail(kName, "the pointer is null");
  bool is_read_only = false;
  if constexpr (requires { managed->version; }) {
    if (managed->version.major != 1) detail::fail(kName, "the major version is ", managed->version.major, ", not 1");
    is_read_only = (managed->flags & 1) != 0;
  }
  const DLTensor& x = managed->dl_tensor;
  if (x.ndim < 0 || x.ndim > kMaxRank) detail::fail(kName, "rank ", x.ndim, " is not from 0 to ", kMaxRank);
  if (x.ndim > 0 && x.shape == nullptr) detail::fail(kName, "the shape of rank ", x.ndim, " is null");
  const std::vector<int64_t> sizes(x.shape, x.shape + x.ndim);
  void* data = x.data != nullptr ? static_cast<char*>(x.data) + x.byte_offset : nullptr;
  const auto release = [managed](void* /*data*/) {
    if (managed->deleter != nullptr) managed->deleter(managed);
  };
  const std::function<void(void*)> deleter = is_read_only ? std::function<void(void*)>() : release;
  const TensorOptions options = detail::dlpack_options(x);
  std::vector<int64_t> strides(x.strides, x.strides + (x.strides != nullptr ? x.ndim : 0));
  for (size_t axis = 0; axis < strides.size(); ++axis) {
    if (sizes[axis] <= 1) strides[axis] = std::max<int64_t>(strides[axis], 0);  // it is never taken
  }
  Tensor result =
      strides.empty() ? from_blob(data, sizes, deleter, options) : from_blob(data, sizes, strides, deleter, options);
  if (!is_read_only) return result;
  result = result.clone();
  if (result.is_cuda()) cuda::synchronize(result.device().index());
  release(data);
  return result;
}

}  // namespace spool::io
