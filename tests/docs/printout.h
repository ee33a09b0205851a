// Holds a line of the manual to its comment. Snippets.cmake puts a Printout round each line that prints and has one.
#pragma once

#include <algorithm>
#include <cctype>
#include <cmath>
#include <cstdlib>
#include <iostream>
#include <sstream>
#include <stdexcept>
#include <string>
#include <vector>

namespace spool::test {

/// Collects what goes to std::cout while it lives.
class Printout {
 public:
  Printout() = default;
  Printout(const Printout&) = delete;
  Printout& operator=(const Printout&) = delete;
  ~Printout() { std::cout.rdbuf(before_); }

  /// Throws unless the comment's numbers were printed, in that order: whole ones exactly, and others to their digits.
  void expect(const std::string& comment) const {
    const std::vector<Number> printed = numbers_in(text_.str());
    auto next = printed.begin();
    for (const Number& shown : numbers_in(comment)) {
      next = std::find_if(next, printed.end(), [&](const Number& each) { return shown.covers(each.value); });
      if (next == printed.end())
        throw std::runtime_error("the manual shows '" + comment + "', but the line prints:\n" + text_.str());
      ++next;
    }
  }

 private:
  struct Number {
    double value, slack;
    bool covers(double x) const {
      return x == value || std::abs(x - value) <= slack || (std::isnan(x) && std::isnan(value));
    }
  };

  /// With nan and inf, but not the digits in a word such as float32.
  static std::vector<Number> numbers_in(const std::string& text) {
    const auto is_in_word = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
    std::vector<Number> numbers;
    for (size_t at = 0; at < text.size(); ++at) {
      if (text[at] == ' ' || (at > 0 && is_in_word(text[at - 1]))) continue;
      char* end = nullptr;
      const double value = std::strtod(&text[at], &end);
      const std::string word(&text[at], end - &text[at]);
      if (word.empty() || is_in_word(*end)) continue;
      const size_t point = word.find('.'), last = std::min(word.find('e'), word.size()) - 1;
      const double exponent = last + 1 < word.size() ? std::stod(word.substr(last + 2)) : 0;
      numbers.push_back({value, point < last ? 0.5 * std::pow(10, exponent - static_cast<double>(last - point)) : 0});
      at += word.size() - 1;
    }
    return numbers;
  }

  std::ostringstream text_;
  std::streambuf* before_ = std::cout.rdbuf(text_.rdbuf());
};

}  // namespace spool::test
