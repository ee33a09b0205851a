#include "target.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* bytes, size_t count) {
  return read_as_file(bytes, count, [](const std::string& path) { spool::io::load_npz(path); });
}
