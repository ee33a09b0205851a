#include "grid.h"

#include "../emulator/emulator.h"
#include "warp.h"

#include <algorithm>
#include <cstring>

namespace emulator::ptx {
namespace {

constexpr int kMostPauses = 1 << 22;

/// Kept from launch to launch, since most launches are too short to pay for it.
struct Storage {
  std::vector<Lanes> registers;
  std::vector<std::byte> shared = std::vector<std::byte>(kParameterStart);  // by address
  std::vector<std::byte> local;
  unsigned launches = 0;
};

template <class T>
void grow(std::vector<T>& items, size_t count) {
  if (items.size() < count) items.resize(count);
}

std::vector<Region> own_regions(const Launch& launch, Storage& storage) {
  const Program& program = *launch.program;
  std::vector<Region> regions{
      {Space::kParameter, kParameterStart, launch.parameters.size(), const_cast<std::byte*>(launch.parameters.data())},
      {Space::kLocal, kLocalStart, program.local_bytes, storage.local.data(), program.local_bytes},
      {Space::kShared, kDynamicSharedStart, launch.dynamic_shared_bytes, &storage.shared[kDynamicSharedStart]}};
  for (const auto& [space, address, bytes] : program.variables) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): a global address is the host's
    std::byte* const data = space == Space::kShared ? &storage.shared[address] : reinterpret_cast<std::byte*>(address);
    regions.push_back({space, address, bytes, data});
  }
  return regions;
}

/// Stricter than a GPU, as CUDA C++ is: every thread must come, and to the same barrier.
void pass_barrier(std::vector<Warp>& warps) {
  const auto first = std::ranges::find_if(warps, [](const Warp& warp) { return warp.barrier() != nullptr; });
  const Instruction& barrier = *first->barrier();
  uint64_t votes = 0;
  for (Warp& warp : warps) {
    warp.pass(barrier);
    if (!barrier.operands.empty()) votes += std::popcount(warp.where(barrier.operands[1]) & warp.threads());
  }
  if (barrier.operands.empty()) return;
  for (Warp& warp : warps) warp.result(barrier.operands[0]).fill(votes);
}

void run_block(Block& block, std::vector<Warp>& warps) {
  for (const Region& region : block.regions) {
    if (region.space == Space::kShared) std::memset(region.data, kFillerByte, region.bytes);
  }
  for (Warp& warp : warps) {
    warp.start();
    warp.run();
  }
  for (int pauses = 0; !std::ranges::all_of(warps, &Warp::is_done);) {
    if (std::ranges::none_of(warps, &Warp::is_paused)) {
      pass_barrier(warps);
    } else if (++pauses == kMostPauses) {
      halt("a block seems to wait for a later one, in " + demangled(block.launch.program->name));
    }
    for (Warp& warp : warps) warp.run();
  }
}

/// The lanes of a warp need not keep in step. To show a missing __syncwarp, half of them run ahead of the others at
/// times. These halves part every two lanes whose numbers differ in one bit.
Mask leading_lanes(const Launch& launch, unsigned turn) {
  constexpr Mask kOddParity = 0x96696996;
  if (launch.program->shared_bytes + launch.dynamic_shared_bytes == 0 || turn % 3 == 0) return kAllLanes;
  return turn % 3 == 1 ? kOddParity : ~kOddParity;
}

}  // namespace

std::optional<Region> Block::region_of(uint64_t address, size_t bytes) {
  for (const Region& region : regions) {
    if (region.holds(address, bytes)) return region;
  }
  const std::span<std::byte> allocation = allocation_for_kernel(launch.device, address);
  const Region region{Space::kGlobal, reinterpret_cast<uint64_t>(allocation.data()), allocation.size(),
                      allocation.data()};
  if (!region.holds(address, bytes)) return std::nullopt;
  return regions.emplace_back(region);
}

void run_grid(const Launch& launch) {
  static Storage& storage = *new Storage;
  const Program& program = *launch.program;
  const unsigned threads = launch.block.x * launch.block.y * launch.block.z;
  const unsigned warp_count = (threads + kLanes - 1) / kLanes;
  const size_t register_stride = program.switches_warps ? program.registers : 0;  // one set stays in the CPU's cache
  grow(storage.registers, register_stride * (warp_count - 1) + program.registers);
  grow(storage.local, program.local_bytes * threads);

  const unsigned turn = storage.launches++;
  const bool is_backwards = turn % 2 != 0;
  Block block{launch, {}, own_regions(launch, storage)};
  std::vector<Warp> warps;
  warps.reserve(warp_count);
  for (unsigned k = 0; k < warp_count; ++k) {
    const unsigned first = (is_backwards ? warp_count - 1 - k : k) * kLanes;
    warps.emplace_back(block, first, std::min<unsigned>(threads - first, kLanes),
                       &storage.registers[k * register_stride], leading_lanes(launch, turn));
  }

  const dim3 grid = launch.grid;
  const uint64_t blocks = uint64_t{grid.x} * grid.y * grid.z;
  for (uint64_t k = 0; k < blocks; ++k) {
    block.index = coordinates(is_backwards && !program.waits_for_blocks ? blocks - 1 - k : k, grid);
    run_block(block, warps);
  }
}

}  // namespace emulator::ptx
