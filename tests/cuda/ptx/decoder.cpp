// Reads the bodies of functions: their names, labels and calls. Other instructions go to the tables of decoders.
#include "statement.h"

#include <map>
#include <set>

namespace emulator::ptx {
namespace {

using Fill = void (*)(const Warp&, Lanes&);

template <class F>
Fill fill_with(F /*value*/) {
  return [](const Warp& warp, Lanes& lanes) {
    for (int lane = 0; lane < kLanes; ++lane) lanes[lane] = F{}(warp, lane);
  };
}

template <unsigned uint3::*Axis>
Fill fill_for_axis(std::string_view name) {
  if (name == "%tid") {
    return fill_with([](const Warp& warp, int lane) {
      const dim3 size = warp.block().launch.block;
      return (size.y * size.z == 1 ? uint3{warp.thread(lane), 0, 0} : coordinates(warp.thread(lane), size)).*Axis;
    });
  }
  if (name == "%ntid") return fill_with([](const Warp& warp, int) { return uint3(warp.block().launch.block).*Axis; });
  if (name == "%ctaid") return fill_with([](const Warp& warp, int) { return warp.block().index.*Axis; });
  if (name == "%nctaid") return fill_with([](const Warp& warp, int) { return uint3(warp.block().launch.grid).*Axis; });
  return nullptr;
}

/// Null if there is no special register of that name.
Fill fill_for(std::string_view name) {
  const std::string_view stem = name.substr(0, name.find('.'));
  if (name.ends_with(".x")) return fill_for_axis<&uint3::x>(stem);
  if (name.ends_with(".y")) return fill_for_axis<&uint3::y>(stem);
  if (name.ends_with(".z")) return fill_for_axis<&uint3::z>(stem);
  if (name == "%laneid") return fill_with([](const Warp&, int lane) { return lane; });
  if (name == "%lanemask_eq") return fill_with([](const Warp&, int lane) { return Mask{1} << lane; });
  if (name == "%lanemask_lt") return fill_with([](const Warp&, int lane) { return ~(kAllLanes << lane); });
  if (name == "%lanemask_le") return fill_with([](const Warp&, int lane) { return ~(kAllLanes << lane << 1); });
  if (name == "%lanemask_gt") return fill_with([](const Warp&, int lane) { return kAllLanes << lane << 1; });
  if (name == "%lanemask_ge") return fill_with([](const Warp&, int lane) { return kAllLanes << lane; });
  return nullptr;
}

void decode_by_table(Statement& s) {
  static const Decoders& for_reals = *new Decoders(real_decoders());
  static const Decoders& others = *[] {
    auto* all = new Decoders{{"cvt", decode_conversion}};
    for (const auto table : {integer_decoders, data_decoders, memory_decoders, collective_decoders, matrix_decoders}) {
      all->merge(table());
    }
    return all;
  }();
  const std::optional<Type> type = s.modifiers.empty() ? std::nullopt : type_named(s.modifiers.back());
  const Decoders& table = type && type->is_real() && for_reals.contains(s.opcode) ? for_reals : others;
  const auto found = table.find(s.opcode);
  if (found == table.end()) s.unknown();
  found->second(s);
}

uint64_t round_up(uint64_t number, uint64_t step) { return (number + step - 1) / step * step; }

class Decoder {
 public:
  Decoder(const Module& module, std::string_view kernel) : module_(module), scopes_(1) {
    program_.name = kernel;
    program_.registers = kFixedRegisters;
    program_.most_threads = module.functions().at(kernel).most_threads;
    scopes_[0].names = {{"_", kDiscarded}, {"WARP_SZ", constant(kLanes)}};
    decode_function(kernel);
    program_.start = routines_.at(kernel).start;
    program_.local_bytes = round_up(program_.local_bytes, 16);
  }

  Program& program() { return program_; }

 private:
  /// What lies between braces.
  struct Scope {
    std::unordered_map<std::string, Operand> names;
    std::unordered_map<std::string_view, uint32_t> labels;
    std::vector<std::pair<uint32_t, std::string_view>> branches;  // that have no target yet, with their labels
  };

