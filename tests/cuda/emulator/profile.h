#pragma once

#include "../ptx/grid.h"
#include "../ptx/module.h"

#include <filesystem>

namespace emulator {

/// Runs a launch, and adds a line to `launches.txt` in the folder, for scripts/kernel_resources.py. Its words are:
/// how often the host had waited before the launch, the kernel's symbol, the file in that folder with its PTX, and
/// then `opcode=threads` for each instruction that ran.
void run_and_profile(ptx::Launch launch, const ptx::Module& module, int64_t waits, const std::filesystem::path& folder);

}  // namespace emulator
