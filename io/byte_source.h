#pragma once

#include <spool/core/error.h>

#include <cstdint>
#include <string>

namespace spool::detail {

/// Bytes that are read from their start: a file, or a member of an archive. Every error names them.
class ByteSource {
 public:
  virtual ~ByteSource() = default;
  ByteSource(const ByteSource&) = delete;
  ByteSource& operator=(const ByteSource&) = delete;

  template <class... Parts>
  [[noreturn]] void refuse(const Parts&... parts) const {
    fail(op_, name_, " ", parts...);
  }

  /// Returns how many bytes there were, up to `count`.
  virtual int64_t read(void* to, int64_t count) = 0;
  /// Refuses a source that cannot hold so many more bytes, before any memory is taken for them.
  virtual void expect(double bytes, const std::string& what) const = 0;

  /// Refuses a source that ends within `what`.
  void read_all(void* to, int64_t count, const std::string& what);
  std::string read_text(int64_t count, const std::string& what);
  bool is_at_end();

 protected:
  ByteSource(const char* op, std::string name) : op_(op), name_(std::move(name)) {}
  /// Refuses `what` if it needs more bytes than are left.
  void check_room(double bytes, int64_t left, const std::string& what) const;

 private:
  const char* op_;
  std::string name_;
};

/// Real data packs to a tenth or so, and a bomb to a thousandth.
inline constexpr double kMostUnpackingRatio = 100;
/// The limit for a packed file of that size.
double most_unpacked_bytes(double size);

}  // namespace spool::detail