  /// A function that has been decoded.
  struct Routine {
    uint32_t start;
    Operand return_place;
    std::vector<Variable> results, parameters;
  };

  uint32_t here() const { return static_cast<uint32_t>(program_.code.size()); }
  Operand new_register() { return {nullptr, program_.registers++}; }

  void decode_function(std::string_view name) {
    const auto found = module_.functions().find(name);
    if (found == module_.functions().end()) halt("the PTX interpreter cannot call through " + std::string(name));
    const Function& function = found->second;
    if (function.body.empty() || routines_.contains(name)) return;
    if (!begun_.insert(name).second) halt("the PTX interpreter cannot run the recursive " + demangled(name));
    for (const std::string_view callee : function.callees) decode_function(callee);

    Routine& routine = routines_[name] = {here(), new_register(), {}, {}};
    return_place_ = function.is_kernel ? std::nullopt : std::optional(routine.return_place);
    scopes_.emplace_back();
    for (const Declaration& result : function.results) routine.results.push_back(declare(result));
    for (const Declaration& parameter : function.parameters) {
      routine.parameters.push_back(function.is_kernel ? declare_kernel_parameter(parameter) : declare(parameter));
    }
    Tokens tokens(function.body);
    tokens.expect("{");
    while (scopes_.size() > 1) read_item(tokens);
    if (!scopes_[0].branches.empty()) halt("PTX has no label " + std::string(scopes_[0].branches[0].second));
    Statement end(program_, "the end of a function");
    emit_return(end);
  }

  void read_item(Tokens& tokens) {
    const std::string_view word = tokens.peek();
    if (tokens.take("{")) {
      scopes_.emplace_back();
    } else if (tokens.take("}")) {
      close_scope();
    } else if (tokens.take(";")) {
    } else if (word == ".loc") {
      tokens.skip_line();
    } else if (word == ".pragma") {
      tokens.skip_past(";");
    } else if (word.starts_with(".reg")) {
      read_registers(tokens);
    } else if (word == ".param") {
      if (!scopes_.back().names.contains(std::string(read_declaration(tokens).name))) bind_to_next_call(tokens);
    } else if (word.starts_with('.')) {
      declare(read_declaration(tokens));
    } else if (Tokens ahead = tokens; ahead.next(), ahead.take(":")) {
      tokens = ahead;
      read_label(word, tokens);
    } else {
      read_statement(tokens);
    }
  }

  void close_scope() {
    const Scope scope = std::move(scopes_.back());
    scopes_.pop_back();
    for (const auto& [place, label] : scope.branches) {
      if (const auto found = scope.labels.find(label); found != scope.labels.end()) {
        program_.code[place].target = found->second;
      } else {
        scopes_.back().branches.emplace_back(place, label);
      }
    }
  }

  void read_label(std::string_view label, Tokens& tokens) {
    scopes_.back().labels[label] = here();
    if (!tokens.take(".branchtargets")) return;
    std::vector<std::string_view>& targets = branch_tables_[label] = {tokens.next()};
    while (tokens.take(",")) targets.push_back(tokens.next());
  }

  /// `%r<3>` stands for %r0, %r1 and %r2.
  void read_registers(Tokens& tokens) {
    while (tokens.peek().starts_with('.')) tokens.next();
    do {
      const std::string name(tokens.next());
      if (tokens.take("<")) {
        const uint64_t count = tokens.number();
        for (uint64_t k = 0; k < count; ++k) scopes_.back().names[name + std::to_string(k)] = new_register();
        tokens.expect(">");
      } else {
        scopes_.back().names[name] = new_register();
      }
    } while (tokens.take(","));
  }

  Variable declare(const Declaration& declared) {
    const Variable variable = declared.space == Space::kShared ? place_shared(declared) : place_local(declared);
    scopes_.back().names[std::string(declared.name)] = constant(variable.address);
    return variable;
  }

