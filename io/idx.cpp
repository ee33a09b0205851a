// An IDX file is two zero bytes, a type byte, a rank byte, a 32-bit size for each axis, and then the elements
// in row-major order. All numbers are big-endian.
#include <spool/io/elements.h>
#include <spool/io/input_file.h>
#include <spool/io/tensor_files.h>

namespace spool::io {

using namespace detail;

Tensor load_idx(const std::string& path) {
  const OpScope scope("load_idx");
  InputFile file("load_idx", path, Gzip::kUnpacked);
  const auto read_word = [&] {
    uint32_t word = 0;
    file.read_all(&word, sizeof word, "a word of its header");
    return __builtin_bswap32(word);
  };

  constexpr std::array<std::string_view, 7> kTypesFrom8{"u1", "i1", "", "i2", "i4", "f4", "f8"};
  const uint32_t magic = read_word();
  const uint32_t code = (magic >> 8) - 8;
  const ElementType* type = find_element_type(&ElementType::numpy, code < kTypesFrom8.size() ? kTypesFrom8[code] : "");
  if (type == nullptr) file.refuse("is not an IDX file: its magic number is 0x", std::hex, magic);
  const int64_t rank = magic & 0xff;
  if (rank > kMaxRank) file.refuse("has rank ", rank, ", past the limit of ", kMaxRank);
  std::vector<int64_t> shape(rank);
  for (int64_t& size : shape) size = read_word();
  Tensor tensor = read_elements(file, *type, shape, ByteOrder::kBig, "the array");
  if (!file.is_at_end()) file.refuse("has more data than the shape ", tensor.sizes(), " in its header");
  return tensor;
}

}  // namespace spool::io
