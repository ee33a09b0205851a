#include "profile.h"

#include <fstream>
#include <sstream>

namespace emulator {

void run_and_profile(ptx::Launch launch, const ptx::Module& module, int64_t waits,
                     const std::filesystem::path& folder) {
  const std::vector<ptx::Instruction>& code = launch.program->code;
  std::vector<int64_t> tally(code.size());
  launch.tally = tally.data();
  ptx::run_grid(launch);

  const std::string file = std::to_string(std::hash<std::string>{}(module.text())) + ".ptx";
  if (!std::filesystem::exists(folder / file)) std::ofstream(folder / file) << module.text();
  std::ofstream log(folder / "launches.txt", std::ios::app);
  log << waits << ' ' << launch.program->name << ' ' << file;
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

}  // namespace emulator