  Variable declare_kernel_parameter(const Declaration& declared) {
    const std::vector<Variable>& before = program_.parameters;
    const uint64_t end = before.empty() ? kParameterStart : before.back().address + before.back().bytes;
    const Variable variable{Space::kParameter, round_up(end, declared.alignment), declared.bytes};
    scopes_.back().names[std::string(declared.name)] = constant(variable.address);
    return program_.parameters.emplace_back(variable);
  }

  Variable place_local(const Declaration& declared) {
    const uint64_t offset = round_up(program_.local_bytes, declared.alignment);
    program_.local_bytes = offset + declared.bytes;
    return {Space::kLocal, kLocalStart + offset, declared.bytes};
  }

  /// With a gap before it, so that an overrun shows, and aligned no better than it asks.
  Variable place_shared(const Declaration& declared) {
    if (declared.bytes == 0) return {Space::kShared, kDynamicSharedStart, 0};
    const uint64_t address = round_up(shared_end_ + 1024, 2 * declared.alignment) + declared.alignment;
    shared_end_ = address + declared.bytes;
    program_.shared_bytes = round_up(program_.shared_bytes, declared.alignment) + declared.bytes;
    return program_.variables.emplace_back(Variable{Space::kShared, address, declared.bytes});
  }

  /// Special registers and the module's variables join the outermost scope when they are first used.
  Operand look_up(const Statement& s, std::string_view name) {
    const std::string key(name);
    const auto has_it = [&](const auto& scope) { return scope.names.contains(key); };
    if (const auto scope = std::find_if(scopes_.rbegin(), scopes_.rend(), has_it); scope != scopes_.rend())
      return scope->names.at(key);
    if (const Fill fill = fill_for(name)) {
      return scopes_[0].names[key] =
                 program_.special_registers.emplace_back(SpecialRegister{new_register(), fill}).operand;
    }
    const auto found = module_.globals().find(name);
    if (found == module_.globals().end()) s.unknown();
    const auto& [declared, data] = found->second;
    if (data == nullptr) return scopes_[0].names[key] = constant(place_shared(declared).address);
    program_.variables.push_back({declared.space, reinterpret_cast<uint64_t>(data), declared.bytes});
    return scopes_[0].names[key] = constant(program_.variables.back().address);
  }

  Operand read_operand(Statement& s, Tokens& tokens) {
    if (tokens.is_at_number()) return constant(tokens.number());
    if (tokens.take("!")) return s.compute(lanewise([](bool a) { return !a; }), {read_operand(s, tokens)});
    Operand operand = look_up(s, tokens.next());
    if (!tokens.take("+")) return operand;
    if (operand.constant != nullptr) return constant(operand.constant->front() + tokens.number());
    operand.offset = static_cast<int32_t>(tokens.number());
    return operand;
  }

  std::vector<Operand> read_argument(Statement& s, Tokens& tokens) {
    const std::string_view closing = tokens.take("{") ? "}" : tokens.take("[") ? "]" : "";
    std::vector<Operand> operands;
    do {
      operands.push_back(read_operand(s, tokens));
    } while (tokens.take(closing.empty() ? "|" : ","));
    if (!closing.empty()) tokens.expect(closing);
    return operands;
  }

  void read_statement(Tokens& tokens) {
    Statement s(program_, tokens.rest().substr(0, tokens.rest().find(';')));
    if (tokens.take("@")) {
      s.is_guard_negated = tokens.take("!");
      s.guard = look_up(s, tokens.next());
    }
    std::string_view word = tokens.next();
    for (size_t dot = 0; (dot = word.rfind('.')) != std::string_view::npos; word = word.substr(0, dot)) {
      s.modifiers.insert(s.modifiers.begin(), word.substr(dot + 1));
    }
    s.opcode = word;
    s.take("uni");  // a promise that the lanes go the same way

    if (s.opcode == "bra") {
      emit_branch(s, tokens.next());
    } else if (s.opcode == "brx" && s.take("idx")) {
      read_indexed_branch(s, tokens);
    } else if (s.opcode == "call") {
      emit_call(s, read_call(tokens).callee);
    } else if (s.opcode == "ret") {
      emit_return(s);
    } else {
      for (bool more = tokens.peek() != ";"; more; more = tokens.take(","))
        s.arguments.push_back(read_argument(s, tokens));
      decode_by_table(s);
    }
    if (!s.modifiers.empty() || !tokens.take(";")) s.unknown();
  }

