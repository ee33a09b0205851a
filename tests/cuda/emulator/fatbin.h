#pragma once

#include <string>

namespace emulator {

/// The PTX in the "fat binary" that nvcc puts in an object file, or nothing if that has only machine code.
std::string ptx_in_fatbin(const void* fatbin);

}  // namespace emulator
