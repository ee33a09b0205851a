// The only file that includes spdlog. It is sealed (cmake/Seal.cmake), so that it cannot clash with a user's copy.
#include <spool/core/log.h>

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <array>

extern "C" void spool::detail::spool_write_log(LogLevel level, const char* message) {
  // Never destroyed, for ops that run after main.
  static spdlog::logger* const logger = [] {
    auto* made = new spdlog::logger("spool", std::make_shared<spdlog::sinks::stderr_sink_mt>());
    made->set_level(spdlog::level::debug);
    return made;
  }();
  constexpr std::array kLevels{spdlog::level::debug, spdlog::level::info, spdlog::level::warn, spdlog::level::off};
  logger->log(kLevels.at(static_cast<size_t>(level)), spdlog::string_view_t(message));
}
