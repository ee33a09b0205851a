#pragma once

#include <spool/core/tensor.h>

#include <string>

namespace spool::io {

/// Reads NumPy's format, gzipped or not: versions 1 to 3, in either order of axes and of bytes. Integers that Spool
/// lacks widen to int32 or int64.
Tensor load_npy(const std::string& path);

/// NumPy has no bfloat16, so that is an error. If the save fails, a file that was there is untouched.
void save_npy(const std::string& path, const Tensor& values);

}  // namespace spool::io
