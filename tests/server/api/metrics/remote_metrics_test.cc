#include "server/api/health/remote_metrics.h"

#include "absl/strings/str_cat.h"
#include "tests/support/testing.h"

namespace buildml::server {
namespace {

TEST_CASE("the 32 remotes that were waited for longest have series, and the rest are summed") {
  std::vector<RemoteCalls::Usage> remotes(34);
  for (int i = 0; i < 34; ++i) remotes[i] = {absl::StrCat("h", i), 1, 2, absl::Seconds(i)};
  const std::string text = RenderRemotes(remotes);
  CHECK_THAT(text, testing::Has(R"(buildml_remote_wait_seconds{remote="h2"} 2)"));
  CHECK_THAT(text, !testing::Has(R"("h1")"));
  CHECK_THAT(text, testing::Has(R"(buildml_remote_calls{remote="other",state="queued"} 4)"));
  CHECK_THAT(text, testing::Has(R"(buildml_remote_wait_seconds{remote="other"} 1)"));
}

}  // namespace
}  // namespace buildml::server
