// How long a remote has asked its callers to stay away.

#ifndef COMMON_HTTP_PAUSE_H_
#define COMMON_HTTP_PAUSE_H_

#include <optional>

#include "common/http/client.h"

namespace buildml::http {

// A date as HTTP's headers write it.
std::optional<absl::Time> ParseDate(const std::string& text);

// The time until which the reply's rate-limit headers ask callers to wait, if they do. It is at
// most a day away.
std::optional<absl::Time> AskedPause(const Reply& reply, absl::Time now);

// `error`, carrying the pause that `reply` asks for, if it does. Annotate keeps it.
absl::Status WithAskedPause(absl::Status error, const Reply& reply);

// The time, by absl::Now, until which the remote behind `error` asked callers to wait.
std::optional<absl::Time> AskedPause(const absl::Status& error);

}  // namespace buildml::http

#endif  // COMMON_HTTP_PAUSE_H_
