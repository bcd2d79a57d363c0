#include "server/storage/git/curl_trace.h"

#include "common/base/status.h"
#include "common/http/pause.h"
#include "tests/fuzz/targets/targets.h"

namespace buildml::fuzz {
namespace {

bool FuzzCurlTrace(absl::string_view input) {
  const http::Reply reply = server::LastTracedReply(input);
  const absl::Time now = absl::FromUnixSeconds(1'800'000'000);
  BUILDML_CHECK(http::AskedPause(reply, now).value_or(now) <= now + absl::Hours(24));
  return reply.status != 0;
}

}  // namespace

Target CurlTraceTarget() {
  return {"curl_trace",
          FuzzCurlTrace,
          {"== Info: Connected\n<= Recv header: HTTP/2 429\n<= Recv header: retry-after: 30\n"}};
}

}  // namespace buildml::fuzz
