// The programs' own logs, on standard error. Arguments are joined as by absl::StrCat, and control
// characters in them are escaped. Thread-safe.

#ifndef COMMON_BASE_LOG_H_
#define COMMON_BASE_LOG_H_

#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"

namespace buildml {

enum class LogLevel { kInfo, kWarning, kError };

// From now on each line is a JSON object with "time", "level" and "message".
void UseJsonLog();

void WriteLog(LogLevel level, absl::string_view message);

template <typename... Parts>
void LogInfo(const Parts&... parts) {
  WriteLog(LogLevel::kInfo, absl::StrCat(parts...));
}

template <typename... Parts>
void LogWarning(const Parts&... parts) {
  WriteLog(LogLevel::kWarning, absl::StrCat(parts...));
}

template <typename... Parts>
void LogError(const Parts&... parts) {
  WriteLog(LogLevel::kError, absl::StrCat(parts...));
}

}  // namespace buildml

#endif  // COMMON_BASE_LOG_H_
