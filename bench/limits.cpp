// What this machine can do at best, and so the least time that the arithmetic of the gamma functions could take: for
// the shares in docs/performance.md. The argument is the number of threads.
#include <spool/backends/math/polygamma.h>

#include "tally.h"

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstring>
#include <functional>
#include <random>
#include <string>
#include <thread>
#include <vector>

namespace {

using namespace spool::detail::math;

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

/// Takes that many steps on each of several vectors, which do not wait for each other.
template <class V, class Step>
double steps_of(int thread, Step step) {
  constexpr int kChains = 12;
  constexpr int kRounds = 1000000;
  V values[kChains];
  for (int k = 0; k < kChains; ++k) values[k] = splat<V>(static_cast<Element<V>>(thread + k + 2));
  for (int round = 0; round < kRounds; ++round) {
#pragma GCC unroll 12
    for (int k = 0; k < kChains; ++k) values[k] = step(values[k], k);
  }
  V total{};
  for (const V& value : values) total += value;
  asm volatile("" : : "m"(total));
  return 1.0 * kChains * kRounds;
}

template <class V>
V multiply_and_add(V x) {
  return fma(x, splat<V>(0.999F), splat<V>(0.001F));
}

/// The least seconds for `f` on the 2^20 numbers of a workload. Some CPUs add beside their multipliers, so the rate of
/// operations is that of an even mixture.
template <class V, class F>
void print_least_time(const char* name, int threads, const F& f) {
  const auto mixture = [](V x, int k) { return k % 2 == 0 ? multiply_and_add(x) : x + 1; };
  const double operations = rate_of(threads, [&](int k) { return steps_of<V>(k, mixture); });
  const double divisions = rate_of(threads, [](int k) { return steps_of<V>(k, [](V x, int) { return 3 / x; }); });
  std::minstd_rand bits;
  tally = {};
  for (int i = 0; i < 1 << 20; i += kWidth<V>) {
    Tallied<V> x{};
    for (int lane = 0; lane < kWidth<V>; ++lane)
      x.vector[lane] = std::uniform_real_distribution<Element<V>>(0.05, 20)(bits);
    f(x);
  }
  std::printf(", \"%s\": %g", name, std::max(tally.operations / operations, tally.divisions / divisions));
}

template <class V>
void print_least_times(int threads, const std::string& suffix) {
  const Zeta<Element<V>> second(1);
  const Zeta<Element<V>> fourth(3);
  const Zeta<Element<V>> fifth(4);
  print_least_time<V>(("lgamma" + suffix).c_str(), threads, [](auto x) { return lgamma(x) * digamma(x); });
  print_least_time<V>(("digamma" + suffix).c_str(), threads, [&](auto x) { return digamma(x) * second(x); });
  print_least_time<V>(("polygamma3" + suffix).c_str(), threads, [&](auto x) { return fourth(x) * fifth(x); });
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
  const auto products = [](int k) {
    return 2 * kWidth<Floats> * steps_of<Floats>(k, [](Floats x, int) { return multiply_and_add(x); });
  };
  std::printf(R"({"bytes": %g, "flops": %g)", rate_of(threads, copy), rate_of(threads, products));
  print_least_times<Floats>(threads, "_f32");
  print_least_times<Doubles>(threads, "_f64");
  std::printf("}\n");
} catch (const std::exception& error) {
  std::fprintf(stderr, "limits: %s\n", error.what());
  return 1;
}
