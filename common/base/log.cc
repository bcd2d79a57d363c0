#include "common/base/log.h"

#include <spdlog/sinks/stdout_color_sinks.h>
#include <spdlog/spdlog.h>

#include <atomic>

#include "absl/strings/str_replace.h"
#include "common/base/text.h"

namespace buildml {

namespace {

std::atomic<bool> is_json = false;

spdlog::logger& Logger() {
  // Never destroyed: other threads may log while the process exits.
  static spdlog::logger* const logger = [] {
    auto* made =
        new spdlog::logger("buildml", std::make_shared<spdlog::sinks::stderr_color_sink_mt>());
    made->set_pattern("%Y-%m-%dT%H:%M:%S.%eZ %^%l%$ %v", spdlog::pattern_time_type::utc);
    return made;
  }();
  return *logger;
}

}  // namespace

void UseJsonLog() {
  is_json = true;
  Logger().set_pattern(R"({"time":"%Y-%m-%dT%H:%M:%S.%eZ","level":"%l","message":"%v"})",
                       spdlog::pattern_time_type::utc);
}

void WriteLog(LogLevel level, absl::string_view message) {
  spdlog::level::level_enum severity = spdlog::level::info;
  if (level == LogLevel::kWarning) severity = spdlog::level::warn;
  if (level == LogLevel::kError) severity = spdlog::level::err;
  std::string line = Printable(message);
  if (is_json) line = absl::StrReplaceAll(line, {{"\\", "\\\\"}, {"\"", "\\\""}});
  Logger().log(severity, spdlog::string_view_t(line));
}

}  // namespace buildml
