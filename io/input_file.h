#pragma once

#include <spool/io/byte_source.h>

#include <memory>
#include <string>

struct gzFile_s;

namespace spool::detail {

enum class Gzip : bool { kNever, kUnpacked };

class InputFile final : public ByteSource {
 public:
  InputFile(const char* op, const std::string& path, Gzip gzip);
  ~InputFile() override;

  int64_t read(void* to, int64_t count) override;
  void expect(double bytes, const std::string& what) const override;

  /// The size on disk, or -1 for a pipe.
  int64_t size() const { return size_; }
  int64_t position() const { return position_; }

  // For a file on disk that is not unpacked.
  void skip(int64_t count);
  /// Goes there and reads. The text is shorter where the file ends.
  std::string text_at(uint64_t place, size_t length);
  /// The whole file, or null if it cannot be mapped. Writes to the memory do not reach the file.
  std::shared_ptr<std::byte> map() const;

 private:
  int descriptor_;
  gzFile_s* stream_ = nullptr;
  int64_t size_ = -1;
  int64_t position_ = 0;
};

/// What errno says.
std::string system_message();

}  // namespace spool::detail
