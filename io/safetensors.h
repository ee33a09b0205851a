#pragma once

#include <spool/core/state_dict.h>

namespace spool::io {

using Metadata = std::map<std::string, std::string>;

StateDict load_safetensors(const std::string& path, Metadata* metadata = nullptr);

/// The same with no copy: the tensors lie in a mapping of the file, and are read as they are used. Writing to them does
/// not change the file. While they live it may be removed or replaced, as Spool's saves do, but not rewritten in place.
StateDict map_safetensors(const std::string& path, Metadata* metadata = nullptr);

/// The format has no complex128, so that is an error. If the save fails, a file that was there is untouched.
void save_safetensors(const std::string& path, const StateDict& tensors, const Metadata& metadata = {});

}  // namespace spool::io
