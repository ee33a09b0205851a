// Runs a kernel. Each thread of a block is a fiber, which runs until it ends or meets a barrier or a shuffle.
#undef _FORTIFY_SOURCE  // which forbids a jump to another stack

#include "cuda_runtime.h"
#include "emulator.h"

#include <ucontext.h>

#include <algorithm>
#include <array>
#include <csetjmp>
#include <cstdio>
#include <cstdlib>
#include <vector>

uint3 threadIdx, blockIdx;
dim3 gridDim;

namespace emulator {
namespace {

constexpr unsigned kWarp = 32;
constexpr unsigned kMostThreads = 1024;

enum class State { kAtShuffle, kAtBarrier, kDone };

struct Fiber {
  std::vector<char> stack;
  std::jmp_buf place;
  State state;
  uint32_t offered, received;
  int distance;
};

std::array<Fiber, kMostThreads>& fibers = *new std::array<Fiber, kMostThreads>{};
std::jmp_buf scheduler;
const std::function<void()>* kernel = nullptr;
bool backwards = false;

// _longjmp, since swapcontext makes a system call.
[[gnu::noinline]] void pause(State state) {
  Fiber& self = fibers[threadIdx.x];
  self.state = state;
  if (_setjmp(self.place) == 0) _longjmp(scheduler, 1);
}

void serve() {
  for (;;) {
    (*kernel)();
    pause(State::kDone);
  }
}

[[gnu::noinline]] void start(Fiber& fiber) {
  fiber.stack.resize(size_t{128} << 10);
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {fiber.stack.data(), 0, fiber.stack.size()};
  makecontext(&context, serve, 0);
  setcontext(&context);
}

[[gnu::noinline]] void resume(unsigned thread) {
  threadIdx = {thread, 0, 0};
  if (_setjmp(scheduler) != 0) return;
  if (fibers[threadIdx.x].stack.empty()) start(fibers[threadIdx.x]);
  _longjmp(fibers[threadIdx.x].place, 1);
}

unsigned in_turn(unsigned i, unsigned count) { return backwards ? count - 1 - i : i; }

/// Whether all of these threads are in that state. It is an error if only some are.
bool all_are(State state, unsigned first, unsigned count, const char* what) {
  const auto found = std::count_if(&fibers[first], &fibers[first] + count, [&](Fiber& f) { return f.state == state; });
  if (found != 0 && found != count) halt(std::string("only some threads came to a ") + what);
  return found != 0;
}

void run_warp(unsigned first) {
  for (;;) {
    for (unsigned lane = 0; lane < kWarp; ++lane) resume(first + in_turn(lane, kWarp));
    if (!all_are(State::kAtShuffle, first, kWarp, "shuffle")) return;
    for (unsigned thread = first; thread < first + kWarp; ++thread) {
      fibers[thread].received = fibers[thread ^ fibers[thread].distance].offered;
    }
  }
}

}  // namespace

void halt(const std::string& message) {
  std::fprintf(stderr, "CUDA emulator: %s\n", message.c_str());
  std::abort();
}

void run_grid(unsigned blocks, unsigned threads, const std::function<void()>& thread) {
  if (threads % kWarp != 0 || threads > kMostThreads) halt("a block must be from 1 to 32 whole warps");
  kernel = &thread;
  gridDim = dim3(blocks);
  backwards = !backwards;
  for (unsigned block = 0; block < blocks; ++block) {
    blockIdx = {in_turn(block, blocks), 0, 0};
    do {
      for (unsigned warp = 0; warp < threads / kWarp; ++warp) run_warp(in_turn(warp, threads / kWarp) * kWarp);
    } while (all_are(State::kAtBarrier, 0, threads, "barrier"));
  }
}

}  // namespace emulator

void __syncthreads() { emulator::pause(emulator::State::kAtBarrier); }  // NOLINT(bugprone-reserved-identifier)

uint32_t __shfl_xor_sync(unsigned mask, uint32_t value, int distance) {  // NOLINT(bugprone-reserved-identifier)
  using namespace emulator;
  if (mask != 0xffffffffU || distance < 0 || distance >= 32) halt("a shuffle must be of one whole warp");
  Fiber& self = fibers[threadIdx.x];
  self.offered = value;
  self.distance = distance;
  pause(State::kAtShuffle);
  return self.received;
}
