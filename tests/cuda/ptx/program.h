// An interpreter of PTX, the portable assembly that nvcc makes of a kernel. NVIDIA's "PTX ISA" defines the language.
//
//   module.h     finds the functions and variables in the text.
//   decoder.cpp  turns a kernel and the functions that it calls into one Program, at the kernel's first launch.
//   statement.h  is what the decoder of one instruction works with. Start there to add an instruction.
//   grid.cpp     runs the blocks of a launch, and warp.cpp the 32 threads, or lanes, of a warp.
//
// The other files hold the instructions. Each works on a whole warp, so the cost of interpreting is shared by 32 lanes.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

namespace emulator::ptx {

class Module;
class Warp;
struct Instruction;

inline constexpr int kLanes = 32;
/// A bit for each lane.
using Mask = uint32_t;
inline constexpr Mask kAllLanes = ~Mask{0};

/// A register in every lane. A value lies in the low bits, a predicate in the lowest, and the others mean nothing.
struct alignas(64) Lanes : std::array<uint64_t, kLanes> {};

struct Operand {
  const Lanes* constant = nullptr;
  uint32_t index = 0;  // of a register, if it is no constant
  int32_t offset = 0;  // in an address
};
Operand constant(uint64_t value);

/// What the lanes do when they come to an instruction.
enum class Flow : uint8_t {
  kNext,
  kPause,   // run it, and let the other warps have a turn: this may be a loop that waits for one of them
  kBranch,  // to `target`
  kReturn,  // to the place that its operand holds
  kExit,
  kWarpSync,  // run it when all the lanes that its last operand names have come
  kBarrier,   // wait for the block. With operands, count the threads whose second is true into the first.
};

enum class Space : uint8_t { kGeneric, kGlobal, kConstant, kShared, kParameter, kLocal };

using Execute = void (*)(Warp&, const Instruction&);

struct Instruction {
  Execute execute = nullptr;
  std::vector<Operand> operands;  // results first
  std::optional<Operand> guard;   // a predicate: lanes where it is false skip the instruction
  bool is_guard_negated = false;
  Flow flow = Flow::kNext;
  Space space = Space::kGeneric;
  uint32_t target = 0;
  std::string_view text;
};

/// A global address is the host's own. The other spaces lie in the first 4 MiB, where Linux puts no heap. So an
/// address is the same in its own space as in the generic one, and a shared one fits in 32 bits, as nvcc assumes.
inline constexpr uint64_t kSharedStart = 0x1000;
inline constexpr uint64_t kDynamicSharedStart = 0x80000;
inline constexpr uint64_t kParameterStart = 0x100000;
inline constexpr uint64_t kLocalStart = 0x200000;

struct Variable {
  Space space;
  uint64_t address;
  size_t bytes;
};

/// A register such as %tid.x, which is set when a warp starts.
struct SpecialRegister {
  Operand operand;
  void (*fill)(const Warp&, Lanes&);
};

/// No function is recursive, so each has registers and local memory of its own, and there is no stack.
struct Program {
  std::string_view name;
  std::vector<Instruction> code;  // a function comes before those that call it
  uint32_t start = 0;
  uint32_t registers = 0;
  std::vector<SpecialRegister> special_registers;

  std::vector<Variable> parameters;
  std::vector<Variable> variables;  // the global, constant and shared ones that it uses
  size_t shared_bytes = 0;          // without the dynamic ones
  size_t local_bytes = 0;           // of each thread
  unsigned most_threads = 1024;     // in a block

  bool switches_warps = false;    // whether a warp may have to stop before its end
  bool waits_for_blocks = false;  // whether a block may wait for an earlier one, as in CUB's scans
};

/// Ends the process at an instruction that the interpreter does not know, whether or not it would be reached.
Program decode(const Module& module, std::string_view kernel);

}  // namespace emulator::ptx
