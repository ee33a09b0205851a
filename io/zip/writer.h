#pragma once

#include <spool/io/output_file.h>

#include <memory>

namespace spool::detail {

enum class ZipMethod : bool { kStored, kDeflated };

inline constexpr size_t kLongestZipName = 0xffff;

/// An archive that takes the place of `path` at `commit`, as an OutputFile does. Equal members give equal bytes.
class ZipWriter {
 public:
  ZipWriter(const char* op, const std::string& path);

  /// The name is UTF-8, and the member holds the parts one after another.
  void add(const std::string& name, std::initializer_list<std::string_view> parts, ZipMethod method);
  void commit();

 private:
  void check(bool has_worked) const;
  /// Keeps the first errno, since exceptions cannot pass through minizip, and it ignores some failures.
  bool note(bool has_worked);

  OutputFile file_;
  int error_ = 0;
  std::unique_ptr<void, int (*)(void*)> handle_;
};

}  // namespace spool::detail
