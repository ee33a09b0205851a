#pragma once

#include <spool/core/backend.h>

namespace spool::detail {

/// One member of a solver kernel's stacks. The first output has the shape [members, columns, rows], and the last, of
/// a routine that can fail, has an int32 for each member.
struct Stacked {
  const KernelCall& call;
  int64_t member;

  int64_t rows() const { return call.outputs[0]->sizes[2]; }
  int64_t columns() const { return call.outputs[0]->sizes[1]; }

  template <class T = double>
  T* out(size_t k) const {
    return reinterpret_cast<T*>(call.outputs[k]->data) + member * call.outputs[k]->strides[0];
  }
  template <class T = double>
  const T* in(size_t k) const {
    return reinterpret_cast<const T*>(call.inputs[k]->data) + member * call.inputs[k]->strides[0];
  }
  int32_t* info() const { return out<int32_t>(call.outputs.size() - 1); }
};

}  // namespace spool::detail
