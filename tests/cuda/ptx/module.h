#pragma once

#include "program.h"
#include "tokens.h"

#include <deque>
#include <string>
#include <unordered_map>

namespace emulator::ptx {

struct Type {
  enum Kind { kBits, kUnsigned, kSigned, kFloat, kBfloat, kTensorFloat, kPredicate };
  Kind kind;
  int bits;
  bool is_pair = false;  // two 16-bit floats in a register

  bool is_real() const { return kind == kFloat || kind == kBfloat || kind == kTensorFloat; }
};

/// These take a word without its dot.
std::optional<Type> type_named(std::string_view word);
std::optional<Space> space_named(std::string_view word);

/// Such as `.shared .align 4 .b8 tile[1024]`.
struct Declaration {
  Space space = Space::kGeneric;
  std::string_view name;
  size_t alignment = 1;
  size_t element_bytes = 1;
  size_t bytes = 0;  // none for dynamic shared memory
};
Declaration read_declaration(Tokens& tokens);

inline bool is_call(std::string_view word) { return word == "call" || word == "call.uni"; }

struct Function {
  bool is_kernel = false;
  std::vector<Declaration> results, parameters;
  unsigned most_threads = 1024;
  std::string_view body;  // from its opening brace. Empty for those that the driver provides, such as vprintf.
  std::vector<std::string_view> callees;
};

/// The PTX of one source file.
class Module {
 public:
  struct Global {
    Declaration declaration;
    std::byte* data = nullptr;  // null for shared memory, which belongs to a block
  };

  explicit Module(std::string text);
  Module(const Module&) = delete;
  Module& operator=(const Module&) = delete;

  const std::string& text() const { return text_; }
  /// 90 for sm_90.
  int architecture() const { return architecture_; }
  const std::unordered_map<std::string_view, Function>& functions() const { return functions_; }
  const std::unordered_map<std::string_view, Global>& globals() const { return globals_; }

 private:
  void read_function(Tokens& tokens);
  void read_global(Tokens& tokens);
  uint64_t read_initial_value(Tokens& tokens) const;

  std::string text_;
  int architecture_ = 0;
  std::unordered_map<std::string_view, Function> functions_;
  std::unordered_map<std::string_view, Global> globals_;
  std::deque<std::vector<Lanes>> memory_;  // of the globals; Lanes is only for its alignment
};

}  // namespace emulator::ptx
