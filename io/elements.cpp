#include <spool/io/elements.h>
#include <spool/ops/creation.h>

#include <algorithm>
#include <cstring>

namespace spool::detail {
namespace {

// Each dtype's own type comes before those that widen to it.
constexpr std::array<ElementType, 15> kElementTypes{{{"b1", "BOOL", 1, kBool},
                                                     {"u1", "U8", 1, kUInt8},
                                                     {"i4", "I32", 4, kInt32},
                                                     {"i8", "I64", 8, kInt64},
                                                     {"f2", "F16", 2, kFloat16},
                                                     {"", "BF16", 2, kBFloat16},
                                                     {"f4", "F32", 4, kFloat32},
                                                     {"f8", "F64", 8, kFloat64},
                                                     {"c8", "C64", 8, kComplex64},
                                                     {"c16", "", 16, kComplex128},
                                                     {"i1", "I8", 1, kInt32},
                                                     {"i2", "I16", 2, kInt32},
                                                     {"u2", "U16", 2, kInt32},
                                                     {"u4", "U32", 4, kInt64},
                                                     {"u8", "U64", 8, kInt64}}};

/// The stored integers lie at the front of the tensor, so this goes backwards.
void widen(const ByteSource& file, const ElementType& type, const Tensor& tensor, const std::string& what) {
  std::byte* bytes = host_data(tensor);
  const int64_t size = tensor.element_size();
  const int64_t unused_bits = type.is_unsigned() ? 0 : 64 - 8 * type.size;
  for (int64_t i = tensor.numel() - 1; i >= 0; --i) {
    uint64_t bits = 0;
    std::memcpy(&bits, bytes + i * type.size, type.size);
    int64_t value = static_cast<int64_t>(bits << unused_bits) >> unused_bits;
    if (type.is_unsigned() && value < 0) file.refuse("has ", bits, " in ", what, ", which does not fit int64");
    if (type.dtype == kBool) value = value != 0 ? 1 : 0;
    std::memcpy(bytes + i * size, &value, size);
  }
}

}  // namespace

const ElementType* find_element_type(std::string_view ElementType::*format, std::string_view name) {
  for (const ElementType& type : kElementTypes) {
    if (!name.empty() && type.*format == name) return &type;
  }
  return nullptr;
}

const ElementType& element_type_of(Dtype dtype) { return kElementTypes[static_cast<size_t>(dtype)]; }

int64_t stored_bytes(const ByteSource& file, const ElementType& type, const std::vector<int64_t>& shape,
                     const std::string& what) {
  if (std::ssize(shape) > kMaxRank)
    file.refuse("has rank ", shape.size(), " for ", what, ", past the limit of ", kMaxRank);
  double extent = 1;
  for (const int64_t size : shape) extent *= std::max(static_cast<double>(size), 1.0);
  if (extent >= 0x1p58)
    file.refuse("has shape ", IntArrayRef(shape), " for ", what, ", past the limit of 2^58 elements");
  int64_t bytes = type.size;
  for (const int64_t size : shape) bytes *= size;
  return bytes;
}

Tensor read_elements(ByteSource& file, const ElementType& type, const std::vector<int64_t>& shape, ByteOrder order,
                     const std::string& what) {
  const int64_t count = stored_bytes(file, type, shape, what);
  const std::string described = concat(what, " of shape ", IntArrayRef(shape));
  file.expect(static_cast<double>(count), described);
  Tensor tensor;
  try {
    tensor = empty(shape, type.dtype);
  } catch (const Error&) {
    file.refuse("has ", described, ", for which there is not enough memory");
  }
  std::byte* bytes = host_data(tensor);
  file.read_all(bytes, count, described);
  const int64_t word = is_complex(type.dtype) ? type.size / 2 : type.size;
  if (order == ByteOrder::kBig && word > 1) {
    for (int64_t at = 0; at < count; at += word) std::reverse(bytes + at, bytes + at + word);
  }
  if (!type.is_native()) widen(file, type, tensor, what);
  return tensor;
}

}  // namespace spool::detail
