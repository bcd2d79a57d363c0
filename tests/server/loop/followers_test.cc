#include "server/loop/followers.h"

#include <semaphore>

#include "tests/support/testing.h"

namespace buildml::server {
namespace {

// Lets the test wait for each of its steps, and says what the last one found.
class ReportingFollower final : public Follower {
 public:
  ReportingFollower(Followers& all, absl::Duration timeout)
      : Follower(all, "owner"), timeout_(timeout) {}

  std::string AwaitStep() {
    stepped_.acquire();
    return found_;
  }

 private:
  void Step() override {
    found_ = IsClosing() ? "closing" : TakeNews() ? "news" : "nothing";
    Listen("topic");
    if (std::exchange(is_first_, false) && timeout_ != absl::InfiniteDuration()) {
      return ListenForTimeout(timeout_);
    }
    stepped_.release();
  }

  const absl::Duration timeout_;
  bool is_first_ = true;
  std::string found_;
  std::counting_semaphore<> stepped_{0};
};

TEST_CASE("a follower is woken by its topic, its timeout and the server's stop") {
  Notifier notifier;
  Followers followers(notifier);
  const auto waiting = std::make_shared<ReportingFollower>(followers, absl::InfiniteDuration());
  waiting->Start();
  CHECK(waiting->AwaitStep() == "nothing");
  notifier.Notify("topic");
  CHECK(waiting->AwaitStep() == "news");

  const auto timed = std::make_shared<ReportingFollower>(followers, absl::Milliseconds(1));
  timed->Start();
  CHECK(timed->AwaitStep() == "news");

  followers.Close();
  CHECK(waiting->AwaitStep() == "closing");
  CHECK(timed->AwaitStep() == "closing");
}

}  // namespace
}  // namespace buildml::server
