// Helpers for absl::Status, which carries every expected failure.

#ifndef COMMON_BASE_STATUS_H_
#define COMMON_BASE_STATUS_H_

#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace buildml {

// `status` with "context: " before its message.
absl::Status Annotate(const absl::Status& status, absl::string_view context);

// "what: <the text of errno>". A missing file is kNotFound and a full disk kResourceExhausted.
absl::Status ErrnoError(absl::string_view what);

[[noreturn]] void CheckFailed(const char* condition, const char* file, int line);

}  // namespace buildml

// Aborts the program if `condition` is false, in release builds too.
#define BUILDML_CHECK(condition) \
  ((condition) ? static_cast<void>(0) : ::buildml::CheckFailed(#condition, __FILE__, __LINE__))

#define RETURN_IF_ERROR(expression)                                           \
  do {                                                                        \
    if (absl::Status returned_status = (expression); !returned_status.ok()) { \
      return returned_status;                                                 \
    }                                                                         \
  } while (false)

#define BUILDML_JOIN_INNER(a, b) a##b
#define BUILDML_JOIN(a, b) BUILDML_JOIN_INNER(a, b)
#define BUILDML_ASSIGN_OR_RETURN(holder, target, ...) \
  auto holder = (__VA_ARGS__);                        \
  if (!holder.ok()) return holder.status();           \
  target = *std::move(holder)
#define ASSIGN_OR_RETURN(target, ...) \
  BUILDML_ASSIGN_OR_RETURN(BUILDML_JOIN(status_or_, __LINE__), target, __VA_ARGS__)

#endif  // COMMON_BASE_STATUS_H_
