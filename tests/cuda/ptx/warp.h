#pragma once

#include "grid.h"

#include <bit>
#include <cmath>
#include <string>
#include <type_traits>
#include <utility>

namespace emulator::ptx {

/// For a loop over the lanes of a mask.
struct EachLane {
  Mask rest;

  EachLane begin() const { return *this; }
  EachLane end() const { return {0}; }
  int operator*() const { return std::countr_zero(rest); }
  void operator++() { rest &= rest - 1; }
  bool operator==(const EachLane&) const = default;
};

inline bool has_lane(Mask mask, int lane) { return (mask >> lane & 1) != 0; }

/// The lanes for which `holds` is true.
template <class F>
Mask lanes_where(F holds) {
  Mask mask = 0;
  for (int lane = 0; lane < kLanes; ++lane) mask |= Mask{holds(lane)} << lane;
  return mask;
}

inline uint3 coordinates(uint64_t index, dim3 size) {
  return {static_cast<unsigned>(index % size.x), static_cast<unsigned>(index / size.x % size.y),
          static_cast<unsigned>(index / size.x / size.y)};
}

/// Each lane has a place of its own in the program. Those at the earliest place run together until they catch up
/// with some others, which joins them again after a branch.
class Warp {
 public:
  /// A copy to shared memory that cp.async has begun.
  struct PendingCopy {
    int lane;
    int age;  // how many groups the lane has committed since
    std::byte* to;
    size_t bytes;
    std::array<std::byte, 16> data;
  };

  Warp(Block& block, unsigned first_thread, unsigned threads, Lanes* registers, Mask leaders);

  // For the block.
  void start();
  /// Runs until each lane has ended, has paused or waits for others.
  void run();
  bool is_done() const { return live_ == 0; }
  bool is_paused() const { return paused_ != 0; }
  /// Null unless a lane waits at one.
  const Instruction* barrier() const;
  void pass(const Instruction& barrier);

  // For instructions.
  Block& block() const { return block_; }
  unsigned thread(int lane) const { return first_thread_ + lane; }
  /// The lanes that there are, and those of them that run the instruction.
  Mask threads() const { return threads_; }
  Mask active() const { return active_; }
  const Lanes& operator[](Operand operand) const {
    return operand.constant != nullptr ? *operand.constant : registers_[operand.index];
  }
  Lanes& result(Operand operand) { return registers_[operand.index]; }
  /// The lanes where a predicate is true.
  Mask where(Operand predicate) const;
  /// The host's memory for a lane's access at the address that an operand gives. It checks the access.
  std::byte* reach(const Instruction& instruction, Space space, Operand address, int lane, size_t bytes, bool writes);
  /// Calls `use(lane, memory)` for each active lane. It is `reach`, only faster.
  template <class Use>
  void reach_each(const Instruction& instruction, Operand address, size_t bytes, bool writes, Use use);
  std::vector<PendingCopy>& pending_copies() { return pending_copies_; }
  [[noreturn]] void fail(const Instruction& instruction, int lane, const std::string& problem) const;

 private:
  void run_earliest(Mask lanes);
  void leave(const Instruction& instruction, uint32_t place);
  bool run_collectives();
  void go_to(Mask lanes, uint32_t place);
  Mask lanes_at(uint32_t place) const;
  uint32_t earliest(Mask lanes) const;

  Block& block_;
  const Instruction* code_;
  Lanes* registers_;
  unsigned first_thread_;
  Mask threads_;
  Mask leaders_;  // these run as far as they can before the others do
  Mask active_ = 0;
  // A lane that is live is in one of the four sets that follow.
  Mask live_ = 0, running_ = 0, paused_ = 0, at_collective_ = 0, at_barrier_ = 0;
  std::array<uint32_t, kLanes> places_{};
  Region region_{};  // of the last access
  std::vector<PendingCopy> pending_copies_;
};

template <class Use>
void Warp::reach_each(const Instruction& instruction, Operand address, size_t bytes, bool writes, Use use) {
  const Lanes& addresses = (*this)[address];
  for (Mask rest = active_; rest != 0;) {
    // One lane has the whole check. The next ones need only be aligned and in the same region.
    const int first = std::countr_zero(rest);
    std::byte* const memory = reach(instruction, instruction.space, address, first, bytes, writes);
    const size_t stride = region_.thread_stride;
    std::byte* const region = region_.data + thread(0) * stride;
    const uint64_t origin = addresses[first] - (memory - region - first * stride);
    const uint64_t last = region_.bytes - bytes;
    const uint64_t aligned = addresses[first];
    for (; rest != 0; rest &= rest - 1) {
      const int lane = std::countr_zero(rest);
      const uint64_t offset = addresses[lane] - origin;
      if (offset > last || ((addresses[lane] ^ aligned) & (bytes - 1)) != 0) break;
      use(lane, region + offset + lane * stride);
    }
  }
}

template <class T>
T from_bits(uint64_t bits) {
  if constexpr (std::is_same_v<T, bool>) {
    return (bits & 1) != 0;
  } else if constexpr (std::is_same_v<T, float>) {
    return std::bit_cast<float>(static_cast<uint32_t>(bits));
  } else if constexpr (std::is_same_v<T, double>) {
    return std::bit_cast<double>(bits);
  } else {
    return static_cast<T>(bits);
  }
}

template <class T>
uint64_t to_bits(T value) {
  if constexpr (std::is_same_v<T, float>) {
    return std::isnan(value) ? 0x7fffffff : std::bit_cast<uint32_t>(value);  // a GPU computes no other float32 NaN
  } else if constexpr (std::is_same_v<T, double>) {
    return std::bit_cast<uint64_t>(value);
  } else {
    return static_cast<uint64_t>(value);
  }
}

/// An instruction that gives each lane one result from that lane's inputs.
struct Lanewise {
  Execute execute = nullptr;
  size_t inputs = 0;
};

template <class F, auto Call, class... Inputs, size_t... K>
void run_lanewise(Warp& warp, const Instruction& instruction, std::index_sequence<K...> /*inputs*/) {
  Lanes& result = warp.result(instruction.operands[0]);
  const std::array<const uint64_t*, sizeof...(K)> inputs{warp[instruction.operands[K + 1]].data()...};
  const auto run = [&](int lane) { result[lane] = to_bits((F{}.*Call)(from_bits<Inputs>(inputs[K][lane])...)); };
  if (warp.active() == kAllLanes) {
#ifndef __clang__
#pragma GCC ivdep
#endif
    for (int lane = 0; lane < kLanes; ++lane) run(lane);
  } else {
    for (const int lane : EachLane{warp.active()}) run(lane);
  }
}

template <auto Call, class F, class Result, class... Inputs>
Lanewise lanewise_call(Result (F::* /*call*/)(Inputs...) const) {
  const Execute execute = [](Warp& warp, const Instruction& instruction) {
    run_lanewise<F, Call, Inputs...>(warp, instruction, std::index_sequence_for<Inputs...>{});
  };
  return {execute, sizeof...(Inputs)};
}

/// From a lambda that captures nothing. The types of its parameters say how the registers are read.
template <class F>
Lanewise lanewise(F /*function*/) {
  return lanewise_call<&F::operator()>(&F::operator());
}
template <class T, class F>
Lanewise lanewise_for(F /*function*/) {
  constexpr auto kCall = &F::template operator()<T>;
  return lanewise_call<kCall>(kCall);
}

}  // namespace emulator::ptx
