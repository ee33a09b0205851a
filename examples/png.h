#pragma once

#include <spool/spool.h>

#include <zlib.h>

#include <fstream>
#include <string>

/// Writes a [height, width, 3] picture with values from 0 to 1, as an 8-bit PNG.
inline void write_png(const std::string& path, const spool::Tensor& picture) {
  using namespace spool;
  const auto big_endian = [](uint64_t value) {
    return std::string{static_cast<char>(value >> 24), static_cast<char>(value >> 16), static_cast<char>(value >> 8),
                       static_cast<char>(value)};
  };
  const auto chunk = [&](const std::string& type, const std::string& data) {
    const std::string body = type + data;
    return big_endian(data.size()) + body +
           big_endian(crc32_z(0, reinterpret_cast<const Bytef*>(body.data()), body.size()));
  };

  // Each row opens with a zero, which says that it is not filtered.
  const Tensor bytes = flatten(round(clamp(picture.cpu(), 0, 1) * 255), 1).to(kUInt8);
  const Tensor rows = cat({zeros({picture.size(0), 1}, kUInt8), bytes}, 1);
  uLongf size = compressBound(rows.numel());
  std::string packed(size, 0);
  const int status = compress(reinterpret_cast<Bytef*>(packed.data()), &size, rows.data_ptr<uint8_t>(), rows.numel());
  packed.resize(size);

  const std::string eight_bit_colour{8, 2, 0, 0, 0};
  std::ofstream file(path, std::ios::binary);
  file << "\x89PNG\r\n\x1a\n"
       << chunk("IHDR", big_endian(picture.size(1)) + big_endian(picture.size(0)) + eight_bit_colour)
       << chunk("IDAT", packed) << chunk("IEND", "");
  file.close();
  if (status != Z_OK || !file) throw Error(path + " cannot be written");
}
