// NVIDIA does not document this format, so each step checks what it finds.
#include "fatbin.h"

#include "emulator.h"

#include <dlfcn.h>

#include <cstdint>

namespace emulator {
namespace {

struct Header {
  uint32_t magic;
  uint16_t version;
  uint16_t header_bytes;
  uint64_t bytes;  // of the entries that follow
};

struct Entry {
  uint16_t kind;
  uint16_t version;
  uint32_t header_bytes;
  uint64_t bytes;
  uint32_t compressed_bytes;
  uint32_t unused[5];
  uint64_t flags;
  uint64_t unused_too;
  uint64_t expanded_bytes;
};

constexpr uint32_t kMagic = 0xba55ed50;
constexpr uint16_t kPtx = 1;
constexpr uint64_t kLz4 = 0x2000;   // as CUDA 12 compresses it
constexpr uint64_t kZstd = 0x8000;  // and CUDA 13

/// Linux systems have these libraries, but seldom their headers.
template <class Function>
Function* find(const char* library, const char* name) {
  void* const handle = dlopen(library, RTLD_NOW);
  if (handle == nullptr) halt(std::string("reading a kernel's PTX needs ") + library);
  return reinterpret_cast<Function*>(dlsym(handle, name));
}

std::string text_of(const Entry& entry) {
  const char* const data = reinterpret_cast<const char*>(&entry) + entry.header_bytes;
  if ((entry.flags & (kLz4 | kZstd)) == 0) return {data, entry.bytes};
  std::string text(entry.expanded_bytes, '\0');
  size_t bytes = 0;
  if ((entry.flags & kZstd) != 0) {
    const auto expand = find<size_t(void*, size_t, const void*, size_t)>("libzstd.so.1", "ZSTD_decompress");
    bytes = expand(text.data(), text.size(), data, entry.compressed_bytes);
  } else {
    const auto expand = find<int(const char*, char*, int, int)>("liblz4.so.1", "LZ4_decompress_safe");
    bytes = expand(data, text.data(), static_cast<int>(entry.compressed_bytes), static_cast<int>(text.size()));
  }
  if (bytes != text.size()) halt("cannot expand a kernel's PTX");
  return text;
}

}  // namespace

std::string ptx_in_fatbin(const void* fatbin) {
  const auto& header = *static_cast<const Header*>(fatbin);
  if (header.magic != kMagic) halt("nvcc made a fat binary of an unknown format");
  const char* next = static_cast<const char*>(fatbin) + header.header_bytes;
  const Entry* last = nullptr;  // which is for the latest architecture
  for (const char* const end = next + header.bytes; next < end;) {
    const auto* entry = reinterpret_cast<const Entry*>(next);
    if (entry->kind == kPtx) last = entry;
    next += entry->header_bytes + entry->bytes;
  }
  return last != nullptr ? text_of(*last) : "";
}

}  // namespace emulator
