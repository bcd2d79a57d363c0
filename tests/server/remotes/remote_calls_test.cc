#include "server/remotes/remote_calls.h"

#include <atomic>
#include <future>
#include <list>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "common/http/pause.h"
#include "server/remotes/git_calls.h"
#include "tests/support/testing.h"

namespace buildml::server {
namespace {

using testing::ErrorOf;
using testing::Has;
using testing::Ok;
using Ticket = std::shared_ptr<const RemoteCalls::Ticket>;
using Answer = absl::StatusOr<std::string>;

constexpr RetryPolicy kNoDelay = {.tries = 3, .delay = absl::ZeroDuration()};

void WaitUntil(const std::function<bool()>& condition) {
  while (!condition()) absl::SleepFor(absl::Milliseconds(1));
}

Answer AnswerOf(const Ticket& ticket) {
  WaitUntil([&ticket] { return ticket->done(); });
  return ticket->answer();
}

// A remote whose tries last until it is given an answer, or they are stopped.
class HeldRemote {
 public:
  RemoteCall Call(const std::string& remote, const std::string& owner,
                  const std::string& key = "") {
    return {.remote = remote,
            .owner = owner,
            .key = key,
            .work = [this](const Cancelled& cancelled) -> Answer {
              const int number = ++tries;
              while (number > released && !cancelled()) absl::SleepFor(absl::Milliseconds(10));
              if (number > released) {
                ++stopped;
                return absl::CancelledError("cancelled");
              }
              if (is_down) return absl::UnavailableError("it is down");
              return absl::StrCat("try ", number);
            }};
  }

