// What npy and npz files share.
#pragma once

#include <spool/core/tensor.h>
#include <spool/io/byte_source.h>

namespace spool::detail {

/// Reads all of it. `advice` ends the message for one that is no array of numbers.
Tensor read_npy(ByteSource& file, const char* advice = "");

/// What comes before the elements, which are not bfloat16.
std::string npy_preamble(const Tensor& values);

}  // namespace spool::detail
