#pragma once

#include <spool/io/zip/directory.h>

#include <zlib.h>

namespace spool::detail {

/// The bytes of a member, which has the file to itself meanwhile. Reading the last of them checks the CRC. zlib unpacks
/// them, since not every minizip can find a member past 2 GiB.
class ZipContents final : public ByteSource {
 public:
  ZipContents(const char* op, InputFile& file, const ZipMember& member, std::string name);
  ~ZipContents() override { inflateEnd(&stream_); }

  int64_t read(void* to, int64_t count) override;
  void expect(double bytes, const std::string& what) const override { check_room(bytes, left_, what); }

 private:
  /// Returns how many bytes there were.
  int64_t inflate_to(Bytef* to, int64_t count);

  InputFile& file_;
  const ZipMember& member_;
  int64_t left_, packed_left_;
  uLong crc_ = 0;
  z_stream stream_{};
  std::vector<Bytef> packed_;
};

}  // namespace spool::detail
