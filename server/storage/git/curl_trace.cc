#include "server/storage/git/curl_trace.h"

#include <fcntl.h>

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/base/status.h"
#include "common/http/pause.h"

namespace buildml::server {
namespace {

constexpr char kTraceFile[] = "headers";
constexpr int64_t kTraceTail = int64_t{64} << 10;

absl::StatusOr<std::string> ReadTraceTail(const Path& scratch) {
  ASSIGN_OR_RETURN(const Fd file, OpenFile(scratch / kTraceFile, O_RDONLY));
  ASSIGN_OR_RETURN(const int64_t size, FileSize(file.get()));
  return ReadAt(file.get(), std::max<int64_t>(size - kTraceTail, 0), kTraceTail);
}

}  // namespace

void TraceHeaders(const Path& scratch, Command& git) {
  git.env["GIT_TRACE_CURL"] = std::filesystem::absolute(scratch / kTraceFile).string();
  git.env["GIT_TRACE_CURL_NO_DATA"] = "1";
  git.env["GIT_TRACE_BARE"] = "1";
  git.env["GIT_TRACE_REDACT"] = "1";
}

http::Reply LastTracedReply(absl::string_view trace) {
  http::Reply reply;
  for (absl::string_view line : absl::StrSplit(trace, '\n')) {
    if (!absl::ConsumePrefix(&line, "<= Recv header: ")) continue;
    if (absl::ConsumePrefix(&line, "HTTP/")) {
      const std::vector<absl::string_view> words = absl::StrSplit(line, ' ');
      reply = {};
      if (words.size() < 2 || !absl::SimpleAtoi(words[1], &reply.status)) reply.status = 0;
    } else if (const size_t colon = line.find(':'); colon != absl::string_view::npos) {
      reply.headers[absl::AsciiStrToLower(line.substr(0, colon))] =
          std::string(absl::StripAsciiWhitespace(line.substr(colon + 1)));
    }
  }
  return reply;
}

absl::Status WithTracedPause(absl::Status error, const Path& scratch) {
  const http::Reply reply = LastTracedReply(ReadTraceTail(scratch).value_or(""));
  if (reply.status != 429 && reply.status < 500) return error;
  return http::WithAskedPause(std::move(error), reply);
}

}  // namespace buildml::server
