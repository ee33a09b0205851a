#pragma once

#include <spool/core/error.h>

#include <charconv>
#include <map>
#include <string>
#include <vector>

/// A command line of plain words, and of options that each take a value.
class Options {
 public:
  /// `defaults` names every option, such as "--steps".
  Options(int argc, char** argv, std::map<std::string, std::string> defaults, const std::string& usage)
      : values_(std::move(defaults)) {
    for (int i = 1; i < argc; ++i) {
      const std::string word = argv[i];
      if (values_.contains(word)) {
        if (++i == argc) throw spool::Error(word + " needs a value");
        values_[word] = argv[i];
      } else if (word == "--help") {
        wants_help = true;
      } else if (word.starts_with('-')) {
        throw spool::Error(std::string("unexpected argument '").append(word).append("'\n").append(usage));
      } else {
        words.push_back(word);
      }
    }
  }

  const std::string& text(const std::string& name) const { return values_.at(name); }

  template <class Number>
  Number number(const std::string& name, Number least = 0) const {
    const std::string& given = text(name);
    Number value{};
    const auto [end, error] = std::from_chars(given.data(), given.data() + given.size(), value);
    if (error == std::errc() && *end == '\0' && value >= least) return value;
    throw spool::Error(name + " needs a " + (std::is_integral_v<Number> ? "whole " : "") + "number" +
                       (least > 0 ? " above 0" : "") + ", not '" + given + "'");
  }

  std::vector<std::string> words;
  bool wants_help = false;

 private:
  std::map<std::string, std::string> values_;
};
