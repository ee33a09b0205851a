// The format is PKWARE's APPNOTE.TXT.
#pragma once

#include <spool/io/input_file.h>

#include <vector>

namespace spool::detail {

/// What an archive's directory says of it.
struct ZipMember {
  std::string name;
  uint64_t size, packed_size;
  uint64_t header;  // where it starts in the file
  uint64_t crc, method;
  bool is_encrypted;
};

/// Leaves out folders, and refuses members that the file cannot hold.
std::vector<ZipMember> read_zip_directory(InputFile& file, const std::string& path);

/// Little-endian, and zero past the end of the record.
uint64_t zip_field(std::string_view record, size_t at, size_t bytes);

}  // namespace spool::detail
