#pragma once

#include <spool/core/error.h>

#include <cstdint>
#include <memory>
#include <string>

struct gzFile_s;

namespace spool::detail {

/// A file that is read from its start. Every error names it.
class InputFile {
 public:
  enum class Gzip : bool { kNever, kUnpacked };

  InputFile(const char* op, std::string path, Gzip gzip);
  ~InputFile();
  InputFile(const InputFile&) = delete;
  InputFile& operator=(const InputFile&) = delete;

  template <class... Parts>
  [[noreturn]] void refuse(const Parts&... parts) const {
    fail(op_, path_, " ", parts...);
  }

  /// Returns how many bytes there were, up to `count`.
  int64_t read(void* to, int64_t count);
  /// Refuses a file that ends within `what`.
  void read_all(void* to, int64_t count, const std::string& what);
  std::string read_text(int64_t count, const std::string& what);
  /// Refuses a file that cannot hold so many more bytes, before any memory is taken for them.
  void expect(double bytes, const std::string& what) const;
  bool is_at_end();

  /// The size on disk, or -1 for a pipe.
  int64_t size() const { return size_; }
  int64_t position() const { return position_; }

  // For a file on disk that is not unpacked.
  void skip(int64_t count);
  /// The whole file, or null if it cannot be mapped. Writes to the memory do not reach the file.
  std::shared_ptr<std::byte> map() const;

 private:
  const char* op_;
  std::string path_;
  int descriptor_;
  gzFile_s* stream_ = nullptr;
  int64_t size_ = -1;
  int64_t position_ = 0;
};

/// What errno says.
std::string system_message();

}  // namespace spool::detail
