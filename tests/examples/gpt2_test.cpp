// Runs the GPT-2 example on a tiny model that the test makes, so it needs no download.
#include "../../examples/gpt2/model.h"
#include "support/files.h"

namespace spool::test {
namespace {

using ::testing::IsSubstring;

class Gpt2 : public FileTest {
 protected:
  void SetUp() override {
    write(R"({"model_type": "gpt2", "vocab_size": 7, "n_positions": 8, "n_embd": 8, "n_head": 2, "n_layer": 2})",
          "config.json");
    write(R"({"a": 0, "b": 1, "Ġ": 2, "ab": 3, "Ġab": 4, "Ċ": 5, "<|endoftext|>": 6})", "vocab.json");
    write("#version: 0.2\na b\nĠ ab\n", "merges.txt");
    const gpt2::Model model({7, 8, 8, 32, 2, 2, 1e-5, 0});
    int count = 0;
    for (const auto& [name, values] : model.state_dict())
      values.copy_(sin(arange(values.numel()) * 0.7 + ++count).view(values.sizes()) / 2);
    model.save(folder / "model.safetensors");
  }

  std::string run(const std::string& text, const std::string& options, int expected_status = 0) const {
    return output_of(detail::concat("'" SPOOL_GPT2 "' ", folder, " '", write(text), "' ", options), expected_status);
  }
};

TEST_F(Gpt2, GivesTheTokensAndLogitsOfTransformers) {
  run("ab  ab ba<|endoftext|>\n", detail::concat("--steps 0 --trace ", folder / "trace"));
  const StateDict trace = io::load_safetensors(folder / "trace");
  EXPECT_TRUE(has_values(trace.at("tokens"), {3, 2, 4, 2, 1, 0, 6, 5}));
  EXPECT_TRUE(is_near(trace.at("logits")[-1],
                      tensor({-0.8759010, -0.5316150, 0.0512960, 0.6111820, 0.8967287, 0.7797604, 0.3127841}),
                      1e-5));  // from version 5.27.1
}

TEST_F(Gpt2, ReadsATokenizerInOneFile) {
  write(R"({"model": {"vocab": )" + contents(folder / "vocab.json") + R"(, "merges": [["a", "b"], "Ġ ab"]}})",
        "tokenizer.json");
  std::filesystem::remove(folder / "vocab.json");
  run("ab ab", detail::concat("--steps 0 --trace ", folder / "trace"));
  EXPECT_TRUE(has_values(io::load_safetensors(folder / "trace").at("tokens"), {3, 4}));
}

TEST_F(Gpt2, LearnsATextAndSavesTheModel) {
  std::string text;
  for (int k = 0; k < 20; ++k) text += "ab ba\n";
  const std::string output =
      run(text, detail::concat("--steps 400 --lr 0.01 --dropout 0 --prompt ab --generate 9 --out ", folder / "out"));
  EXPECT_TRUE(output.ends_with("ab ba\nab ba\n\n")) << output.substr(output.rfind("step"));
  const std::string again = output_of(
      detail::concat("'" SPOOL_GPT2 "' ", folder / "out", " '", path, "' --steps 0 --prompt ab --generate 4"), 0);
  EXPECT_EQ(again, "ab ba\n\n");
}

TEST_F(Gpt2, NamesBadInput) {
  EXPECT_PRED_FORMAT2(IsSubstring, "not UTF-8, at its byte 2", run("ab\xff", "", 1));
  EXPECT_PRED_FORMAT2(IsSubstring, "fewer than two tokens", run("ab", "", 1));
  write(R"({"model_type": "gpt2", "vocab_size": 7, "n_positions": 9, "n_embd": 8, "n_head": 2, "n_layer": 2})",
        "config.json");
  EXPECT_PRED_FORMAT2(IsSubstring, "'wpe.weight' has shape [8, 8], not [9, 8]", run("ab ab", "", 1));
}

}  // namespace
}  // namespace spool::test
