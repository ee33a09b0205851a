#pragma once

#include <spool/core/tensor.h>

#include <optional>
#include <string>
#include <vector>

namespace spool::io {

using Metadata = std::map<std::string, std::string>;

StateDict load_safetensors(const std::string& path, Metadata* metadata = nullptr);

/// The same with no copy: the tensors lie in a mapping of the file, and are read as they are used. Writing to them does
/// not change the file. While they live it may be removed or replaced, as Spool's saves do, but not rewritten in place.
StateDict map_safetensors(const std::string& path, Metadata* metadata = nullptr);

/// The format has no complex128, so that is an error. If the save fails, a file that was there is untouched.
void save_safetensors(const std::string& path, const StateDict& tensors, const Metadata& metadata = {});

/// Reads NumPy's format, gzipped or not: versions 1 to 3, in either order of axes and of bytes. Integers that Spool
/// lacks widen to int32 or int64.
Tensor load_npy(const std::string& path);

/// NumPy has no bfloat16, so that is an error. If the save fails, a file that was there is untouched.
void save_npy(const std::string& path, const Tensor& values);

struct NpzOptions {
  /// The arrays to load; if it is empty, all. The others are not read, and may be of any type.
  std::vector<std::string> names{};
  /// What they may unpack to, together. By default it is 100 times the file's size, or 16 MiB if that is more.
  std::optional<int64_t> max_bytes{};
};

/// Reads what numpy.savez and numpy.savez_compressed write, and each array as `load_npy` does.
StateDict load_npz(const std::string& path, const NpzOptions& options = {});

/// The names of its arrays, in the file's order. It reads none of them.
std::vector<std::string> npz_names(const std::string& path);

/// NumPy has no bfloat16, so that is an error. If the save fails, a file that was there is untouched.
void save_npz(const std::string& path, const StateDict& tensors);
void save_npz_compressed(const std::string& path, const StateDict& tensors);

/// Reads an IDX file, the format of MNIST, whether or not it is gzipped. Signed 8-bit and 16-bit integers widen
/// to int32. A file that is missing, damaged, cut short or longer than its header says is an error.
Tensor load_idx(const std::string& path);

}  // namespace spool::io
