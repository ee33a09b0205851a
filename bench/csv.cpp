// How fast load_csv reads tables of some kinds. Each is written to the temporary folder first.
#include <spool/spool.h>

#include <benchmark/benchmark.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <random>

namespace {

/// Eight columns of numbers with so many digits, and one of quoted text.
void load(benchmark::State& state, int digits, char delimiter, char decimal) {
  std::mt19937 bits(1);
  std::ostringstream out;
  out.precision(digits);
  out << "a,b,c,d,e,f,g,h,name\n";
  while (out.tellp() < 50'000'000) {
    for (int column = 0; column < 8; ++column) out << std::normal_distribution<>(0, 30)(bits) << ',';
    out << "\"row " << bits() % 1000 << "\"\n";
  }
  std::string text = out.str();
  std::replace(text.begin(), text.end(), ',', delimiter);
  std::replace(text.begin(), text.end(), '.', decimal);
  const auto path = std::filesystem::temp_directory_path() / ("spool-" + std::to_string(getpid()) + ".csv");
  std::ofstream(path) << text;
  while (state.KeepRunning()) benchmark::DoNotOptimize(spool::io::load_csv(path).matrix());
  state.SetBytesProcessed(state.iterations() * std::ssize(text));
  std::filesystem::remove(path);
}

BENCHMARK_CAPTURE(load, digits_3, 3, ',', '.')->UseRealTime()->Unit(benchmark::kMillisecond);
BENCHMARK_CAPTURE(load, digits_7, 7, ',', '.')->UseRealTime()->Unit(benchmark::kMillisecond);
BENCHMARK_CAPTURE(load, digits_17, 17, ',', '.')->UseRealTime()->Unit(benchmark::kMillisecond);
BENCHMARK_CAPTURE(load, decimal_commas, 7, ';', ',')->UseRealTime()->Unit(benchmark::kMillisecond);

}  // namespace

BENCHMARK_MAIN();
