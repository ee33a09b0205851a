// What this machine can do at best, with no library: for the shares in docs/performance.md. The argument is the
// threads.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstring>
#include <functional>
#include <string>
#include <thread>
#include <vector>

namespace {

#ifdef __AVX512F__
using Floats = float __attribute__((vector_size(64)));
#elif defined(__AVX__)
using Floats = float __attribute__((vector_size(32)));
#else
using Floats = float __attribute__((vector_size(16)));
#endif

/// Units a second, at best, when each thread calls `work`, which returns the units that it did.
double rate_of(int threads, const std::function<double(int)>& work) {
  double best = 0;
  for (int round = 0; round < 8; ++round) {
    std::vector<double> units(threads);
    std::vector<std::jthread> workers(threads);
    const auto start = std::chrono::steady_clock::now();
    for (int k = 0; k < threads; ++k) workers[k] = std::jthread([&, k] { units[k] = work(k); });
    workers.clear();
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    best = std::max(best, units[0] * threads / time.count());
  }
  return best;
}

double multiply_and_add(int thread) {
  constexpr int kChains = 12;
  constexpr int kRounds = 5000000;
  Floats sums[kChains];
  for (int k = 0; k < kChains; ++k) sums[k] = Floats{} + static_cast<float>(thread + k + 2);
  for (int round = 0; round < kRounds; ++round) {
#pragma GCC unroll 12
    for (Floats& sum : sums) sum = sum * 0.999F + 0.001F;
  }
  Floats total{};
  for (const Floats& sum : sums) total += sum;
  asm volatile("" : : "m"(total));
  return 2.0 * kChains * kRounds * sizeof(Floats) / sizeof(float);
}

}  // namespace

int main(int argc, char** argv) try {
  const int threads = argc > 1 ? std::stoi(argv[1]) : 2;
  // As much memory as a kernel's workload goes through, so that the caches help as much.
  const size_t share = (size_t{8} << 20) / threads;
  std::vector<char> from(share * threads, 1);
  std::vector<char> to(from.size());
  const auto copy = [&](int k) {
    constexpr int kRounds = 100;
    for (int round = 0; round < kRounds; ++round) {
      std::memcpy(&to[k * share], &from[k * share], share);
      asm volatile("" : : : "memory");
    }
    return 2.0 * kRounds * static_cast<double>(share);
  };
  std::printf("{\"bytes\": %g, \"flops\": %g}\n", rate_of(threads, copy), rate_of(threads, multiply_and_add));
} catch (const std::exception& error) {
  std::fprintf(stderr, "limits: %s\n", error.what());
  return 1;
}
