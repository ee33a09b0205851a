#pragma once

#include "../ptx/grid.h"
#include "../ptx/module.h"

#include <filesystem>
#include <functional>

namespace emulator {

/// Work that runs a launch, and adds a line to `launches.txt` in the folder, for scripts/kernel_resources.py. Its words
/// are: how many kernels had run when this one was queued, its symbol, the file in that folder with its PTX, and then
/// `opcode=threads` for each instruction that ran.
std::function<void()> profiled(ptx::Launch launch, const ptx::Module& module, const std::filesystem::path& folder);

}  // namespace emulator
