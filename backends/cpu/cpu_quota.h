#pragma once

#include <optional>
#include <string>

namespace spool::detail::cpu {

/// How many CPUs' worth of time the control groups of this process allow it, if they set a limit. Both versions are
/// read, with the groups above. `root` is where the file system begins.
std::optional<double> cpu_quota(const std::string& root = "");

}  // namespace spool::detail::cpu
