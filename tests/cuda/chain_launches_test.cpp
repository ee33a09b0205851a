// What NVRTC makes of a chain, how often it is asked, and what happens without it.
#include "emulator/emulator.h"
#include "support/check.h"

#include <dlfcn.h>

#include <filesystem>
#include <regex>

namespace spool::test {
namespace {

CaptureStatistics replay(const Tensor& x, const Tensor& bias) {
  const auto function = [](const Tensors& in) { return Tensors{abs(relu(in[0] + in[1]) * in[0] - 3)}; };
  const CapturedFunction captured = capture(function);
  for (int call = 0; call < 4; ++call) EXPECT_TRUE(has_same_bits(captured({x, bias})[0], function({x, bias})[0]));
  return captured.statistics();
}

int count_in(const std::string& text, const char* pattern) {
  const std::regex expression(pattern);
  return static_cast<int>(std::distance(std::sregex_iterator(text.begin(), text.end(), expression), {}));
}

TEST(ChainLaunches, AChainIsCompiledOnceAndMoves16BytesAtATime) {
  for (const Dtype dtype : {kBFloat16, kFloat32, kFloat64}) {
    const size_t before = emulator::loaded_ptx().size();
    for (const int64_t rows : {5, 5, 9}) replay(randn({rows, 24}, kCUDA).to(dtype), randn({24}, kCUDA).to(dtype));
    ASSERT_EQ(emulator::loaded_ptx().size(), before + 1) << dtype;
    const std::string ptx = emulator::loaded_ptx().back();
    EXPECT_EQ(count_in(ptx, R"((ld|st)\.global\.(v4\.\w32|v2\.\w64))"), 3) << ptx;
    EXPECT_EQ(count_in(ptx, R"((ld|st)\.(?!param))"), 3) << ptx;
  }
}

TEST(ChainLaunchesDeathTest, WithoutNvrtcNothingIsFused) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");  // a new process, which finds another library under NVRTC's name
  const std::filesystem::path folder = std::filesystem::path(::testing::TempDir()) / "spool_no_nvrtc";
  Dl_info other{};
  ASSERT_NE(dladdr(reinterpret_cast<void*>(emulator::loaded_ptx), &other), 0);
  std::filesystem::remove_all(folder);
  std::filesystem::create_directories(folder);
  std::filesystem::create_symlink(other.dli_fname, folder / detail::concat("libnvrtc.so.", CUDART_VERSION / 1000));
  const char* const path = std::getenv("LD_LIBRARY_PATH");
  const std::string before = path != nullptr ? path : "";
  setenv("LD_LIBRARY_PATH", (folder.string() + ":" + before).c_str(), 1);
  const auto run = [] {
    const CaptureStatistics counts = replay(randn({5, 24}, kCUDA), randn({24}, kCUDA));
    std::exit(counts.replays > 0 && counts.fused_groups == 0 && !HasFailure() ? 0 : 1);
  };
  EXPECT_EXIT(run(), ::testing::ExitedWithCode(0), "elementwise kernels are not fused");
  setenv("LD_LIBRARY_PATH", before.c_str(), 1);
  std::filesystem::remove_all(folder);
}

}  // namespace
}  // namespace spool::test
