#include <vector>

#include "absl/strings/str_join.h"
#include "client/remote/reconnector.h"
#include "common/base/rate_limiter.h"
#include "tests/support/testing.h"

namespace buildml::client {
namespace {

using testing::ErrorOf;
using testing::Has;
using testing::Ok;

// A clock that pauses advance, and a server that is away until a time on it.
struct Outage {
  absl::Time now = absl::UnixEpoch();
  absl::Time back = absl::InfiniteFuture();
  std::vector<std::string> notes;
  Reconnector reconnector = {
      .patience = absl::Minutes(1),
      .reachable = [this] { return now >= back; },
      .notify = [this](const std::string& note) { notes.push_back(note); },
      .now = [this] { return now; },
      .pause =
          [this](absl::Duration duration) {
            now += duration;
            return absl::OkStatus();
          },
  };

  absl::Duration Elapsed() const { return now - absl::UnixEpoch(); }
};

absl::Status Lost() { return absl::UnavailableError("lost"); }

TEST_CASE_METHOD(Outage, "patience starts afresh with each absence") {
  int calls = 0;
  Ok(reconnector.Persist([&] {
    now += absl::Minutes(10);
    back = now + absl::Seconds(50);
    return ++calls < 3 ? Lost() : absl::OkStatus();
  }));
  CHECK(absl::StrJoin(notes, "|") ==
        "lost; reconnecting|reconnected|lost; reconnecting|reconnected");
}

TEST_CASE_METHOD(Outage, "patience runs out, even for a server that accepts and then refuses") {
  back = GENERATE(absl::InfiniteFuture(), absl::InfinitePast());
  CHECK_THAT(ErrorOf(reconnector.Persist(Lost)), Has("gave up after 1m"));
  CHECK(Elapsed() == absl::Minutes(1));
}

TEST_CASE_METHOD(Outage, "a deadline ends the wait for a server") {
  CHECK(absl::IsDeadlineExceeded(reconnector.Persist(Lost, now + absl::Seconds(7))));
  CHECK(Elapsed() == absl::Seconds(7));
}

TEST_CASE_METHOD(Outage, "a rate limit is waited out, with one note, while patience lasts") {
  int refusals = 2;
  const auto call = [&] {
    return refusals-- > 0 ? TryAgainError("too many", absl::Seconds(25)) : absl::OkStatus();
  };
  Ok(reconnector.Persist(call));
  CHECK(Elapsed() == absl::Seconds(50));
  CHECK(absl::StrJoin(notes, "|") == "too many; waiting 25s to try again");
  refusals = 3;
  CHECK(ErrorOf(reconnector.Persist(call)) == "too many; try again in 25s");
}

TEST_CASE_METHOD(Outage, "other errors are not waited out") {
  CHECK(absl::IsNotFound(reconnector.Persist([] { return absl::NotFoundError("no run"); })));
  CHECK(notes.empty());
}

}  // namespace
}  // namespace buildml::client
