#include "warp.h"

#include "../emulator/emulator.h"

#include <algorithm>

namespace emulator::ptx {

Warp::Warp(Block& block, unsigned first_thread, unsigned threads, Lanes* registers, Mask leaders)
    : block_(block),
      code_(block.launch.program->code.data()),
      registers_(registers),
      first_thread_(first_thread),
      threads_(kAllLanes >> (kLanes - threads)),
      leaders_(leaders) {}

void Warp::start() {
  const Program& program = *block_.launch.program;
  for (const auto& [operand, fill] : program.special_registers) fill(*this, result(operand));
  places_.fill(program.start);
  live_ = running_ = threads_;
  pending_copies_.clear();
}

void Warp::run() {
  running_ |= std::exchange(paused_, 0);
  do {
    for (const Mask half : {leaders_, ~leaders_}) {
      while ((running_ & half) != 0) run_earliest(running_ & half);
    }
  } while (run_collectives());
  if (at_collective_ != 0 && paused_ == 0) {
    const int lane = std::countr_zero(at_collective_);
    fail(code_[places_[lane]], lane, "only some threads came to a shuffle or another instruction of their warp");
  }
}

void Warp::run_earliest(Mask lanes) {
  uint32_t place = earliest(lanes);
  const Mask together = lanes & lanes_at(place);
  int64_t* const tally = block_.launch.tally;
  for (const uint32_t others = earliest(lanes & ~together); place < others;) {
    const Instruction& instruction = code_[place++];
    active_ = together;
    if (instruction.guard) {
      active_ &= instruction.is_guard_negated ? ~where(*instruction.guard) : where(*instruction.guard);
      if (active_ == 0) continue;
    }
    if (tally != nullptr) tally[place - 1] += std::popcount(active_);
    if (instruction.flow == Flow::kNext) {
      instruction.execute(*this, instruction);
    } else if (instruction.flow == Flow::kBranch && active_ == together) {
      place = instruction.target;
    } else {
      go_to(together, place);
      return leave(instruction, place - 1);
    }
  }
  go_to(together, place);
}

/// Takes the active lanes out of those that run together.
void Warp::leave(const Instruction& instruction, uint32_t place) {
  switch (instruction.flow) {
    case Flow::kBranch:
      return go_to(active_, instruction.target);
    case Flow::kReturn:
      for (const int lane : EachLane{active_}) places_[lane] = (*this)[instruction.operands[0]][lane];
      return;
    case Flow::kExit:
      live_ &= ~active_;
      break;
    case Flow::kWarpSync:
    case Flow::kBarrier:
      go_to(active_, place);
      (instruction.flow == Flow::kBarrier ? at_barrier_ : at_collective_) |= active_;
      break;
    default:
      if (instruction.execute != nullptr) instruction.execute(*this, instruction);
      paused_ |= active_;
  }
  running_ &= ~active_;
}

/// Runs each instruction that all of its lanes have come to, and says whether there was one.
bool Warp::run_collectives() {
  for (Mask waiting = at_collective_; waiting != 0; waiting &= ~active_) {
    const int lane = std::countr_zero(waiting);
    const uint32_t place = places_[lane];
    const Instruction& instruction = code_[place];
    const Lanes& masks = (*this)[instruction.operands.back()];
    const auto members = static_cast<Mask>(masks[lane]);
    if (!has_lane(members, lane)) fail(instruction, lane, "a thread is not in the mask that it gave");
    active_ = waiting & lanes_at(place) & lanes_where([&](int k) { return static_cast<Mask>(masks[k]) == members; });
    if (active_ != (members & live_)) continue;
    if (instruction.execute != nullptr) instruction.execute(*this, instruction);
    go_to(active_, place + 1);
    at_collective_ &= ~active_;
    running_ |= active_;
  }
  return running_ != 0;
}

const Instruction* Warp::barrier() const {
  return at_barrier_ != 0 ? &code_[places_[std::countr_zero(at_barrier_)]] : nullptr;
}

void Warp::pass(const Instruction& barrier) {
  const auto place = static_cast<uint32_t>(&barrier - code_);
  const Mask missing = threads_ & ~(at_barrier_ & lanes_at(place));
  if (missing != 0) fail(barrier, std::countr_zero(missing), "only some threads came to a barrier");
  places_.fill(place + 1);
  running_ = std::exchange(at_barrier_, 0);
}

// These loops go over every lane, with no branch, so that the compiler vectorises them.
void Warp::go_to(Mask lanes, uint32_t place) {
  for (int lane = 0; lane < kLanes; ++lane) {
    const uint32_t moves = -(lanes >> lane & 1);
    places_[lane] = (place & moves) | (places_[lane] & ~moves);
  }
}

uint32_t Warp::earliest(Mask lanes) const {
  uint32_t least = UINT32_MAX;
  for (int lane = 0; lane < kLanes; ++lane) least = std::min(least, places_[lane] | ((lanes >> lane & 1) - 1));
  return least;
}

Mask Warp::lanes_at(uint32_t place) const {
  return lanes_where([&](int lane) { return places_[lane] == place; });
}

Mask Warp::where(Operand predicate) const {
  const Lanes& values = (*this)[predicate];
  Mask mask = 0;
  for (int lane = 0; lane < kLanes; ++lane) mask |= (static_cast<Mask>(values[lane]) & 1) << lane;
  return mask;
}

std::byte* Warp::reach(const Instruction& instruction, Space space, Operand address, int lane, size_t bytes,
                       bool writes) {
  uint64_t first = (*this)[address][lane] + address.offset;
  if (space == Space::kShared) first = static_cast<uint32_t>(first);
  if (!region_.holds(first, bytes)) {
    const std::optional<Region> found = block_.region_of(first, bytes);
    if (!found) fail(instruction, lane, std::string("a kernel ") + (writes ? "wrote" : "read") + " outside its buffer");
    region_ = *found;
  }
  if ((first & (bytes - 1)) != 0) fail(instruction, lane, "a kernel used a misaligned address");
  // The parameters of a function that is no kernel lie in local memory.
  if (space != region_.space && space != Space::kGeneric &&
      (space != Space::kParameter || region_.space != Space::kLocal)) {
    fail(instruction, lane, "a kernel used an address of another space");
  }
  return region_.data + (first - region_.address) + thread(lane) * region_.thread_stride;
}

void Warp::fail(const Instruction& instruction, int lane, const std::string& problem) const {
  const auto [x, y, z] = block_.index;
  halt(problem + "\n  at " + std::string(instruction.text) + "\n  in thread " + std::to_string(thread(lane)) +
       " of block (" + std::to_string(x) + ", " + std::to_string(y) + ", " + std::to_string(z) + ") of " +
       demangled(block_.launch.program->name));
}

}  // namespace emulator::ptx
