#pragma once

#include <spool/core/tensor.h>

#include <string>

namespace spool::io {

/// Reads an IDX file, the format of MNIST, whether or not it is gzipped. Signed 8-bit and 16-bit integers widen
/// to int32. A file that is missing, damaged, cut short or longer than its header says is an error.
Tensor load_idx(const std::string& path);

}  // namespace spool::io
