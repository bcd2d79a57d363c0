#include "agent/logic/reconnect_policy.h"

#include "tests/support/testing.h"

namespace buildml::agent {
namespace {

class Dialler {
 public:
  ReconnectPolicy::Plan After(const absl::Status& status, bool attached = false,
                              double chance = 1) {
    return testing::Ok(reconnect_policy.After(status, attached, now, chance));
  }

  const absl::Status down = absl::UnavailableError("down");
  ReconnectPolicy reconnect_policy{"there"};
  absl::Time now;
};

TEST_CASE_METHOD(Dialler, "pauses grow until a stream ends that no twin took") {
  CHECK(After(down).pause == absl::Milliseconds(100));
  CHECK(After(down).pause == absl::Milliseconds(200));
  for (int tries = 0; tries < 10; ++tries) After(down);
  CHECK(After(down, false, /*chance=*/0).pause == absl::Milliseconds(1500));
  CHECK(After(absl::AbortedError("replaced"), /*attached=*/true).pause == absl::Seconds(3));
  CHECK(After(down, /*attached=*/true).pause == absl::Milliseconds(100));
}

TEST_CASE_METHOD(Dialler, "the same complaint is made once a minute") {
  CHECK_THAT(After(down).complaint, testing::Has("cannot reach"));
  CHECK(After(down).complaint.empty());
  now += absl::Minutes(1);
  CHECK_THAT(After(down).complaint, testing::Has("cannot reach"));
  CHECK_THAT(After(absl::AlreadyExistsError("taken")).complaint, testing::Has("cannot join"));
}

TEST_CASE_METHOD(Dialler, "a refusal ends the tries") {
  const auto plan = reconnect_policy.After(absl::UnauthenticatedError("revoked"), false, now, 1);
  CHECK_THAT(testing::ErrorOf(plan), testing::Has("refused this agent's token"));
}

}  // namespace
}  // namespace buildml::agent
