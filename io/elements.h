// The types of the elements in files, and how they become Spool's.
#pragma once

#include <spool/core/tensor.h>
#include <spool/io/byte_source.h>

#include <string_view>

namespace spool::detail {

struct ElementType {
  std::string_view numpy, safetensors;  // its names, where it has them
  int64_t size;
  Dtype dtype;  // which holds every value, apart from the upper half of uint64

  bool is_unsigned() const { return numpy.starts_with('u'); }
  /// Whether any bytes of this type are a value of `dtype` as they are.
  bool is_native() const { return size == element_size(dtype) && dtype != kBool && numpy != "u8"; }
};

/// Null if no type has that name in that format.
const ElementType* find_element_type(std::string_view ElementType::*format, std::string_view name);
const ElementType& element_type_of(Dtype dtype);

/// Refuses a shape that no tensor can have.
int64_t stored_bytes(const ByteSource& file, const ElementType& type, const std::vector<int64_t>& shape,
                     const std::string& what);

enum class ByteOrder : bool { kLittle, kBig };

/// The next elements of the file.
Tensor read_elements(ByteSource& file, const ElementType& type, const std::vector<int64_t>& shape, ByteOrder order,
                     const std::string& what);

}  // namespace spool::detail
