#include "support/files.h"

namespace spool::test {
namespace {

using CheckpointFile = FileTest;

struct Training {
  explicit Training(const TensorOptions& chosen, int64_t width = 4)
      : options(chosen), model(nn::Linear(3, width), nn::BatchNorm(width), nn::Dropout(0.3), nn::Linear(width, 1)) {
    model.to(options);
  }

  void run(int steps) {
    for (int k = 0; k < steps; ++k) {
      adam.zero_grad();
      mean(square(model(randn({8, 3}, options)) - 1)).backward();
      adam.step();
      schedule.step();
    }
  }
  std::vector<io::CheckpointPart> parts() { return {{"model", model}, {"optimizer", adam}, {"schedule", schedule}}; }
  Tensor weights() const { return parameters_to_vector(model.parameters()).detach(); }

  TensorOptions options;
  nn::Sequential model;
  optim::AdamW adam{model.parameters(), 0.05};
  optim::Scheduler schedule{adam, optim::warmup_cosine(2, 10)};
};

TEST_F(CheckpointFile, ResumesToTheSameBits) {
  for (const Dtype dtype : {kFloat32, kBFloat16}) {
    const TensorOptions options = TensorOptions(dtype).device(devices().back());
    Training whole(options);
    whole.run(4);
    io::save_checkpoint(path, whole.parts(), 4);
    whole.run(4);

    manual_seed(99);
    Training resumed(options);
    EXPECT_EQ(io::load_checkpoint(path, resumed.parts()), 4);
    resumed.run(4);
    EXPECT_TRUE(has_same_bits(resumed.weights(), whole.weights()));
  }
}

TEST_F(CheckpointFile, HoldsTensorsOfOnesOwn) {
  StateDict saved{{"z", randn({2}, kComplex128)}, {"a/b", tensor(3)}};
  StateDict none;
  io::save_checkpoint(path, {{"mine", saved}, {"none", none}}, -1);
  const Tensor mine = leaf(zeros({2}, kComplex128));
  StateDict loaded{{"old", ones({})}, {"z", mine}};
  nn::Linear misfit(1, 1);
  EXPECT_FAILS(io::load_checkpoint(path, {{"mine", loaded}, {"none", misfit}}), "load_checkpoint", "missing");
  EXPECT_TRUE(loaded.contains("old") && has_values(mine, {0, 0, 0, 0}));
  EXPECT_EQ(io::load_checkpoint(path, {{"mine", loaded}, {"none", none}}), -1);
  ASSERT_EQ(loaded.size(), 2);
  EXPECT_TRUE(loaded.at("z").is_same(mine));
  for (const auto& [name, values] : saved) EXPECT_TRUE(has_same_bits(loaded.at(name), values));
  EXPECT_FAILS(io::save_checkpoint(path, {{"a", none}, {"a", none}}, 0), "save_checkpoint", "'a' is empty, repeated");
}

TEST_F(CheckpointFile, AMisfitListsItsFaultsAndChangesNothing) {
  Training saved(kFloat32);
  saved.run(1);
  io::save_checkpoint(path, saved.parts(), 1);
  Training same(kFloat32);
  nn::Sequential other(nn::Linear(3, 5), nn::ReLU(), nn::Linear(5, 1));
  optim::SGD sgd(same.model.parameters(), 0.1);
  const Tensor weights = same.weights();
  const Tensor random = get_rng_state();
  for (const char* fault : {"does not fit 'model': missing: '2.bias', '2.weight'; extra: '1.bias', ",
                            "; misshapen: '0.bias' has shape [4], not [5], '0.weight' has shape [4, 3], not [5, 3]"}) {
    EXPECT_FAILS(io::load_checkpoint(path, {{"model", other}}), "load_checkpoint", fault);
  }
  EXPECT_FAILS(io::load_checkpoint(path, {{"model", same.model}, {"optimizer", sgd}}), "load_checkpoint",
               "'0.exp_avg'");
  EXPECT_FAILS(io::load_checkpoint(path, {{"net", same.model}}), "load_checkpoint", "no part named 'net'");
  EXPECT_TRUE(has_same_bits(same.weights(), weights));
  EXPECT_TRUE(equal(get_rng_state(), random));
}

TEST_F(CheckpointFile, RefusesDamageAndLaterVersions) {
  io::save_checkpoint(path, {}, 1);
  std::string bytes = contents(path);
  bytes.back() ^= 1;
  EXPECT_FAILS(io::load_checkpoint(write(bytes), {}), "load_checkpoint", path + " is damaged");
  io::save_safetensors(path, {}, {{"spool_checkpoint", "2"}});
  EXPECT_FAILS(io::load_checkpoint(path, {}), "load_checkpoint", "format version '2'");
  io::save_safetensors(path, {});
  EXPECT_FAILS(io::load_checkpoint(path, {}), "load_checkpoint", "not a checkpoint");
}

// Never write this file again: it stands for those that users have.
TEST_F(CheckpointFile, OpensVersion1) {
  Training training(kFloat64);
  StateDict own;
  std::vector<io::CheckpointPart> parts = training.parts();
  parts.emplace_back("own", own);
  EXPECT_EQ(io::load_checkpoint(SPOOL_TESTS_DIR "/io/checkpoint_v1.safetensors", parts), 4);
  EXPECT_TRUE(has_values(own.at("z"), {1, 2}));
  training.run(4);
  EXPECT_TRUE(has_values(sum(training.weights()), {4.500773710963462}, 1e-7));  // as the run that saved it went on
}

}  // namespace
}  // namespace spool::test
