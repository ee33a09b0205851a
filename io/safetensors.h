#pragma once

#include <spool/core/state_dict.h>

namespace spool::io {

using Metadata = std::map<std::string, std::string>;

/// A file of 16 MiB or more is mapped, and read as its tensors are used. Writing to those does not change the file.
/// While they live, the file may be removed or replaced, as Spool's own saves do, but not rewritten in place.
StateDict load_safetensors(const std::string& path, Metadata* metadata = nullptr);

/// The format has no complex128, so that is an error. If the save fails, a file that was there is untouched.
void save_safetensors(const std::string& path, const StateDict& tensors, const Metadata& metadata = {});

}  // namespace spool::io
