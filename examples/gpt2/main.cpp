// Fine-tunes a pretrained GPT-2 on a text, generates from it, and saves it for `transformers`.
#include "../options.h"
#include "model.h"
#include "tokenizer.h"

#include <nlohmann/json.hpp>

#include <chrono>
#include <cstdio>
#include <iostream>

using namespace gpt2;
namespace fs = std::filesystem;

namespace {

constexpr const char* kUsage = R"(usage: gpt2 MODEL_FOLDER TEXT_FILE [OPTION...]
  --steps 50  --batch 4  --tokens 128  --lr 1e-4  --dropout 0.1  --seed 0  --device cpu
  --prompt TEXT   what to go on from, for --generate 40 tokens
  --out FOLDER    where to save the model
  --log FOLDER    where to write the loss, for TensorBoard
  --trace FILE    where to save the tokens, the first logits, the batches and the losses, for a comparison)";

Config read_config(const fs::path& path, double dropout) try {
  const auto json = nlohmann::json::parse(read_file(path));
  if (json.at("model_type") != "gpt2" || json.value("activation_function", "gelu_new") != "gelu_new" ||
      !json.value("scale_attn_weights", true) || json.value("scale_attn_by_inverse_layer_idx", false) ||
      !json.value("tie_word_embeddings", true)) {
    throw Error(path.string() + " is not that of a plain GPT-2");
  }
  const int64_t width = json.at("n_embd");
  const int64_t hidden =
      json.contains("n_inner") && !json["n_inner"].is_null() ? json["n_inner"].get<int64_t>() : 4 * width;
  return {json.at("vocab_size"),
          json.at("n_positions"),
          width,
          hidden,
          json.at("n_head"),
          json.at("n_layer"),
          json.value("layer_norm_epsilon", 1e-5),
          dropout};
} catch (const nlohmann::json::exception& error) {
  throw Error(path.string() + ": " + error.what());
}

/// Draws each token from the 40 likeliest.
void generate(Model model, const Tokenizer& tokenizer, const std::string& prompt, int64_t count) {
  const NoGradGuard no_grad;
  model.eval();
  Tensor tokens = tensor(tokenizer.encode(prompt.empty() ? "\n" : prompt), model.words.weight.device());
  std::cout << prompt;
  for (int64_t k = 0; k < count; ++k) {
    const Tensor logits = model.logits(model(slice(tokens, 0, -model.c.positions).unsqueeze(0))[0][-1]);
    const auto [best, ids] = topk(logits, std::min<int64_t>(40, logits.numel()));
    tokens = cat({tokens, ids.index({distributions::Categorical::from_logits(best).sample({1})})});
    std::cout << tokenizer.decode(tokens[-1].item<int64_t>()) << std::flush;
  }
  std::cout << '\n';
}

void fine_tune(const Model& model, const Tensor& tokens, const Options& options, StateDict& trace) {
  const auto steps = options.number<int64_t>("--steps");
  const int64_t length = std::min({options.number<int64_t>("--tokens", 1), model.c.positions, tokens.numel() - 1});
  if (length < 1) throw Error(options.words[1] + " has fewer than two tokens");
  const Tensor starts = randint(tokens.numel() - length, {steps, options.number<int64_t>("--batch", 1), 1});
  const Tensor batches = trace["batches"] = tokens.index({starts + arange(length + 1)}).to(model.words.weight.device());
  const Tensor losses = trace["losses"] = zeros({steps});
  std::optional<io::SummaryWriter> curves;
  if (!options.text("--log").empty()) curves.emplace(options.text("--log"));

  optim::AdamW adam(model.parameters(), options.number<double>("--lr"));
  for (int64_t step = 0; step < steps; ++step) {
    const auto start = std::chrono::steady_clock::now();
    const Tensor features = model(slice(batches[step], 1, 0, -1));
    const Tensor loss = cross_entropy_loss(model.logits(features.flatten(0, 1)), slice(batches[step], 1, 1).flatten());
    loss.backward();
    adam.step();
    adam.zero_grad();
    losses[step] = loss.item<double>();
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    std::printf("step %ld: loss %.4f in %.3f s\n", step + 1, losses[step].item<double>(), time.count());
    std::fflush(stdout);
    if (curves) curves->add_scalar("loss", losses[step], step + 1);
  }
}

void run(const Options& options) {
  if (options.words.size() != 2) throw Error(kUsage);
  const fs::path folder = options.words[0];
  const fs::path out = options.text("--out");
  const auto count = options.number<int64_t>("--generate");
  if (!out.empty()) fs::create_directories(out);  // now, so that a bad path does not cost the training
  const Tokenizer tokenizer(folder);
  const Tensor tokens = tensor(tokenizer.encode(read_file(options.words[1])));
  Model model(read_config(folder / "config.json", options.number<double>("--dropout")));
  model.load(folder / "model.safetensors");
  model.to(Device(options.text("--device")));
  manual_seed(options.number<uint64_t>("--seed"));

  StateDict trace{{"tokens", tokens}};
  if (!options.text("--trace").empty()) {
    const NoGradGuard no_grad;
    model.eval();
    const Tensor first = slice(tokens, 0, 0, std::min<int64_t>(64, model.c.positions)).to(model.words.weight.device());
    trace["logits"] = model.logits(model(first.unsqueeze(0))[0]);
    model.train();
  }
  fine_tune(model, tokens, options, trace);
  if (!options.text("--trace").empty()) io::save_safetensors(options.text("--trace"), trace);
  if (!out.empty()) {
    model.save(out / "model.safetensors");
    for (const char* name : {"config.json", "vocab.json", "merges.txt", "tokenizer.json"}) {
      if (fs::exists(folder / name) && !fs::equivalent(folder, out))
        fs::copy_file(folder / name, out / name, fs::copy_options::overwrite_existing);
    }
  }
  generate(model, tokenizer, options.text("--prompt"), count);
}

}  // namespace

int main(int argc, char** argv) try {
  const Options options(argc, argv,
                        {{"--steps", "50"},
                         {"--batch", "4"},
                         {"--tokens", "128"},
                         {"--lr", "1e-4"},
                         {"--dropout", "0.1"},
                         {"--seed", "0"},
                         {"--device", "cpu"},
                         {"--prompt", ""},
                         {"--generate", "40"},
                         {"--out", ""},
                         {"--log", ""},
                         {"--trace", ""}},
                        kUsage);
  options.wants_help ? void(std::puts(kUsage)) : run(options);
} catch (const std::exception& error) {
  std::fprintf(stderr, "gpt2: %s\n", error.what());
  return 1;
}
