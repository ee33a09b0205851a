// The instructions that do no arithmetic of their own.
#pragma once

#include <spool/autograd/plan/assembler.h>

#include <cstring>

namespace spool::detail::plan {

enum class Way : uint8_t { kWithinFrame, kLoad, kStore };

/// Copies sizes[0] elements. Outside the frame, in[1] has a buffer's address, and in[2] is a stride in bytes.
template <Way Direction, int64_t Size, int Count>
void move(const Instruction& self, std::byte* frame) {
  const auto [address, stride] = std::pair(self.input<std::byte*>(1, frame), static_cast<int32_t>(self.in[2]));
  const std::byte* from = (Direction == Way::kLoad ? *address : frame) + self.in[0];
  std::byte* to = (Direction == Way::kStore ? *address : frame) + self.out;
  const int64_t from_step = Direction == Way::kLoad ? stride : self.steps[0] * Size;
  const int64_t to_step = Direction == Way::kStore ? stride : Size;
  for (int64_t i = 0, count = Count > 0 ? Count : self.sizes[0]; i < count; ++i)
    std::memcpy(to + i * to_step, from + i * from_step, Size);
}

template <Way Direction>
Instruction::Run move_of(int64_t size, int64_t count) {
  switch (size) {
    case 1:
      return move<Direction, 1, 0>;
    case 2:
      return move<Direction, 2, 0>;
    case 4:
      return move<Direction, 4, 0>;
    case 8:
      return count == 1 ? move<Direction, 8, 1> : (count == 2 ? move<Direction, 8, 2> : move<Direction, 8, 0>);
    default:
      return move<Direction, 16, 0>;
  }
}

constexpr bool has_conversions(Dtype dtype) { return dtype == kBool || dtype == kFloat32 || dtype == kFloat64; }

template <class Choose>
Instruction::Run by_convertible(Dtype dtype, const Choose& choose) {
  if (dtype == kBool) return choose(bool{});
  return dtype == kFloat32 ? choose(float{}) : choose(double{});
}

inline Instruction::Run conversion(Dtype from, Dtype to) {
  return by_convertible(from, [&]<class From>(From) {
    return by_convertible(to, []<class To>(To) -> Instruction::Run {
      return [](const Instruction& self, std::byte* frame) {
        for (int64_t i = 0; i < self.sizes[0]; ++i)
          self.output<To>(frame)[i] = convert<To>(self.input<From>(0, frame)[i * self.steps[0]]);
      };
    });
  });
}

inline Instruction::Run check_of(Dtype dtype) {
  return by_convertible(dtype, []<class T>(T) -> Instruction::Run {
    return [](const Instruction& self, std::byte* frame) {
      for (int64_t i = 0; i < self.sizes[0]; ++i) {
        if (self.input<T>(0, frame)[i * self.steps[0]] == T{}) throw Doubt{};
      }
    };
  });
}

/// A call of an ordinary kernel. It lies among the constants, and its views follow it.
struct CallSite {
  static constexpr size_t kMostOutputs = 4;

  Kernel kernel;
  const char* op;
  Attributes attributes;
  uint32_t outputs, inputs;
  std::array<int32_t, kMostOutputs> offsets;  // of each output in the one register, or -1 if it is not wanted
};

/// In place of its sizes and steps, the instruction has the offset of its CallSite.
inline void call_kernel(const Instruction& self, std::byte* frame) {
  uint32_t offset = 0;
  std::memcpy(&offset, self.steps.data(), sizeof offset);
  auto* site = reinterpret_cast<CallSite*>(frame + offset);
  auto* views = reinterpret_cast<View*>(site + 1);
  std::array<const View*, CallSite::kMostOutputs + 3> pointers;
  for (size_t k = 0; k < site->outputs + site->inputs; ++k) {
    const bool is_output = k < site->outputs;
    views[k].data = frame + (is_output ? self.out + site->offsets[k] : self.in[k - site->outputs]);
    pointers[k] = is_output && site->offsets[k] < 0 ? nullptr : &views[k];
  }
  site->kernel(
      {site->op, {pointers.data(), site->outputs}, {&pointers[site->outputs], site->inputs}, site->attributes});
}

}  // namespace spool::detail::plan