  std::atomic<int> tries = 0;
  std::atomic<int> stopped = 0;
  // The tries up to this number end.
  std::atomic<int> released = 0;
  std::atomic<bool> is_down = false;
};

RemoteCall Answered(const std::string& remote, const std::string& owner, const Answer& answer) {
  return {.remote = remote, .owner = owner, .work = [answer](const Cancelled&) { return answer; }};
}

absl::Status Busy(int seconds) {
  return http::WithAskedPause(absl::UnavailableError("busy"),
                              {.headers = {{"retry-after", absl::StrCat(seconds)}}});
}

int Running(const RemoteCalls& calls) {
  int running = 0;
  for (const RemoteCalls::Usage& usage : calls.usage()) running += usage.running;
  return running;
}

TEST_CASE("one silent remote gets a bounded share, however many call it") {
  HeldRemote held;
  RemoteCalls calls(kNoDelay);
  std::vector<Ticket> tickets;
  const auto flood = [&](const std::string& owner) {
    for (int i = 0; i < 9; ++i) tickets.push_back(calls.Start(held.Call("silent", owner)));
  };
  flood("first");
  CHECK(Running(calls) == 8);
  for (int owner = 0; owner < 10; ++owner) flood(absl::StrCat(owner));
  // Six owners have eight each, and the others one from the last quarter.
  CHECK(Running(calls) == 48 + 5);
  for (int owner = 10; owner < 22; ++owner) flood(absl::StrCat(owner));
  CHECK(Running(calls) == 64);
  CHECK(Ok(AnswerOf(calls.Start(Answered("healthy", "first", "yes")))) == "yes");
  tickets.clear();
  WaitUntil([&calls] { return calls.usage().empty(); });
}

TEST_CASE("many silent remotes leave room for other owners, and for remotes that answer") {
  HeldRemote held;
  RemoteCalls calls(kNoDelay);
  Ok(AnswerOf(calls.Start(Answered("healthy", "noisy", "yes"))));
  std::vector<Ticket> tickets;
  const auto flood = [&](const std::string& owner, int remotes) {
    for (int i = 0; i < remotes; ++i) {
      tickets.push_back(calls.Start(held.Call(absl::StrCat(owner, "-", i), owner)));
    }
  };
  flood("noisy", 255);
  CHECK(Running(calls) == 24);
  Ok(AnswerOf(calls.Start(Answered("healthy", "noisy", "yes"))));
  Ok(AnswerOf(calls.Start(Answered("new", "quiet", "yes"))));
  tickets.push_back(calls.Start(held.Call("last", "noisy")));
  CHECK_FALSE(tickets.back()->done());
  CHECK_THAT(ErrorOf(AnswerOf(calls.Start(held.Call("more", "noisy")))), Has("256 hosts"));

  for (int owner = 0; owner < 8; ++owner) flood(absl::StrCat(owner), 24);
  CHECK(Running(calls) == 192);
  Ok(AnswerOf(calls.Start(Answered("healthy", "quiet", "yes"))));
}

TEST_CASE("an owner has a bounded number of different calls, and any number of the same") {
  HeldRemote held;
  RemoteCalls calls(kNoDelay);
  std::list<Ticket> tickets;
  for (int i = 0; i < 20'000; ++i) {
    tickets.push_front(calls.Start(held.Call("silent", "noisy", absl::StrCat(i))));
  }
  CHECK_FALSE(tickets.front()->done());
  CHECK_FALSE(calls.Start(held.Call("silent", "noisy", "19999"))->done());
  CHECK_THAT(ErrorOf(AnswerOf(calls.Start(held.Call("silent", "noisy")))), Has("20000 calls"));
}

TEST_CASE("a try answers the calls made before it began, and lasts while any wants its work") {
  HeldRemote held;
  RemoteCalls calls(kNoDelay);
  Ticket first = calls.Start(held.Call("git", "repo", "fetch"));
  WaitUntil([&held] { return held.tries == 1; });
  const Ticket second = calls.Start(held.Call("git", "repo", "fetch"));
  const Ticket third = calls.Start(held.Call("git", "repo", "fetch"));
  first.reset();
  held.released = 2;
  CHECK(Ok(AnswerOf(second)) == "try 2");
  CHECK(Ok(AnswerOf(third)) == "try 2");
  CHECK(held.stopped == 0);

  Ticket alone = calls.Start(held.Call("git", "repo", "fetch"));
  alone.reset();
  WaitUntil([&held] { return held.stopped == 1; });
}

TEST_CASE("only a remote that is down is tried again") {
  HeldRemote held;
  held.released = 100;
  held.is_down = true;
  RemoteCalls calls(kNoDelay);
  const Answer down = calls.Do(held.Call("git", "repo"), nullptr);
  CHECK(absl::IsFailedPrecondition(down.status()));
  CHECK(ErrorOf(down) == "it is down (tried 3 times)");
  RemoteCall once = held.Call("git", "repo");
  once.retries = false;
  CHECK(absl::IsUnavailable(calls.Do(once, nullptr).status()));
  CHECK(held.tries == 4);
  CHECK(ErrorOf(calls.Do(Answered("git", "repo", absl::NotFoundError("no")), nullptr)) == "no");
}

TEST_CASE("a silent remote's failures count against the calls queued behind them") {
  HeldRemote held;
  RemoteCalls calls({.tries = 1}, {.tries_per_owner_at_remote = 1, .silence_time = {}});
  RemoteCall limited = held.Call("silent", "repo");
  limited.time_limit = absl::Milliseconds(200);
  // The first try makes both calls wait, so that the second is queued when the first begins.
  Ticket blocker = calls.Start(held.Call("silent", "repo"));
  const Ticket tried = calls.Start(limited);
  const Ticket queued = calls.Start(held.Call("silent", "repo"));
  blocker.reset();
  CHECK_THAT(ErrorOf(AnswerOf(tried)), Has("took longer than"));
  CHECK_THAT(ErrorOf(AnswerOf(queued)), Has("silent does not answer"));

  RemoteCall optional = Answered("silent", "other", "yes");
  optional.is_optional = true;
  CHECK_THAT(ErrorOf(calls.Do(optional, nullptr)), Has("does not answer"));
  Ok(calls.Do(Answered("silent", "other", "yes"), nullptr));
  Ok(calls.Do(optional, nullptr));
}

TEST_CASE("a pause holds back every owner's calls to its remote, for at most 15 minutes") {
  std::atomic<int> changes = 0;
  RemoteCalls calls(kNoDelay, {.slow_time = absl::ZeroDuration()});
  const Ticket refused = calls.Start(Answered("hub", "one", Busy(3600)));
  WaitUntil([&refused] { return refused->paused_until().has_value(); });
  CHECK(*refused->paused_until() <= absl::Now() + absl::Minutes(15) + absl::Seconds(1));
  const Ticket other = calls.Start(Answered("hub", "two", "yes"), [&changes] { ++changes; });
  WaitUntil([&changes] { return changes == 1; });
  CHECK((other->is_slow() && other->paused_until() == refused->paused_until()));
  CHECK((Running(calls) == 0 && !other->done()));
  CHECK(calls.usage().at(0).pause > absl::Minutes(14));
  CHECK_THAT(ErrorOf(calls.Do(Answered("hub", "user", "yes"), nullptr)),
             Has("hub has asked for a pause until"));
  CHECK(absl::IsCancelled(calls.WaitOutPause("hub", [] { return true; })));
  Ok(calls.Do(Answered("elsewhere", "one", "yes"), nullptr));

  const absl::Time until = absl::Now() + absl::Milliseconds(50);
  calls.Pause("brief", until);
  Ok(calls.Do(Answered("brief", "one", "yes"), nullptr));
  CHECK(absl::Now() >= until - absl::Milliseconds(1));
}

TEST_CASE("a caller that leaves has its try stopped before it goes") {
  HeldRemote held;
  RemoteCalls calls(kNoDelay);
  const auto has_left = [&held] { return held.tries == 1; };
  CHECK(absl::IsCancelled(calls.Do(held.Call("silent", "repo"), has_left).status()));
  CHECK(held.stopped == 1);
}

TEST_CASE("only so many callers wait for a stalled remote") {
  HeldRemote held;
  RemoteCalls calls(kNoDelay, {.stall_time = absl::ZeroDuration()});
  const auto stays = [] { return false; };
  const Ticket ticket = calls.Start(held.Call("silent", "repo"));
  std::list<std::future<absl::Status>> waits;
  std::list<RemoteCalls::Caller> callers;
  // How many of 33 callers stay, once the repository's remote has stalled.
  const auto admitted = [&](const std::string& repository) {
    const auto counter = std::make_shared<std::atomic<int>>(0);
    waits.push_back(std::async(std::launch::async, [&calls, &ticket, repository, counter] {
      return calls.Wait(*ticket, repository, [counter] { return ++*counter < 0; });
    }));
    WaitUntil([&counter] { return *counter >= 2; });
    int count = 0;
    for (int i = 0; i < 33; ++i) {
      if (!callers.emplace_back(calls, repository, stays).ShouldStop()) ++count;
    }
    return count;
  };
  for (int repository = 0; repository < 8; ++repository) {
    CHECK(admitted(absl::StrCat(repository)) == 32);
  }
  CHECK(admitted("ninth") == 0);
  CHECK_THAT(ErrorOf(callers.back().Explain(Answer(absl::CancelledError("cancelled")))),
             Has("silent is slow to answer"));
  CHECK_FALSE(RemoteCalls::Caller(calls, "healthy", stays).ShouldStop());
  callers.pop_front();
  CHECK_FALSE(RemoteCalls::Caller(calls, "ninth", stays).ShouldStop());
  calls.Close();
  CHECK(ErrorOf(AnswerOf(ticket)) == "the server is stopping");
}

TEST_CASE("a remote's name has nothing of a URL but its host and port") {
  CHECK(RemoteNameOf("https://token@Example.com:8443/a/b.git") == "example.com:8443");
  CHECK(RemoteNameOf("https://example.com?key=a@secret") == "example.com");
  CHECK(RemoteNameOf("git@example.com:a/b") == "example.com");
  CHECK(RemoteNameOf("/srv/private/repo") == "a folder on the server");
}

}  // namespace
}  // namespace buildml::server
