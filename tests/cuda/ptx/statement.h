// To add an instruction, add a decoder to the table in the file of its kind. The simplest is one line:
//
//   {"popc", [](Statement& s) { s.emit(integer(s.type(), []<class T>(T a) { return count_ones(a); })); }},
//
// A decoder must take every modifier that it honours. One that is left over makes the instruction unknown.
#pragma once

#include "module.h"
#include "warp.h"

#include <functional>
#include <initializer_list>
#include <utility>

namespace emulator::ptx {

/// One instruction as it is written. Its decoder emits one or more Instructions that do its work.
class Statement {
 public:
  Statement(Program& program, std::string_view text) : program_(program), text_(text) {}

  /// Whether it has that modifier, which is then taken.
  bool take(std::string_view modifier) { return std::erase(modifiers, modifier) != 0; }
  /// The first of these that it has, or nothing.
  std::string_view take_any(std::initializer_list<std::string_view> choices) {
    for (const std::string_view choice : choices) {
      if (take(choice)) return choice;
    }
    return {};
  }
  /// Takes the next type.
  Type type() {
    const std::optional<Type> found = take_first(type_named);
    if (!found) unknown();
    return *found;
  }
  Space space() { return take_first(space_named).value_or(Space::kGeneric); }

  /// Every operand, in order.
  std::vector<Operand> operands() const {
    std::vector<Operand> all;
    for (const std::vector<Operand>& argument : arguments) all.insert(all.end(), argument.begin(), argument.end());
    return all;
  }
  Operand operator[](size_t argument) const {
    if (argument >= arguments.size() || arguments[argument].size() != 1) unknown();
    return arguments[argument][0];
  }

  Instruction& emit(Execute execute, std::vector<Operand> operands, Flow flow = Flow::kNext) {
    program_.switches_warps |= flow == Flow::kPause || flow == Flow::kBarrier;
    return program_.code.emplace_back(
        Instruction{execute, std::move(operands), guard, is_guard_negated, flow, Space::kGeneric, 0, text_});
  }
  void emit(Lanewise function, std::vector<Operand> operands) {
    if (function.execute == nullptr || operands.size() != function.inputs + 1) unknown();
    emit(function.execute, std::move(operands));
  }
  void emit(Lanewise function) { emit(function, operands()); }

  /// Emits a step on the way, and returns the register that has its result.
  Operand compute(Lanewise function, std::vector<Operand> inputs) {
    const Operand result = new_register();
    inputs.insert(inputs.begin(), result);
    emit(function, std::move(inputs));
    return result;
  }
  void move(Operand to, Operand from) {
    emit(lanewise([](uint64_t a) { return a; }), {to, from});
  }

  Operand new_register() { return {nullptr, program_.registers++}; }
  Program& program() { return program_; }

  [[noreturn]] void unknown() const {
    halt("the PTX interpreter does not know this instruction: " + std::string(text_));
  }

  std::string_view opcode;
  std::vector<std::string_view> modifiers;      // those not yet taken
  std::vector<std::vector<Operand>> arguments;  // `{a, b}` and `p|q` are each one argument
  std::optional<Operand> guard;
  bool is_guard_negated = false;

 private:
  template <class T>
  std::optional<T> take_first(std::optional<T> (*named)(std::string_view)) {
    for (auto modifier = modifiers.begin(); modifier != modifiers.end(); ++modifier) {
      if (const std::optional<T> found = named(*modifier)) {
        modifiers.erase(modifier);
        return found;
      }
    }
    return std::nullopt;
  }

  Program& program_;
  std::string_view text_;
};

/// Registers that every program has.
inline constexpr Operand kDiscarded{nullptr, 0};  // PTX's `_`
inline constexpr Operand kCarry{nullptr, 1};
inline constexpr uint32_t kFixedRegisters = 2;

using Decoders = std::unordered_map<std::string_view, void (*)(Statement&)>;
Decoders integer_decoders();
Decoders real_decoders();  // these come first where the statement has a real type
Decoders data_decoders();
Decoders memory_decoders();
Decoders collective_decoders();
Decoders matrix_decoders();
void decode_conversion(Statement& s);

/// Calls `choose` with a zero of the C++ type that stands for an integer type.
template <class Choose>
auto with_integer(Type type, Choose choose) {
  const bool is_signed = type.kind == Type::kSigned;
  if (type.bits == 8) return is_signed ? choose(int8_t{}) : choose(uint8_t{});
  if (type.bits == 16) return is_signed ? choose(int16_t{}) : choose(uint16_t{});
  if (type.bits == 32) return is_signed ? choose(int32_t{}) : choose(uint32_t{});
  return is_signed ? choose(int64_t{}) : choose(uint64_t{});
}

/// A lambda with one template parameter, for an integer type or for float or double.
template <class F>
Lanewise integer(Type type, F function) {
  return with_integer(type, [&]<class T>(T /*zero*/) { return lanewise_for<T>(function); });
}
template <class F>
Lanewise real(Type type, F function) {
  return type.bits == 32 ? lanewise_for<float>(function) : lanewise_for<double>(function);
}

}  // namespace emulator::ptx
