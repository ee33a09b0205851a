// Runs the demo as a user does, on a small data set that is easy to learn.
#include "support/check.h"

#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <filesystem>
#include <fstream>

namespace spool::test {
namespace {

using ::testing::IsSubstring;

class Demo : public ::testing::Test {
 protected:
  static constexpr char kCount = 100;

  void SetUp() override {
    std::filesystem::create_directory(folder_);
    std::string images{0, 0, 8, 3, 0, 0, 0, kCount, 0, 0, 0, 28, 0, 0, 0, 28};
    for (size_t i = 0; i < kCount; ++i) {
      images += std::string(size_t{28} * 28, 0).replace(i % 10 * 56, 56, 56, '\xff');  // a bar that shows the label
      labels_ += static_cast<char>(i % 10);
    }
    for (const std::string part : {"train", "t10k"}) {
      write(part + "-images-idx3-ubyte", images);
      write(part + "-labels-idx1-ubyte", labels_);
    }
  }
  void TearDown() override { std::filesystem::remove_all(folder_); }

  void write(const std::string& name, const std::string& bytes) const { std::ofstream(folder_ / name) << bytes; }

  /// Stdout and stderr together.
  std::string run(const std::string& options, int expected_status, const char* program = SPOOL_DEMO) const {
    FILE* pipe = popen(detail::concat("'", program, "' ", folder_, " ", options, " 2>&1").c_str(), "r");
    std::string output;
    for (int c = std::fgetc(pipe); c != EOF; c = std::fgetc(pipe)) output += static_cast<char>(c);
    const int status = pclose(pipe);
    EXPECT_TRUE(WIFEXITED(status) && WEXITSTATUS(status) == expected_status) << output;
    return output;
  }

  std::filesystem::path folder_ = detail::concat(::testing::TempDir(), "spool demo ", getpid());
  std::string labels_{0, 0, 8, 1, 0, 0, 0, kCount};
};

TEST_F(Demo, TheAutoencoderLearnsAndWritesAPicture) {
  const std::string output = run(detail::concat(folder_ / "samples.png"), 0, SPOOL_AUTOENCODER);
  const auto loss_in = [&](const std::string& epoch) {
    return std::stod(output.substr(output.find(epoch) + epoch.size()));
  };
  EXPECT_LT(loss_in("epoch 12:"), loss_in("epoch 1:") / 2) << output;
  EXPECT_GT(std::filesystem::file_size(folder_ / "samples.png"), 1000);
}

TEST_F(Demo, TheConvolutionalNetworkLearns) {
  const std::string output = run("", 0, SPOOL_CONVOLUTIONAL);
  EXPECT_GE(std::stod(output.substr(output.rfind(' '))), 0.3) << output;  // after three steps
}

TEST_F(Demo, LearnsAndLogsInPlainLines) {
  const std::string output = run("--epochs 30", 0);
  EXPECT_TRUE(output.ends_with("\ntest accuracy 1.0000\n")) << output;
  EXPECT_EQ(output.find_first_of("\r\033"), std::string::npos);
}

TEST_F(Demo, LearnsTheSameOnAGpu) {
  if (!cuda::is_available()) {
    EXPECT_PRED_FORMAT2(IsSubstring, "fashion_mnist: to: th", run("--device cuda", 1));
    return;
  }
  const auto last_loss = [](const std::string& output) { return std::stod(output.substr(output.rfind("loss ") + 5)); };
  const std::string output = run("--epochs 3 --device cuda", 0);
  EXPECT_PRED_FORMAT2(IsSubstring, "with cuda:0", output);
  EXPECT_NEAR(last_loss(output), last_loss(run("--epochs 3", 0)), 2e-4);
}

TEST_F(Demo, NamesABadArgument) {
  EXPECT_PRED_FORMAT2(IsSubstring, "'gpu' is not cpu, cuda or cuda:N", run("--device gpu", 1));
  EXPECT_PRED_FORMAT2(IsSubstring, "--epochs needs a whole number, not '3x'", run("--epochs 3x", 1));
  EXPECT_PRED_FORMAT2(IsSubstring, "unexpected argument '--fast'", run("--fast", 1));
}

TEST_F(Demo, NamesABadFile) {
  labels_.back() = 10;
  write("t10k-labels-idx1-ubyte", labels_);
  EXPECT_PRED_FORMAT2(IsSubstring, "t10k-labels-idx1-ubyte has the label 10", run("", 1));
  write("t10k-labels-idx1-ubyte", labels_.substr(0, 50));
  EXPECT_PRED_FORMAT2(IsSubstring, "t10k-labels-idx1-ubyte is cut short", run("", 1));
  std::filesystem::remove(folder_ / "train-images-idx3-ubyte");
  EXPECT_PRED_FORMAT2(IsSubstring, "train-images-idx3-ubyte.gz cannot be opened", run("", 1));
}

}  // namespace
}  // namespace spool::test
