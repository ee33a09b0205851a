// That the tests leave none of nvcc's work out.
#include "emulator/emulator.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <iterator>
#include <set>

namespace spool::test {
namespace {

constexpr std::array kLeftOut{
    "spool::test::",
    "::EmptyKernel<",                                                          // which CUB never launches
    "Merging<spool::detail::gpu::(anonymous namespace)::DotProducts<double>",  // for a product of 2^31 terms
};

/// ctest runs it after all the others, which note their launches in a file.
TEST(AfterAllShards, EveryKernelWasLaunched) {
  const char* const path = std::getenv(emulator::kLaunchLogVariable);
  if (path == nullptr) GTEST_SKIP() << emulator::kLaunchLogVariable << " is not set";
  std::ifstream log(path);
  const std::set<std::string> launched{std::istream_iterator<std::string>(log), {}};
  int count = 0;
  for (const std::string& symbol : emulator::kernel_names()) {
    const std::string name = emulator::demangled(symbol);
    if (std::ranges::any_of(kLeftOut, [&](const char* part) { return name.find(part) != std::string::npos; })) continue;
    EXPECT_TRUE(launched.contains(symbol)) << "no test launches " << name;
    ++count;
  }
  EXPECT_GT(count, 0);
  std::cout << "The library has " << count << " kernels.\n";
}

}  // namespace
}  // namespace spool::test
