#include "support/files.h"

#include <sys/wait.h>
#include <unistd.h>
#include <zlib.h>

#include <cstdio>
#include <fstream>

namespace spool::test {

FileTest::FileTest() : folder(detail::concat(::testing::TempDir(), "spool test ", getpid())) {
  std::filesystem::create_directory(folder);
}

FileTest::~FileTest() {
  std::error_code ignored;
  std::filesystem::remove_all(folder, ignored);
}

std::string FileTest::write(const std::string& bytes, const std::string& name) const {
  std::ofstream(folder / name, std::ios::binary) << bytes;
  return folder / name;
}

std::string FileTest::gzip(const std::string& bytes) const {
  const std::string packed = folder / "packed";
  gzFile file = gzopen(packed.c_str(), "wb");
  gzwrite(file, bytes.data(), bytes.size());
  gzclose(file);
  return contents(packed);
}

std::string contents(const std::string& path) {
  std::ostringstream bytes;
  bytes << std::ifstream(path, std::ios::binary).rdbuf();
  return bytes.str();
}

std::string output_of(const std::string& command, int expected_status) {
  FILE* pipe = popen((command + " 2>&1").c_str(), "r");
  std::string output;
  for (int c = std::fgetc(pipe); c != EOF; c = std::fgetc(pipe)) output += static_cast<char>(c);
  const int status = pclose(pipe);
  EXPECT_TRUE(WIFEXITED(status) && WEXITSTATUS(status) == expected_status) << output;
  return output;
}

}  // namespace spool::test
