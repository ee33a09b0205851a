#include <spool/core/log.h>

#include <cstdlib>
#include <string_view>

namespace spool::detail {

LogLevel log_level_from_environment() {
  const char* variable = std::getenv("SPOOL_LOG");
  const std::string_view name = variable != nullptr ? variable : "";
  if (name == "debug") return LogLevel::kDebug;
  if (name == "info") return LogLevel::kInfo;
  if (name == "off") return LogLevel::kOff;
  if (name != "warn" && !name.empty()) {
    spool_write_log(LogLevel::kWarn, concat("SPOOL_LOG is '", name, "', not debug, info, warn or off").c_str());
  }
  return LogLevel::kWarn;
}

}  // namespace spool::detail
