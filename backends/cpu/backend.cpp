#include <spool/backends/cpu/backend.h>
#include <spool/backends/cpu/thread_pool.h>
#include <spool/core/device.h>
#include <spool/core/log.h>
#include <spool/core/memory.h>

#include <cstdlib>
#include <string_view>
#include <vector>

// backends/cpu/kernels/ is compiled once for each instruction set, and sealed but for one of these.
extern "C" {
void spool_kernels_baseline(spool::detail::KernelTable& table);
void spool_kernels_avx2(spool::detail::KernelTable& table);
void spool_kernels_avx512(spool::detail::KernelTable& table);
}

namespace spool::detail::cpu {
namespace {

struct InstructionSet {
  const char* name;
  void (*add_kernels)(KernelTable&);
};

/// The sets that were built and that this CPU runs, best last.
std::vector<InstructionSet> usable_sets() {
  std::vector<InstructionSet> sets{{"baseline", spool_kernels_baseline}};
#ifdef SPOOL_WITH_AVX2
  __builtin_cpu_init();  // a user's static initialiser may get here before the runtime's
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) sets.push_back({"avx2", spool_kernels_avx2});
#endif
#ifdef SPOOL_WITH_AVX512
  __builtin_cpu_init();
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512vl")) {
    sets.push_back({"avx512", spool_kernels_avx512});
  }
#endif
  return sets;
}

InstructionSet choose_set() {
  const std::vector<InstructionSet> sets = usable_sets();
  const char* wanted = std::getenv("SPOOL_CPU");
  if (wanted == nullptr || *wanted == '\0') return sets.back();
  std::string names;
  for (const InstructionSet& set : sets) {
    if (std::string_view(wanted) == set.name) return set;
    names += concat(names.empty() ? "" : ", ", set.name);
  }
  throw Error(concat("SPOOL_CPU: '", wanted, "' is not among the instruction sets that can run here: ", names));
}

const InstructionSet& chosen_set() {
  static const InstructionSet set = choose_set();
  return set;
}

}  // namespace

Backend make_backend() {
  Backend backend{.allocate = [](Device, size_t bytes) { return try_allocate_block(bytes); },
                  .free = [](Device, void* data, size_t bytes) { free_block(data, bytes); },
                  .split_rows = split_rows,
                  .run_pieces = run_pieces};
  chosen_set().add_kernels(backend.kernels);
  add_sort_kernels(backend.kernels);
  write_log(LogLevel::kInfo, "using the ", chosen_set().name, " kernels");
  return backend;
}

}  // namespace spool::detail::cpu

const char* spool::cpu_instruction_set() { return detail::cpu::chosen_set().name; }
