// A kernel on a few elements, with all its layouts worked out beforehand. Plans are made of these
// (autograd/plan/assembler.h), and the CPU backend has their arithmetic.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace spool::detail {

/// The most elements that an operand of an instruction has.
inline constexpr int64_t kSmallElements = 64;

/// Its operands are byte offsets in one block, the frame. The output is dense, and overlaps no input.
///
///   a formula   sizes[0] elements. Input k moves by steps[k] elements. With attributes, those are at in[2]
///   a sum       sizes[0] sums, steps[0] apart, of sizes[1] terms, steps[1] apart. The divisor is at in[1]
///   a product   [m, k] times [k, n], with m, n and k in `sizes`, and the strides of each factor in `steps`
struct Instruction {
  using Run = void (*)(const Instruction& self, std::byte* frame);

  Run run = nullptr;
  uint32_t out = 0;
  std::array<uint32_t, 3> in{};
  std::array<uint8_t, 3> sizes{};
  std::array<int8_t, 5> steps{};

  template <class T>
  T* output(std::byte* frame) const {
    return reinterpret_cast<T*>(frame + out);
  }
  template <class T>
  const T* input(size_t k, const std::byte* frame) const {
    return reinterpret_cast<const T*>(frame + in[k]);
  }
};

/// Gives the code for those sizes and steps, or null if there is none. With `adds`, it also adds in[2], which moves
/// by steps[4], to its result, which saves the most common pair of instructions a trip through memory.
using Encoder = Instruction::Run (*)(const Instruction& instruction, bool adds);

}  // namespace spool::detail
