// GPT-2 (Radford et al., "Language models are unsupervised multitask learners", 2019), with the names that
// `transformers` gives its weights.
#pragma once

#include <spool/spool.h>

namespace gpt2 {

using namespace spool;

struct Config {
  int64_t vocabulary, positions, width, hidden, heads, layers;
  double epsilon, dropout;
};

struct Block : nn::Module<Block> {
  explicit Block(const Config& config) : c(config) {}

  Config c;
  nn::LayerNorm first_norm{nn::LayerNormOptions(c.width).eps(c.epsilon)}, second_norm{first_norm.options};
  nn::Linear to_heads{c.width, 3 * c.width}, from_heads{c.width, c.width};
  nn::Linear up{c.width, c.hidden}, down{c.hidden, c.width};

  void members(nn::Members& add) {
    add("ln_1", first_norm)("attn.c_attn", to_heads)("attn.c_proj", from_heads);
    add("ln_2", second_norm)("mlp.c_fc", up)("mlp.c_proj", down);
  }

  Tensor forward(Tensor x) const {
    const double p = is_training() ? c.dropout : 0;
    const Tensors qkv =
        to_heads(first_norm(x)).view({x.size(0), x.size(1), 3, c.heads, -1}).permute({2, 0, 3, 1, 4}).unbind();
    const Tensor mixed = scaled_dot_product_attention(qkv[0], qkv[1], qkv[2], {}, p, /*is_causal=*/true);
    x = x + dropout(from_heads(mixed.transpose(1, 2).flatten(2)), p, is_training());
    return x + dropout(down(gelu(up(second_norm(x)), "tanh")), p, is_training());
  }
};

struct Model : nn::Module<Model> {
  explicit Model(const Config& config) : c(config) {
    for (int64_t k = 0; k < c.layers; ++k) blocks.emplace_back(c);
  }

  Config c;
  nn::Embedding words{c.vocabulary, c.width}, places{c.positions, c.width};
  std::vector<Block> blocks;
  nn::LayerNorm norm{nn::LayerNormOptions(c.width).eps(c.epsilon)};

  void members(nn::Members& add) { add("wte", words)("wpe", places)("h", blocks)("ln_f", norm); }

  /// From [batch, tokens] to [batch, tokens, width].
  Tensor forward(const Tensor& tokens) const {
    Tensor x = dropout(words(tokens) + narrow(places.weight, 0, 0, tokens.size(1)), c.dropout, is_training());
    for (const Block& block : blocks) x = block(x);
    return norm(x);
  }
  Tensor logits(const Tensor& features) const { return linear(features, words.weight); }

  /// Older files have no prefix, and hold the causal masks as well.
  void load(const std::string& path) const {
    StateDict state;
    for (const auto& [name, values] : io::load_safetensors(path)) {
      if (name.ends_with(".attn.bias") || name.ends_with(".attn.masked_bias") || name == "lm_head.weight") continue;
      state[name.substr(name.starts_with(kPrefix) ? kPrefix.size() : 0)] = turned(name, values);
    }
    load_state_dict(state);
  }

  void save(const std::string& path) const {
    StateDict state;
    for (const auto& [name, values] : state_dict()) state[std::string(kPrefix) + name] = turned(name, values);
    io::save_safetensors(path, state, {{"format", "pt"}});
  }

 private:
  static constexpr std::string_view kPrefix = "transformer.";

  /// The files have each linear layer's weight as [in, out].
  static Tensor turned(const std::string& name, const Tensor& values) {
    return name.find(".c_") != std::string::npos && values.dim() == 2 ? values.t() : values;
  }
};

}  // namespace gpt2
