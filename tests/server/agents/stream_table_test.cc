#include "server/agents/stream_table.h"

#include "server/scheduler/scheduler.h"
#include "tests/support/testing.h"

namespace buildml::server {
namespace {

using testing::ErrorOf;
using testing::Has;

TEST_CASE("a message with too many reports is refused") {
  const absl::Time now = absl::UnixEpoch();
  Scheduler scheduler(
      {}, [] { return std::string("attempt"); }, {}, now);
  v1::AttachRequest message;
  for (int number = 0; number <= 10'000; ++number) message.add_attempts();
  CHECK_THAT(ErrorOf(AgentStreamTable(nullptr).OnMessage(scheduler, nullptr, message, now)),
             Has("10000 attempts at most"));
}

}  // namespace
}  // namespace buildml::server
