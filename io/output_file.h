#pragma once

#include <spool/core/tensor.h>

#include <string>
#include <string_view>

namespace spool::detail {

/// A file that takes the place of `path` at `commit`, whole and on the disk. Until then, what was there is untouched.
/// A pipe or a device is written as it is.
class OutputFile {
 public:
  OutputFile(const char* op, std::string path);
  ~OutputFile();
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;

  void write(std::string_view bytes);
  void commit();

  /// For a writer that seeks.
  int descriptor() const { return descriptor_; }
  /// Fails with what errno says.
  void check(bool has_worked) const;

 private:
  void name_draft(const std::string& source);

  const char* op_;
  std::string path_;
  std::string target_;     // behind any links; empty for a pipe
  std::string draft_;      // a name beside the target
  std::string own_draft_;  // another, which no other save can have
  int descriptor_ = -1;
  bool has_name_ = false;
};

/// False, with errno set, if not all could be written.
bool write_fully(int descriptor, std::string_view bytes);

/// The values of a tensor from any device, in row-major order.
class DenseBytes {
 public:
  explicit DenseBytes(const Tensor& values);
  std::string_view view() const;

 private:
  Tensor dense_;
};

/// The bytes of a number. Spool runs on little-endian machines alone, and those are what it writes.
template <class Number>
std::string bytes_of(Number number) {
  return {reinterpret_cast<const char*>(&number), sizeof number};
}

}  // namespace spool::detail
