// Launches whole jobs, as a user does. `timeout` turns a hang into the wrong status.
#include "support/files.h"

namespace spool::test {
namespace {

using detail::concat;
using ::testing::IsSubstring;

class Job : public FileTest {
 protected:
  static std::string launch(int ranks, const std::string& command, int status, const char* settings = "") {
    return output_of(concat(settings, " timeout 150 '" SPOOL_MPIRUN "' -n ", ranks, " ", command), status);
  }

  std::string go_wrong(const char* fault, int status, const char* settings = "") const {
    return launch(3, concat("'" SPOOL_SCENARIOS "' ", fault, " '", path, "'"), status, settings);
  }

  void expect_the_checkpoint_of_step_2() const {
    const nn::Linear layer(4, 2);
    EXPECT_EQ(io::load_checkpoint(path, {{"model", layer}}), 2);
  }
};

TEST_F(Job, EndsWhenARankThrows) {
  for (const char* fault : {"throw", "throw-in-backward"}) {
    const std::string output = go_wrong(fault, 1);
    EXPECT_PRED_FORMAT2(IsSubstring, "caught a planted error", output);
    EXPECT_PRED_FORMAT2(IsSubstring, "rank 1", output);
    expect_the_checkpoint_of_step_2();
  }
}

TEST_F(Job, GoesOnAfterAnErrorOnlyIfTheRanksAreInStep) {
  EXPECT_EQ(go_wrong("recover", 0), "");
  EXPECT_PRED_FORMAT2(IsSubstring, "rank 1 cannot go on after 'a planted error'", go_wrong("rescue", 1));
}

TEST_F(Job, EndsWhenARankLeavesEarly) {
  for (const char* fault : {"return", "exit"})
    EXPECT_PRED_FORMAT2(IsSubstring, "rank 1 is at its end", go_wrong(fault, 1));
}

TEST_F(Job, EndsWhenARankIsKilled) {
  EXPECT_PRED_FORMAT2(IsSubstring, "rank 1", go_wrong("kill", 128 + 9));
  expect_the_checkpoint_of_step_2();
}

TEST_F(Job, EndsWhenARankFreezes) {
  EXPECT_PRED_FORMAT2(IsSubstring, "has waited 6 s for the others to come to backward",
                      go_wrong("stop", 1, "SPOOL_TIMEOUT=6"));
  EXPECT_PRED_FORMAT2(IsSubstring, "has waited 6 s for the gradients",
                      go_wrong("stop-in-backward", 1, "SPOOL_TIMEOUT=6"));
  expect_the_checkpoint_of_step_2();
}

TEST_F(Job, ReportsAnErrorThatAllRanksHave) {
  EXPECT_PRED_FORMAT2(IsSubstring, "caught a planted error", go_wrong("all-throw", 1));
  EXPECT_PRED_FORMAT2(IsSubstring, "'soon' is not a number", go_wrong("none", 1, "SPOOL_TIMEOUT=soon"));
}

TEST_F(Job, WarnsOfGradientsThatWereNeverAveraged) {
  EXPECT_PRED_FORMAT2(IsSubstring, "never averaged", go_wrong("forget", 0));
  EXPECT_PRED_FORMAT2(IsSubstring, "float32 [] is not among the parameters", go_wrong("stranger", 0));
}

TEST_F(Job, RefusesALauncherThatMpiDoesNotKnow) {
  EXPECT_PRED_FORMAT2(IsSubstring, "SLURM_STEP_NUM_TASKS is 4, but MPI finds no other rank",
                      output_of(concat("SLURM_STEP_NUM_TASKS=4 '" SPOOL_SCENARIOS "' none '", path, "'"), 1));
}

TEST_F(Job, MayStartMpiItselfAndUseAPartOfIt) {
  const std::string output = launch(4, "'" SPOOL_SCENARIOS "' share-mpi", 0);
  EXPECT_PRED_FORMAT2(IsSubstring, "4 streams, size 2, total 6\nbarrier: the program has called MPI_Finalize", output);
}

#ifdef SPOOL_EXAMPLE
TEST_F(Job, TheExampleHasOneResultOnAnyRanksAndAfterResumingOnOthers) {
  constexpr char kCount = 101;  // so the last batch has one sample
  std::string images{0, 0, 8, 3, 0, 0, 0, kCount, 0, 0, 0, 28, 0, 0, 0, 28};
  std::string labels{0, 0, 8, 1, 0, 0, 0, kCount};
  for (int pixel = 0; pixel < kCount * 784; ++pixel) images += static_cast<char>(pixel / 784 * pixel % 251);
  for (int image = 0; image < kCount; ++image) labels += static_cast<char>(image % 10);
  write(images, "train-images-idx3-ubyte");
  write(labels, "train-labels-idx1-ubyte");
  const std::string example = concat("'" SPOOL_EXAMPLE "' ", folder, " --batch 25 ");
  const auto final_loss = [](const std::string& output) {
    return std::stod(output.substr(output.find("final loss") + 10));
  };

  const double alone = final_loss(output_of(example, 0));
  EXPECT_LT(alone, 2.3);
  for (const int ranks : {1, 2, 4}) EXPECT_NEAR(final_loss(launch(ranks, example, 0)), alone, 2e-8);
  launch(3, concat(example, "--epochs 2 --save '", path, "'"), 0);
  EXPECT_NEAR(final_loss(launch(2, concat(example, "--resume '", path, "'"), 0)), alone, 2e-8);
}
#endif

}  // namespace
}  // namespace spool::test
