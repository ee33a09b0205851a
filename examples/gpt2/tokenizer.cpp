#include "tokenizer.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <nlohmann/json.hpp>
#include <pcre2.h>

#include <fstream>
#include <memory>
#include <sstream>

namespace {

constexpr const char* kEndOfText = "<|endoftext|>";
// How GPT-2 cuts a text into words (Radford et al., 2019). The pattern is a part of the model.
constexpr const char* kWord = R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
constexpr size_t kLongestWord = 1000;  // merging takes quadratic time

/// The files spell a visible Latin-1 byte as itself, and the other bytes, in order, from U+0100 on.
std::string bytes_of(const std::string& spelling) {
  static const std::string hidden = [] {
    std::string bytes;
    for (int byte = 0; byte < 256; ++byte) {
      if (byte <= ' ' || (byte >= 0x7f && byte <= 0xa0) || byte == 0xad) bytes += static_cast<char>(byte);
    }
    return bytes;
  }();
  std::string bytes;
  for (size_t at = 0; at < spelling.size(); ++at) {
    size_t code = static_cast<uint8_t>(spelling[at]);
    if (code >= 0x80) code = (code & 0x1f) << 6 | (spelling[++at] & 0x3f);
    bytes += code < 256 ? static_cast<char>(code) : hidden.at(code - 256);
  }
  return bytes;
}

}  // namespace

std::string read_file(const std::filesystem::path& path) {
  std::ostringstream bytes;
  if (!(bytes << std::ifstream(path, std::ios::binary).rdbuf()))
    throw std::runtime_error(path.string() + " is empty, or cannot be read");
  return bytes.str();
}

Tokenizer::Tokenizer(const std::filesystem::path& folder) try {
  nlohmann::json vocabulary;
  std::string pairs;
  if (std::filesystem::exists(folder / "vocab.json")) {
    vocabulary = nlohmann::json::parse(read_file(folder / "vocab.json"));
    pairs = read_file(folder / "merges.txt");
  } else {
    const nlohmann::json model = nlohmann::json::parse(read_file(folder / "tokenizer.json")).at("model");
    vocabulary = model.at("vocab");
    for (const nlohmann::json& merge : model.at("merges")) {
      for (const nlohmann::json& part : merge) pairs.append(part.get<std::string>()).append(" ");  // one text, or two
    }
  }
  for (const auto& [spelling, id] : vocabulary.items()) {
    ids_[spellings_[id.get<int64_t>()] = bytes_of(spelling)] = id.get<int64_t>();
  }
  std::istringstream merges(pairs);
  for (std::string left, right; merges >> left >> right;) {
    if (left != "#version:") ranks_.emplace(std::pair(bytes_of(left), bytes_of(right)), ranks_.size());
  }
} catch (const nlohmann::json::exception& error) {
  throw std::runtime_error("the tokenizer in " + folder.string() + " is damaged: " + error.what());
}

std::vector<int64_t> Tokenizer::encode(const std::string& text) const {
  int error = 0;
  size_t offset = 0;
  const std::unique_ptr<pcre2_code, void (*)(pcre2_code*)> pattern(
      pcre2_compile(reinterpret_cast<PCRE2_SPTR>(kWord), PCRE2_ZERO_TERMINATED, PCRE2_UTF | PCRE2_UCP | PCRE2_ANCHORED,
                    &error, &offset, nullptr),
      pcre2_code_free);
  const std::unique_ptr<pcre2_match_data, void (*)(pcre2_match_data*)> match(pcre2_match_data_create(1, nullptr),
                                                                             pcre2_match_data_free);
  std::vector<int64_t> tokens;
  for (size_t start = 0; start < text.size();) {
    const size_t stop = std::min(text.find(kEndOfText, start), text.size());
    for (size_t at = start; at < stop;) {
      if (pcre2_match(pattern.get(), reinterpret_cast<PCRE2_SPTR>(&text[start]), stop - start, at - start,
                      at > start ? PCRE2_NO_UTF_CHECK : 0, match.get(), nullptr) < 0) {
        throw std::runtime_error("the text is not UTF-8, at its byte " +
                                 std::to_string(start + pcre2_get_startchar(match.get())));
      }
      const size_t end = start + pcre2_get_ovector_pointer(match.get())[1];
      for (; at < end; at = std::min(at + kLongestWord, end))
        encode_word({&text[at], std::min(kLongestWord, end - at)}, tokens);
    }
    if (stop < text.size()) tokens.push_back(ids_.at(kEndOfText));
    start = stop + std::string_view(kEndOfText).size();
  }
  return tokens;
}

/// Joins the pair of neighbours that was learnt first, for as long as there is one.
void Tokenizer::encode_word(std::string_view word, std::vector<int64_t>& tokens) const {
  std::vector<std::string> parts;
  for (const char byte : word) parts.emplace_back(1, byte);
  while (true) {
    std::pair<size_t, size_t> best{SIZE_MAX, 0};
    for (size_t k = 1; k < parts.size(); ++k) {
      if (const auto found = ranks_.find({parts[k - 1], parts[k]}); found != ranks_.end())
        best = std::min(best, {found->second, k});
    }
    if (best.second == 0) break;
    parts[best.second - 1] += parts[best.second];
    parts.erase(parts.begin() + static_cast<ptrdiff_t>(best.second));
  }
  for (const std::string& part : parts) {
    if (!ids_.contains(part)) throw std::runtime_error("the vocabulary has no token for '" + part + "'");
    tokens.push_back(ids_.at(part));
  }
}

std::string Tokenizer::decode(int64_t token) const { return spellings_.contains(token) ? spellings_.at(token) : ""; }
