#include "common/base/log.h"

#include <spdlog/sinks/stdout_color_sinks.h>
#include <spdlog/spdlog.h>

#include "common/base/text.h"

namespace buildml {

void WriteLog(LogLevel level, absl::string_view message) {
  // Never destroyed: other threads may log while the process exits.
  static spdlog::logger* const logger = [] {
    auto* made =
        new spdlog::logger("buildml", std::make_shared<spdlog::sinks::stderr_color_sink_mt>());
    made->set_pattern("%Y-%m-%dT%H:%M:%S.%eZ %^%l%$ %v", spdlog::pattern_time_type::utc);
    return made;
  }();
  spdlog::level::level_enum severity = spdlog::level::info;
  if (level == LogLevel::kWarning) severity = spdlog::level::warn;
  if (level == LogLevel::kError) severity = spdlog::level::err;
  const std::string line = Printable(message);
  logger->log(severity, spdlog::string_view_t(line));
}

}  // namespace buildml
