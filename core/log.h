// Logging to stderr, through spdlog. SPOOL_LOG=debug|info|warn|off sets the level; the default is warn.
#pragma once

#include <spool/core/error.h>

#include <string>

namespace spool::detail {

enum class LogLevel : int { kDebug, kInfo, kWarn, kOff };

LogLevel log_level_from_environment();

inline bool log_enabled(LogLevel level) {
  static const LogLevel least = log_level_from_environment();
  return level >= least;
}

/// The one way into the object that holds spdlog.
extern "C" void spool_write_log(LogLevel level, const char* message);

template <class... Parts>
void write_log(LogLevel level, const Parts&... parts) {
  if (log_enabled(level)) spool_write_log(level, concat(parts...).c_str());
}

}  // namespace spool::detail
