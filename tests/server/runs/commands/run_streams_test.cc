#include "server/runs/commands/run_streams.h"

#include "absl/strings/str_cat.h"
#include "common/api/data_folder.h"
#include "server/storage/db/database.h"
#include "server/storage/db/migrate.h"
#include "server/storage/db/state.h"
#include "tests/support/testing.h"

namespace buildml::server {
namespace {

using testing::Ok;

constexpr RunId kRun{1};

// A follower whose stream the test reads itself.
class IdleFollower final : public Follower {
 public:
  explicit IdleFollower(Followers& all) : Follower(all, "") {}

 private:
  void Step() override {}
};

// A run of three jobs, in a real database.
struct FollowedRun {
  FollowedRun() { streams.OnCommitted(Commit({0, 1, 2})); }

  // Stores a change that gives the jobs a new reason.
  Changes Commit(const std::vector<int>& jobs, v1::RunState state = v1::RUN_STATE_RUNNING) {
    Changes changes;
    records::RunRecord& record = changes.runs.emplace_back();
    record.set_revision(++revision);
    record.mutable_run()->set_id(Raw(kRun));
    record.mutable_run()->set_state(state);
    for (const int index : jobs) {
      changes.jobs.push_back({.run = kRun, .revision = revision});
      v1::Job& job = *changes.jobs.back().record.mutable_job();
      job.set_index(index);
      job.set_name(absl::StrCat("job", index));
      job.set_reason(absl::StrCat(revision));
    }
    Ok(database->Transact([&] { return SaveChanges(*database, changes, absl::Now()); }));
    return changes;
  }

  std::unique_ptr<MessageStream<v1::WatchRunResponse>> Watch() {
    v1::WatchRunRequest request;
    request.set_run_id(Raw(kRun));
    return streams.WatchRun(request);
  }

  // The next message, as "INDEX@REASON " for each job, then "run" if it has that, and then "." if
  // it is the last.
  std::string Next(MessageStream<v1::WatchRunResponse>& stream, size_t room = 1000) const {
    std::optional<v1::WatchRunResponse> message;
    const Sequel sequel = Ok(stream.Next(*follower, room, message));
    if (!message) return "";
    std::string text;
    for (const v1::Job& job : message->jobs()) {
      absl::StrAppend(&text, job.index(), "@", job.reason(), " ");
    }
    return absl::StrCat(text, message->has_run() ? "run" : "", sequel == Sequel::kEnd ? "." : "");
  }

  const TempDir folder = Ok(TempDir::Create());
  const std::unique_ptr<Database> database = Ok(OpenMigrated(folder.path(), Migrations()));
  Readers readers{folder.path() / kDatabaseFile};
  LogStore logs{folder.path() / "logs"};
  RunStreams streams{readers, logs};
  Notifier notifier;
  Followers followers{notifier};
  const std::shared_ptr<Follower> follower = std::make_shared<IdleFollower>(followers);
  int64_t revision = 0;
};

TEST_CASE_METHOD(FollowedRun, "a watch has every job, then the latest of those that changed") {
  const auto watch = Watch();
  CHECK(Next(*watch) == "0@1 1@1 2@1 run");
  CHECK(Next(*watch).empty());
  streams.OnCommitted(Commit({1}));
  streams.OnCommitted(Commit({1, 3}));
  CHECK(Next(*watch) == "1@3 3@3 run");
  streams.OnCommitted(Commit({}, v1::RUN_STATE_SUCCEEDED));
  CHECK(Next(*watch) == "run.");
}

TEST_CASE_METHOD(FollowedRun, "a job that changes during a round of small messages comes again") {
  const auto watch = Watch();
  CHECK(Next(*watch, 1) == "0@1 ");
  streams.OnCommitted(Commit({0}, v1::RUN_STATE_SUCCEEDED));
  CHECK(Next(*watch, 1) == "1@1 ");
  CHECK(Next(*watch, 1) == "2@1 run");
  CHECK(Next(*watch, 1) == "0@2 run.");
}

TEST_CASE_METHOD(FollowedRun, "a change is read from the database once for all followers") {
  const auto first = Watch();
  const auto second = Watch();
  CHECK(Next(*first) == Next(*second));
  streams.OnCommitted(Commit({2}));
  CHECK(Next(*first) == "2@2 run");
  Ok(database->RunScript("DELETE FROM jobs"));
  CHECK(Next(*second) == "2@2 run");
}

TEST_CASE_METHOD(FollowedRun, "a watch that sees an end before the feed does has the last jobs") {
  RunFeeds feeds(readers);
  RunFeeds::Subscription log(feeds, kRun);
  RunFeeds::Subscription watch(feeds, kRun);
  CHECK(Ok(log.Job(0))->reason() == "1");
  Commit({0}, v1::RUN_STATE_SUCCEEDED);
  CHECK(Ok(watch.Latest()).run->state() == v1::RUN_STATE_SUCCEEDED);
  CHECK(Ok(watch.Job(0))->reason() == "2");
}

}  // namespace
}  // namespace buildml::server
