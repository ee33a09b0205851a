#pragma once

#include <spool/io/elements.h>
#include <spool/io/tensor_files.h>

namespace spool::detail {

inline constexpr std::string_view kMetadataKey = "__metadata__";

struct SafetensorsHeader {
  struct Entry {
    std::string name;
    const ElementType* type = nullptr;
    std::vector<int64_t> shape, offsets;
  };

  std::vector<Entry> entries;  // each with a type, a shape and two offsets
  io::Metadata metadata;
};

SafetensorsHeader parse_safetensors_header(const ByteSource& file, std::string_view json);

}  // namespace spool::detail
