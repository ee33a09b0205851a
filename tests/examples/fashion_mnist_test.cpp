// Runs the demo as a user does, on a small data set that is easy to learn.
#include "support/files.h"

namespace spool::test {
namespace {

using ::testing::IsSubstring;

class Demo : public FileTest {
 protected:
  static constexpr char kCount = 100;

  void SetUp() override {
    std::string images{0, 0, 8, 3, 0, 0, 0, kCount, 0, 0, 0, 28, 0, 0, 0, 28};
    for (size_t i = 0; i < kCount; ++i) {
      images += std::string(size_t{28} * 28, 0).replace(i % 10 * 56, 56, 56, '\xff');  // a bar that shows the label
      labels_ += static_cast<char>(i % 10);
    }
    for (const std::string part : {"train", "t10k"}) {
      write(images, part + "-images-idx3-ubyte");
      write(labels_, part + "-labels-idx1-ubyte");
    }
  }

  std::string run(const std::string& options, int expected_status, const char* program = SPOOL_DEMO) const {
    return output_of(detail::concat("'", program, "' ", folder, " ", options), expected_status);
  }

  std::string labels_{0, 0, 8, 1, 0, 0, 0, kCount};
};

TEST_F(Demo, TheAutoencoderLearnsAndWritesAPicture) {
  const std::string output = run(detail::concat(folder / "samples.png"), 0, SPOOL_AUTOENCODER);
  const auto loss_in = [&](const std::string& epoch) {
    return std::stod(output.substr(output.find(epoch) + epoch.size()));
  };
  EXPECT_LT(loss_in("epoch 12:"), loss_in("epoch 1:") / 2) << output;
  EXPECT_GT(std::filesystem::file_size(folder / "samples.png"), 1000);
}

TEST_F(Demo, TheDiffusionModelLearnsAndWritesAPicture) {
  const std::filesystem::path picture = folder / "samples.png";
  const std::string output =
      run(detail::concat("--steps 20 --batch 8 --rows 1 --output ", picture), 0, SPOOL_DIFFUSION);
  const auto loss_at = [&](size_t position) { return std::stod(output.substr(position + 5)); };
  EXPECT_LT(loss_at(output.rfind("loss ")), loss_at(output.find("loss ")) / 2) << output;
  EXPECT_GT(std::filesystem::file_size(picture), 1000);
}

TEST_F(Demo, TheConvolutionalNetworkLearns) {
  const std::string output = run("", 0, SPOOL_CONVOLUTIONAL);
  EXPECT_GE(std::stod(output.substr(output.rfind(' '))), 0.3) << output;  // after three steps
}

TEST_F(Demo, PrivateTrainingLearnsAndCountsWhatItSpends) {
  const std::string output = run("", 0, SPOOL_PRIVATE_SGD);
  EXPECT_GE(std::stod(output.substr(output.rfind("accuracy ") + 9)), 0.3) << output;  // after three steps
  // Each step takes every example, so this is the least of 3 a / 2 + log(1e5) / (a - 1), at a = 4.
  EXPECT_TRUE(output.ends_with("epsilon 9.84\n")) << output;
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

TEST_F(Demo, GoesOnAfterAKillToTheSameBits) {
  const std::filesystem::path whole = folder / "whole";
  const std::filesystem::path cut = folder / "cut";
  run(detail::concat("--epochs 40 --save ", whole), 0);
  // The reader leaves after the line of the second epoch, and the next line kills the program.
  const std::string killed =
      output_of(detail::concat("'", SPOOL_DEMO, "' ", folder, " --epochs 40 --save ", cut, " | head -n 3"), 0);
  EXPECT_PRED_FORMAT2(IsSubstring, "epoch 2/40", killed);
  const std::string rest = run(detail::concat("--epochs 40 --seed 5 --resume ", cut, " --save ", cut), 0);
  EXPECT_PRED_FORMAT2(::testing::IsNotSubstring, "epoch 2/40", rest);
  EXPECT_TRUE(contents(cut) == contents(whole));
  EXPECT_PRED_FORMAT2(IsSubstring, "absent cannot be opened", run("--resume absent", 1));
}

TEST_F(Demo, NamesABadArgument) {
  EXPECT_PRED_FORMAT2(IsSubstring, "'gpu' is not cpu, cuda or cuda:N", run("--device gpu", 1));
  EXPECT_PRED_FORMAT2(IsSubstring, "--epochs needs a whole number, not '3x'", run("--epochs 3x", 1));
  EXPECT_PRED_FORMAT2(IsSubstring, "unexpected argument '--fast'", run("--fast", 1));
}

TEST_F(Demo, NamesABadFile) {
  labels_.back() = 10;
  write(labels_, "t10k-labels-idx1-ubyte");
  EXPECT_PRED_FORMAT2(IsSubstring, "t10k-labels-idx1-ubyte has the label 10", run("", 1));
  write(labels_.substr(0, 50), "t10k-labels-idx1-ubyte");
  EXPECT_PRED_FORMAT2(IsSubstring, "t10k-labels-idx1-ubyte is cut short", run("", 1));
  std::filesystem::remove(folder / "train-images-idx3-ubyte");
  EXPECT_PRED_FORMAT2(IsSubstring, "train-images-idx3-ubyte.gz cannot be opened", run("", 1));
}

}  // namespace
}  // namespace spool::test
