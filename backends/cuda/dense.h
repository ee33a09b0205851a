// Copies of operands, for the kernels and libraries that cannot take every layout.
#pragma once

#include <spool/backends/cuda/work.h>
#include <spool/core/op.h>

namespace spool::detail::gpu {

/// In bytes: the widest load, which tensor cores are fed with.
inline constexpr int64_t kLoadAlignment = 16;

inline bool is_load_aligned(const void* data) { return reinterpret_cast<uintptr_t>(data) % kLoadAlignment == 0; }

/// In the work's scratch memory.
inline View dense_copy(Work& work, const View& view) {
  View copy = view;
  copy.data = work.scratch<std::byte>(view.numel * element_size(view.dtype));
  copy.strides = dense_strides(view.sizes);
  copy.refresh();
  launch(work.op(), KernelId::kCopy, view.dtype, {&copy}, {&view});
  return copy;
}

}  // namespace spool::detail::gpu
