#pragma once

#include "../emulator/emulator.h"

#include <algorithm>
#include <cstdlib>
#include <string>
#include <string_view>

namespace emulator::ptx {

/// Cuts PTX into words, such as `ld.shared::cta.u32` and `%tid.x`, strings, and single marks.
class Tokens {
 public:
  explicit Tokens(std::string_view text) : rest_(text) { next(); }

  /// Empty at the end.
  std::string_view peek() const { return token_; }
  /// The text from the next token on.
  std::string_view rest() const { return {token_.data(), token_.size() + rest_.size()}; }

  std::string_view next() {
    const std::string_view taken = token_;
    skip_space();
    token_ = rest_.substr(0, token_length());
    rest_.remove_prefix(token_.size());
    return taken;
  }

  bool take(std::string_view token) {
    if (token_ != token) return false;
    next();
    return true;
  }

  void expect(std::string_view token) {
    if (!take(token)) fail("expected " + std::string(token));
  }

  void skip_past(std::string_view token) {
    while (!token_.empty() && token_ != token) next();
    expect(token);
  }

  /// For the few directives that end with their line.
  void skip_line() {
    drop_line();
    next();
  }

  bool is_at_number() const { return token_ == "-" || (!token_.empty() && is_digit(token_[0])); }

  /// An integer, or the bits of a float, which PTX writes as 0f or 0d and hexadecimal digits.
  uint64_t number() {
    if (take("-")) return -number();
    const bool is_float = token_.size() > 2 && token_[0] == '0' && std::string_view("fFdD").find(token_[1]) != kNone;
    char* end = nullptr;
    const uint64_t value = std::strtoull(token_.data() + (is_float ? 2 : 0), &end, is_float ? 16 : 0);
    if (end + (*end == 'U' ? 1 : 0) != token_.data() + token_.size()) fail("expected a number");
    next();
    return value;
  }

  [[noreturn]] void fail(const std::string& problem) const {
    halt("cannot read PTX: " + problem + " at: " + std::string(rest().substr(0, 200)));
  }

 private:
  static constexpr size_t kNone = std::string_view::npos;

  static bool is_digit(char c) { return c >= '0' && c <= '9'; }
  static bool is_in_word(char c) {
    return is_digit(c) || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_' || c == '.' || c == '%' ||
           c == '$';
  }

  void drop_line() { rest_.remove_prefix(std::min(rest_.find('\n'), rest_.size())); }

  void skip_space() {
    for (;;) {
      while (!rest_.empty() && rest_[0] <= ' ') rest_.remove_prefix(1);
      if (!rest_.starts_with("//")) return;
      drop_line();
    }
  }

  size_t token_length() const {
    if (rest_.starts_with('"')) return rest_.find('"', 1) + 1;
    size_t length = 0;
    for (;; length += 2) {
      while (length < rest_.size() && is_in_word(rest_[length])) ++length;
      if (!rest_.substr(length).starts_with("::")) return std::max<size_t>(length, 1);
    }
  }

  std::string_view token_, rest_;
};

}  // namespace emulator::ptx
