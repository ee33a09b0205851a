#pragma once

#include "program.h"

#include <vector_types.h>

namespace emulator::ptx {

struct Launch {
  const Program* program;
  int device;
  dim3 grid, block;
  size_t dynamic_shared_bytes;
  std::vector<std::byte> parameters;  // as they lie from kParameterStart
  int64_t* tally = nullptr;           // if wanted: for each instruction, how many threads ran it
};

/// Runs one block at a time. Only one thread of the host may be in it.
void run_grid(const Launch& launch);

/// A range of addresses that a kernel may use, and the host's memory that stands for it.
struct Region {
  Space space;
  uint64_t address;
  size_t bytes;
  std::byte* data;
  size_t thread_stride = 0;  // each thread has local memory of its own

  bool holds(uint64_t first, size_t count) const { return first - address < bytes && first - address + count <= bytes; }
};

/// What the warps of a block have in common.
struct Block {
  const Launch& launch;
  uint3 index;
  std::vector<Region> regions;  // an allocation joins them when it is first used

  /// Empty if the kernel has no right to those bytes.
  std::optional<Region> region_of(uint64_t address, size_t bytes);
};

}  // namespace emulator::ptx
