// Reading the HTTP replies that git got, whose headers its errors leave out.

#ifndef SERVER_STORAGE_GIT_CURL_TRACE_H_
#define SERVER_STORAGE_GIT_CURL_TRACE_H_

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "common/base/subprocess.h"
#include "common/http/client.h"

namespace buildml::server {

// Has `git` write the headers of its HTTP exchanges to a file in the private folder `scratch`.
void TraceHeaders(const Path& scratch, Command& git);

// The status and headers of the last reply in such a trace. The status is zero if there is none.
http::Reply LastTracedReply(absl::string_view trace);

// `error`, carrying the pause that the last reply traced in `scratch` asked for, if it did.
absl::Status WithTracedPause(absl::Status error, const Path& scratch);

}  // namespace buildml::server

#endif  // SERVER_STORAGE_GIT_CURL_TRACE_H_