  Instruction& emit_branch(Statement& s, std::string_view label) {
    scopes_.back().branches.emplace_back(here(), label);
    return s.emit(nullptr, {}, Flow::kBranch);
  }

  void read_indexed_branch(Statement& s, Tokens& tokens) {
    const Operand index = read_operand(s, tokens);
    tokens.expect(",");
    if (s.guard) s.unknown();
    uint32_t count = 0;
    for (const std::string_view label : branch_tables_.at(tokens.next())) {
      const Operand is_it =
          s.compute(lanewise([](uint32_t a, uint32_t b) { return a == b; }), {index, constant(count++)});
      emit_branch(s, label).guard = is_it;
    }
  }

  void emit_return(Statement& s) {
    return_place_ ? s.emit(nullptr, {*return_place_}, Flow::kReturn) : s.emit(nullptr, {}, Flow::kExit);
  }

  struct Call {
    const Routine* callee;  // null if the driver provides it
    std::vector<std::string_view> results, arguments;
  };

  /// What follows `call`: `(result), function, (arguments)`.
  Call read_call(Tokens& tokens) const {
    const auto read_names = [&] {
      std::vector<std::string_view> names;
      for (bool is_open = tokens.take("("); is_open && !tokens.take(")"); tokens.take(","))
        names.push_back(tokens.next());
      return names;
    };
    Call call{nullptr, read_names(), {}};
    tokens.take(",");
    if (const auto found = routines_.find(tokens.next()); found != routines_.end()) call.callee = &found->second;
    if (tokens.take(",")) call.arguments = read_names();
    return call;
  }

  /// A caller declares variables for a call just before it. They are made the callee's own, so nothing is copied.
  void bind_to_next_call(Tokens ahead) {
    while (!is_call(ahead.next())) {
      if (ahead.peek().empty()) ahead.fail("expected a call");
    }
    const auto [callee, results, arguments] = read_call(ahead);
    const auto bind = [&](const std::vector<std::string_view>& names, const std::vector<Variable>* variables) {
      for (size_t k = 0; k < names.size(); ++k) {
        const Variable variable =
            variables != nullptr ? variables->at(k) : place_local({.name = names[k], .alignment = 8, .bytes = 8});
        scopes_.back().names[std::string(names[k])] = constant(variable.address);
      }
    };
    bind(results, callee != nullptr ? &callee->results : nullptr);
    bind(arguments, callee != nullptr ? &callee->parameters : nullptr);
  }

  void emit_call(Statement& s, const Routine* callee) {
    if (callee == nullptr) {
      s.emit([](Warp& warp,
                const Instruction& in) { warp.fail(in, *EachLane{warp.active()}, "a kernel called the driver"); },
             {});
      return;
    }
    s.move(callee->return_place, constant(here() + 2));
    s.emit(nullptr, {}, Flow::kBranch).target = callee->start;
  }

  const Module& module_;
  Program program_;
  std::vector<Scope> scopes_;
  std::set<std::string_view> begun_;
  std::map<std::string_view, Routine> routines_;
  std::map<std::string_view, std::vector<std::string_view>> branch_tables_;
  std::optional<Operand> return_place_;  // of the function at hand, unless it is the kernel
  uint64_t shared_end_ = kSharedStart;
};

}  // namespace

Operand constant(uint64_t value) {
  static auto& all = *new std::unordered_map<uint64_t, Lanes>;
  const auto [found, is_new] = all.try_emplace(value);
  if (is_new) found->second.fill(value);
  return {&found->second};
}

Program decode(const Module& module, std::string_view kernel) { return std::move(Decoder(module, kernel).program()); }

}  // namespace emulator::ptx
