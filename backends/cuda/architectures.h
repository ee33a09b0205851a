#pragma once

#include <charconv>
#include <string_view>

namespace spool::detail::gpu {

/// Whether a GPU can run what was built for CMake's `architectures`, such as "75-real,90". A compute capability of
/// 8.6 is 86. Machine code runs on later GPUs of its own major version, and PTX on all later ones; the suffix "a"
/// holds both to one GPU, and "f" to one major version. A list with no numbers, such as "all", is trusted.
inline bool has_code_for(std::string_view architectures, int capability) {
  const std::string_view first = architectures.substr(0, architectures.find(','));
  int built = 0;
  const auto [digits_end, error] = std::from_chars(first.data(), first.data() + first.size(), built);
  if (error != std::errc()) return true;
  const std::string_view suffix = first.substr(digits_end - first.data());
  const bool has_portable_ptx = suffix.empty() || suffix == "-virtual";
  const bool is_kin = suffix.starts_with('a') ? capability == built : capability / 10 == built / 10;
  if (capability >= built && (has_portable_ptx || is_kin)) return true;
  return first.size() < architectures.size() && has_code_for(architectures.substr(first.size() + 1), capability);
}

}  // namespace spool::detail::gpu
