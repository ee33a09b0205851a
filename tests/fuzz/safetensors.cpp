#include "target.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* bytes, size_t count) {
  const auto read = [](const std::string& path) {
    try_to(path, [](const std::string& same) { spool::io::load_checkpoint(same, {}); });
    spool::io::load_safetensors(path);
  };
  // Again with a header that ends at the last brace, since most changes to the JSON would spoil its length.
  std::vector<uint8_t> mended(bytes, bytes + count);
  const size_t last = std::string_view(reinterpret_cast<const char*>(bytes), count).rfind('}');
  for (size_t k = 0; last >= 8 && last < count && k < 8; ++k) mended[k] = (last - 7) >> (8 * k);
  return read_as_file(bytes, count, read) + read_as_file(mended.data(), count, read);
}
