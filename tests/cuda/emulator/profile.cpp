#include "profile.h"

#include <atomic>
#include <fstream>
#include <sstream>

namespace emulator {
namespace {

std::atomic<int64_t> kernels_run = 0;

void run_and_profile(ptx::Launch launch, const ptx::Module& module, int64_t run_before,
                     const std::filesystem::path& folder) {
  const std::vector<ptx::Instruction>& code = launch.program->code;
  std::vector<int64_t> tally(code.size());
  launch.tally = tally.data();
  ptx::run_grid(launch);
  ++kernels_run;

  const std::string file = std::to_string(std::hash<std::string>{}(module.text())) + ".ptx";
  if (!std::filesystem::exists(folder / file))
    std::ofstream(folder / file) << module.text().c_str();  // not its padding
  std::ofstream log(folder / "launches.txt", std::ios::app);
  log << run_before << ' ' << launch.program->name << ' ' << file;
  for (size_t k = 0; k < code.size(); ++k) {
    const bool is_later_step = k > 0 && code[k].text.data() == code[k - 1].text.data();  // of one PTX instruction
    if (tally[k] == 0 || is_later_step || code[k].text.empty()) continue;
    std::istringstream words{std::string(code[k].text)};
    std::string opcode;
    while (words >> opcode && opcode.starts_with('@')) {
    }
    log << ' ' << opcode << '=' << tally[k];
  }
  log << '\n';
}

}  // namespace

std::function<void()> profiled(ptx::Launch launch, const ptx::Module& module, const std::filesystem::path& folder) {
  return [launch = std::move(launch), &module, before = kernels_run.load(), folder] {
    run_and_profile(launch, module, before, folder);
  };
}

}  // namespace emulator
