#include "module.h"

#include <cstring>

namespace emulator::ptx {
namespace {

std::vector<Declaration> read_parameters(Tokens& tokens) {
  std::vector<Declaration> parameters;
  if (!tokens.take("(")) return parameters;
  while (!tokens.take(")")) {
    parameters.push_back(read_declaration(tokens));
    tokens.take(",");
  }
  return parameters;
}

/// Goes past a body in braces, and returns the names that it calls.
std::vector<std::string_view> skip_body(Tokens& tokens) {
  std::vector<std::string_view> callees;
  tokens.expect("{");
  for (int depth = 1; depth > 0;) {
    const std::string_view token = tokens.next();
    if (token.empty()) tokens.fail("expected }");
    if (token == "{") ++depth;
    if (token == "}") --depth;
    if (is_call(token)) {
      if (tokens.take("(")) tokens.skip_past(",");
      callees.push_back(tokens.next());
    }
  }
  return callees;
}

}  // namespace

std::optional<Type> type_named(std::string_view word) {
  using enum Type::Kind;
  static const auto& types = *new std::unordered_map<std::string_view, Type>{
      {"b8", {kBits, 8}},           {"b16", {kBits, 16}},          {"b32", {kBits, 32}},
      {"b64", {kBits, 64}},         {"u8", {kUnsigned, 8}},        {"u16", {kUnsigned, 16}},
      {"u32", {kUnsigned, 32}},     {"u64", {kUnsigned, 64}},      {"s8", {kSigned, 8}},
      {"s16", {kSigned, 16}},       {"s32", {kSigned, 32}},        {"s64", {kSigned, 64}},
      {"f16", {kFloat, 16}},        {"f16x2", {kFloat, 16, true}}, {"f32", {kFloat, 32}},
      {"f64", {kFloat, 64}},        {"bf16", {kBfloat, 16}},       {"bf16x2", {kBfloat, 16, true}},
      {"tf32", {kTensorFloat, 32}}, {"pred", {kPredicate, 1}}};
  const auto found = types.find(word);
  return found != types.end() ? std::optional(found->second) : std::nullopt;
}

std::optional<Space> space_named(std::string_view word) {
  if (word == "global") return Space::kGlobal;
  if (word == "const") return Space::kConstant;
  if (word == "shared" || word == "shared::cta") return Space::kShared;
  if (word == "param" || word == "param::entry" || word == "param::func") return Space::kParameter;
  if (word == "local") return Space::kLocal;
  return std::nullopt;
}

Declaration read_declaration(Tokens& tokens) {
  Declaration declared;
  declared.space = space_named(tokens.peek().substr(1)).value_or(Space::kGeneric);
  if (declared.space == Space::kGeneric) tokens.fail("an unknown directive");
  tokens.next();
  while (tokens.peek().starts_with('.')) {
    const std::string_view word = tokens.next().substr(1);
    if (word == "align") declared.alignment = tokens.number();
    if (const auto type = type_named(word)) declared.element_bytes = type->bits / (type->is_pair ? 4 : 8);
  }
  declared.name = tokens.next();
  declared.alignment = std::max(declared.alignment, declared.element_bytes);
  declared.bytes = declared.element_bytes;
  while (tokens.take("[")) {
    declared.bytes *= tokens.is_at_number() ? tokens.number() : 0;
    tokens.expect("]");
  }
  return declared;
}

Module::Module(std::string text) : text_(std::move(text)) {
  for (Tokens tokens(text_); !tokens.peek().empty();) {
    const std::string_view word = tokens.peek();
    if (word == ".version" || word == ".address_size" || word == ".file") {
      tokens.skip_line();
    } else if (tokens.take(".target")) {
      architecture_ = std::atoi(tokens.peek().substr(std::strlen("sm_")).data());
      tokens.skip_line();
    } else if (word == ".visible" || word == ".weak" || word == ".extern") {
      tokens.next();
    } else if (word == ".section") {  // for a debugger
      tokens.skip_past("}");
    } else if (word == ".entry" || word == ".func") {
      read_function(tokens);
    } else {
      read_global(tokens);
    }
  }
}

void Module::read_function(Tokens& tokens) {
  Function function;
  function.is_kernel = tokens.next() == ".entry";
  function.results = read_parameters(tokens);
  const std::string_view name = tokens.next();
  function.parameters = read_parameters(tokens);
  while (tokens.peek() != "{" && tokens.peek() != ";" && !tokens.peek().empty()) {
    if (tokens.next() != ".maxntid") continue;  // the others are hints
    function.most_threads = tokens.number();
    while (tokens.take(",")) function.most_threads *= tokens.number();
  }
  if (tokens.take(";")) {
    functions_.try_emplace(name, function);
    return;
  }
  function.body = tokens.rest();
  function.callees = skip_body(tokens);
  functions_[name] = function;
}

void Module::read_global(Tokens& tokens) {
  const Declaration declared = read_declaration(tokens);
  std::byte* data = nullptr;
  if (declared.space != Space::kShared) {
    data = reinterpret_cast<std::byte*>(memory_.emplace_back(declared.bytes / sizeof(Lanes) + 1).data());
  }
  globals_[declared.name] = {declared, data};
  if (tokens.take("=")) {
    tokens.take("{");
    do {
      const uint64_t value = read_initial_value(tokens);
      std::memcpy(data, &value, declared.element_bytes);
      data += declared.element_bytes;
    } while (tokens.take(","));
    tokens.take("}");
  }
  tokens.expect(";");
}

uint64_t Module::read_initial_value(Tokens& tokens) const {
  if (tokens.is_at_number()) return tokens.number();
  if (tokens.take("generic")) tokens.expect("(");
  const auto found = globals_.find(tokens.next());
  if (found == globals_.end()) tokens.fail("an unknown initial value");
  tokens.take(")");
  return reinterpret_cast<uint64_t>(found->second.data) + (tokens.take("+") ? tokens.number() : 0);
}

}  // namespace emulator::ptx
