// Kernels with mistakes, which the emulator must show.
#include "support/kernel.h"

#include <numeric>

namespace spool::test {
namespace {

constexpr int kThreads = 64;

std::vector<int> run(void (*kernel)(int*)) { return run_kernel(kernel, 1, kThreads, std::vector<int>(kThreads)); }

template <bool HasBarrier, int ReadShift, int WriteShift>
__global__ void reverse(int* out) {
  __shared__ int passed[kThreads];
  const int thread = static_cast<int>(threadIdx.x);
  passed[thread] = thread;
  if (HasBarrier) __syncthreads();
  out[thread + WriteShift] = passed[kThreads - 1 - thread + ReadShift];
}

TEST(Emulator, ShowsAMissingBarrier) {
  std::vector<int> reversed(kThreads);
  std::iota(reversed.rbegin(), reversed.rend(), 0);
  EXPECT_EQ(run(reverse<true, 0, 0>), reversed);
  EXPECT_NE(run(reverse<false, 0, 0>), reversed);
}

template <bool Syncs>
__global__ void swap_neighbours(int* out) {
  __shared__ int passed[kThreads];
  passed[threadIdx.x] = 1;
  if (Syncs) __syncwarp();
  out[threadIdx.x] = passed[threadIdx.x ^ 1];
}

TEST(Emulator, ShowsAMissingSyncOfAWarp) {
  const auto is_right_thrice = [](void (*kernel)(int*)) {
    const std::vector<int> ones(kThreads, 1);
    return run(kernel) == ones && run(kernel) == ones && run(kernel) == ones;
  };
  EXPECT_TRUE(is_right_thrice(swap_neighbours<true>));
  EXPECT_FALSE(is_right_thrice(swap_neighbours<false>));
}

__global__ void write_place(int* out) { *out = static_cast<int>(blockIdx.x * kThreads + threadIdx.x / 32); }

TEST(Emulator, ShowsARaceBetweenBlocksOrWarps) {
  for (const auto& [blocks, threads] : {std::pair(2, 32), std::pair(1, 64)}) {
    EXPECT_NE(run_kernel(write_place, blocks, threads, std::vector{0}),
              run_kernel(write_place, blocks, threads, std::vector{0}));
  }
}

__global__ void read_next(int* out) { out[threadIdx.x] = out[threadIdx.x + 1]; }
__global__ void write_misaligned(int* out) { *reinterpret_cast<int4*>(out + 2) = {}; }

TEST(EmulatorDeathTest, ShowsAWrongAddress) {
  EXPECT_DEATH(run(reverse<true, 0, 1>), "wrote outside its buffer.*st.global.*thread 63 .*reverse<");
  EXPECT_DEATH(run(reverse<true, 0, -1>), "wrote outside its buffer");
  EXPECT_DEATH(run(reverse<true, 1, 0>), "read outside its buffer.*ld.shared");
  EXPECT_DEATH(run(read_next), "read outside its buffer.*ld.global");
  EXPECT_DEATH(run(write_misaligned), "misaligned");
}

__global__ void sync_one_warp(int* /*out*/) {
  if (threadIdx.x < 32) __syncthreads();
}
__global__ void shuffle_without_one(int* out) {
  if (threadIdx.x != 3) out[threadIdx.x] = __shfl_xor_sync(~0U, out[0], 1);
}

TEST(EmulatorDeathTest, ShowsThreadsThatPartWays) {
  EXPECT_DEATH(run(sync_one_warp), "only some threads came to a barrier");
  EXPECT_DEATH(run(shuffle_without_one), "only some threads came to a shuffle");
}

__global__ void use_unknown_instruction(int* out) {
  if (*out != 0) asm volatile("sad.s32 %0, %0, %0, %0;" : "+r"(*out));
}
__global__ void use_unknown_modifier(int* out) { asm volatile("add.sat.s32 %0, %0, %0;" : "+r"(*out)); }

TEST(EmulatorDeathTest, NamesAnInstructionThatItDoesNotKnow) {
  EXPECT_DEATH(run(use_unknown_instruction), "does not know this instruction: sad.s32");
  EXPECT_DEATH(run(use_unknown_modifier), "does not know this instruction: add.sat.s32");
}

}  // namespace
}  // namespace spool::test
