#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

/// GPT-2's byte-pair encoding, from the vocab.json and merges.txt in a folder, or else its tokenizer.json.
class Tokenizer {
 public:
  explicit Tokenizer(const std::filesystem::path& folder);

  /// Of UTF-8.
  std::vector<int64_t> encode(const std::string& text) const;
  /// Bytes, which may be only a part of a character.
  std::string decode(int64_t token) const;

 private:
  void encode_word(std::string_view word, std::vector<int64_t>& tokens) const;

  std::map<std::string, int64_t> ids_;
  std::map<int64_t, std::string> spellings_;
  std::map<std::pair<std::string, std::string>, size_t> ranks_;
};

std::string read_file(const std::filesystem::path& path);
