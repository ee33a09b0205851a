#pragma once

#include "support/check.h"

#include <filesystem>

namespace spool::test {

/// A test with a folder of its own.
class FileTest : public ::testing::Test {
 protected:
  FileTest();
  ~FileTest() override;

  /// Returns the path.
  std::string write(const std::string& bytes, const std::string& name = "data") const;
  std::string gzip(const std::string& bytes) const;

  const std::filesystem::path folder;
  const std::string path = folder / "data";
};

/// For code that writes where it runs.
class InItsFolder : public FileTest {
  void SetUp() override { std::filesystem::current_path(folder); }
  void TearDown() override { std::filesystem::current_path(before_); }

  std::filesystem::path before_ = std::filesystem::current_path();
};

std::string contents(const std::string& path);

/// Of a shell's command, with stderr in it.
std::string output_of(const std::string& command, int expected_status);

}  // namespace spool::test
