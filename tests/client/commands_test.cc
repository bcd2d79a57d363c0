#include "client/commands/commands.h"

#include <fcntl.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server_builder.h>

#include <atomic>
#include <map>
#include <mutex>

#include "absl/strings/str_cat.h"
#include "buildml/v1/provenance.grpc.pb.h"
#include "buildml/v1/runs.grpc.pb.h"
#include "client/commands/connect.h"
#include "client/commands/outputs.h"
#include "client/commands/promotion.h"
#include "client/commands/submit.h"
#include "tests/support/testing.h"

namespace buildml::client {
namespace {

using grpc::ServerContext;
using testing::ErrorOf;
using testing::Has;
using testing::Ok;

TEST_CASE("a saved token goes only to the server it was saved with") {
  const std::vector<Login> saved = {{"ci:1", "a"}, {"dev:2", "b"}};
  CHECK(Ok(ChooseLogin({}, saved)) == Login{"ci:1", "a"});
  CHECK(Ok(ChooseLogin({.server = "dev:2"}, saved)) == Login{"dev:2", "b"});
  CHECK(Ok(ChooseLogin({.token = "mine"}, saved)) == Login{"ci:1", "mine"});
  CHECK(Ok(ChooseLogin({.token = "mine"}, {})) == Login{kDefaultServer, "mine"});
  CHECK_THAT(ErrorOf(ChooseLogin({.server = "other:1"}, saved)),
             Has("no token for the server at other:1"));
}

TEST_CASE("any address of a saved login gets that login, with its pin and its standbys") {
  const std::string pin = "@sha256:" + std::string(64, 'a');
  const std::vector<Login> saved = {{"one:1,two:1" + pin, "a"}};
  for (const std::string& given :
       {std::string("two:1"), std::string("two:1, one:1"), "one:1" + pin}) {
    CHECK(Ok(ChooseLogin({.server = given}, saved)) == saved[0]);
  }
  for (const std::string& given :
       {std::string("one:1,three:1"), "one:1@sha256:" + std::string(64, 'b')}) {
    CHECK(absl::IsUnauthenticated(ChooseLogin({.server = given}, saved).status()));
  }
}

TEST_CASE("a login is saved for its owner's eyes only") {
  const TempDir folder = Ok(TempDir::Create());
  const Path file = folder.path() / "new/login.json";
  Ok(WriteLogin(file, {"ci:1", "a"}));
  CHECK(Ok(ReadLogin(file)) == Login{"ci:1", "a"});
  CHECK(std::filesystem::status(file).permissions() == static_cast<std::filesystem::perms>(0600));
  Ok(WriteFile(file, "{"));
  CHECK_THAT(ErrorOf(ReadLogin(file)), Has("is damaged"));
}

v1::Job Made(const std::string& name, const std::map<std::string, std::string>& digests) {
  v1::Job job;
  job.set_name(name);
  for (const auto& [path, digest] : digests) {
    v1::File& file = *job.add_outputs();
    file.set_path(path);
    file.set_sha256(digest);
  }
  return job;
}

std::string Placed(const std::vector<v1::Job>& jobs) {
  std::string text;
  for (const PlacedFile& placed : Ok(PlaceOutputs(jobs))) {
    absl::StrAppend(&text, placed.destination, "=", placed.file.sha256(), " ");
  }
  return text;
}

TEST_CASE("jobs' outputs are merged, and those that clash are kept apart") {
  CHECK(Placed({Made("a", {{"d/1", "1"}, {"d/same", "s"}}),
                Made("b", {{"d/2", "2"}, {"d/same", "s"}})}) == "d/1=1 d/same=s d/2=2 ");
  CHECK(Placed({Made("b[x=1]", {{"log", "1"}}), Made("up/b", {{"log", "2"}})}) ==
        "b[x=1]/log=1 up_b/log=2 ");
  CHECK(Placed({Made("a", {{"d", "1"}}), Made("b", {{"d/x", "2"}})}) == "a/d=1 d/x=2 ");
  CHECK(Placed({Made("a", {{"a/x", "1"}, {"x", "2"}}), Made("..", {{"x", "3"}})}) ==
        "a/x=1 a-0/x=2 ..-0/x=3 ");
  for (const char* path : {"../x", "/x", "a/../../x", ""}) {
    CHECK_THAT(ErrorOf(PlaceOutputs({Made("a", {{path, "1"}})})), Has("outside its folder"));
  }
}

// One run whose only job has failed. The first submission, watch and log each lose the connection.
class FlakyRuns : public v1::RunService::Service {
 public:
  static std::string Lines(int first, int last) {
    std::string text;
    for (int i = first; i <= last; ++i) absl::StrAppend(&text, "line ", i, "\n");
    return text;
  }

  static constexpr int kLines = 20000;

  std::vector<std::string> keys() {
    const std::lock_guard lock(mutex_);
    return keys_;
  }

  grpc::Status SubmitRun(ServerContext* /*context*/, const v1::SubmitRunRequest* request,
                         v1::SubmitRunResponse* response) override {
    const std::lock_guard lock(mutex_);
    keys_.push_back(request->idempotency_key());
    response->mutable_run()->set_id(7);
    return keys_.size() == 1 ? Lost() : grpc::Status::OK;
  }

  // A run a page, of five.
  grpc::Status ListRuns(ServerContext* /*context*/, const v1::ListRunsRequest* request,
                        v1::ListRunsResponse* response) override {
    response->add_runs()->set_name(request->page_token() + "x");
    if (request->page_token().size() < 4) response->set_next_page_token(response->runs(0).name());
    return grpc::Status::OK;
  }

  grpc::Status ListJobs(ServerContext* /*context*/, const v1::ListJobsRequest* /*request*/,
                        v1::ListJobsResponse* response) override {
    response->add_jobs()->set_name("b[x=1]");
    return grpc::Status::OK;
  }

  grpc::Status WatchRun(ServerContext* /*context*/, const v1::WatchRunRequest* /*request*/,
                        grpc::ServerWriter<v1::WatchRunResponse>* stream) override {
    v1::WatchRunResponse change;
    v1::Job& job = *change.add_jobs();
    job.set_name("b[x=1]");
    job.set_state(v1::JOB_STATE_QUEUED);
    change.mutable_run()->set_id(7);
    change.mutable_run()->set_state(v1::RUN_STATE_RUNNING);
    stream->Write(change);
    if (!watched_.exchange(true)) return Lost();
    job.set_state(v1::JOB_STATE_FAILED);
    job.set_reason("exit 1");
    job.add_attempts();
    change.mutable_run()->set_state(v1::RUN_STATE_FAILED);
    stream->Write(change);
    return grpc::Status::OK;
  }

  grpc::Status ReadLog(ServerContext* /*context*/, const v1::ReadLogRequest* request,
                       grpc::ServerWriter<v1::ReadLogResponse>* stream) override {
    const int64_t size = std::ssize(log_);
    const int64_t start =
        request->offset() < 0 ? std::max<int64_t>(size + request->offset(), 0) : request->offset();
    for (int64_t offset = start; offset < size; offset += 5000) {
      v1::ReadLogResponse piece;
      piece.set_attempt(1);
      piece.set_offset(offset);
      piece.set_data(log_.substr(offset, 5000));
      stream->Write(piece);
      if (!read_.exchange(true)) return Lost();
    }
    return grpc::Status::OK;
  }

 private:
  static grpc::Status Lost() { return {grpc::StatusCode::UNAVAILABLE, "stopping"}; }

  const std::string log_ = Lines(1, kLines);
  std::mutex mutex_;
  std::vector<std::string> keys_;
  std::atomic<bool> watched_ = false;
  std::atomic<bool> read_ = false;
};

// Answers as a server does that has no keys for cosign.
class OldProvenance final : public v1::ProvenanceService::Service {
 public:
  grpc::Status GetProvenanceKey(ServerContext* /*context*/,
                                const v1::GetProvenanceKeyRequest* /*request*/,
                                v1::GetProvenanceKeyResponse* response) override {
    response->set_key_id("ab");
    return grpc::Status::OK;
  }
};

struct Served {
  Served() {
    int port = 0;
    server = grpc::ServerBuilder()
                 .AddListeningPort("127.0.0.1:0", grpc::InsecureServerCredentials(), &port)
                 .RegisterService(&runs)
                 .RegisterService(&provenance)
                 .BuildAndStart();
    options = {.server = absl::StrCat("127.0.0.1:", port),
               .token_file = folder.path() / "token",
               .run_id = 7};
    testing::PutFile(options.token_file, "secret\n");
  }

  Exit Call(CommandFunction* command) {
    const Fd out_fd = Ok(OpenFile(folder.path() / "out", O_WRONLY | O_CREAT | O_TRUNC));
    const Fd err_fd = Ok(OpenFile(folder.path() / "err", O_WRONLY | O_CREAT | O_TRUNC));
    Console console(out_fd.get(), err_fd.get());
    const Exit exit = Ok(command(options, console));
    out = Ok(ReadFile(folder.path() / "out"));
    err = Ok(ReadFile(folder.path() / "err"));
    return exit;
  }

  const TempDir folder = Ok(TempDir::Create());
  FlakyRuns runs;
  OldProvenance provenance;
  std::unique_ptr<grpc::Server> server;
  Options options;
  std::string out;
  std::string err;
};

TEST_CASE_METHOD(Served, "a submission whose reply was lost is repeated under the same key") {
  options.repository = "r";
  options.file = "ci.yml";
  options.detach = true;
  const auto run = [](const Options& given, Console& console) {
    return RunCommand(given, {}, console);
  };
  CHECK(Call(run) == Exit::kSuccess);
  CHECK(out == "7\n");
  REQUIRE(runs.keys().size() == 2);
  CHECK(runs.keys()[0] == runs.keys()[1]);
}

TEST_CASE_METHOD(Served, "watching outlasts a lost connection, and ends with the failed log") {
  CHECK(Call(WatchCommand) == Exit::kRunFailed);
  CHECK(out.starts_with("run 7: running\nb[x=1]: queued\nb[x=1]: failed: exit 1\n"));
  CHECK_THAT(out, Has("b[x=1] failed\n  exit 1\n  | line 19981\n"));
  CHECK_THAT(out, Has("  | line 20000\n  whole log:  buildctl-ml logs 7 'b[x=1]'\n"));
  CHECK_THAT(err, Has(options.server) && Has("reconnected"));
}

TEST_CASE_METHOD(Served, "JSON lines do not repeat after a lost connection") {
  options.json = true;
  CHECK(Call(WatchCommand) == Exit::kRunFailed);
  CHECK(std::count(out.begin(), out.end(), '\n') == 2);
}

TEST_CASE_METHOD(Served, "a log, or its tail, has no gap or repeat after a lost connection") {
  constexpr int kAll = FlakyRuns::kLines;
  const int lines = GENERATE(-1, 0, 1, 15000, 20000, 20001);
  if (lines >= 0) options.tail = lines;
  CHECK(Call(LogsCommand) == Exit::kSuccess);
  const bool equal = out == FlakyRuns::Lines(lines < 0 ? 1 : std::max(kAll - lines, 0) + 1, kAll);
  CAPTURE(lines, out.size());
  CHECK(equal);
}

TEST_CASE_METHOD(Served, "a dry run is not sent to a server that would promote for real") {
  const Fd out_fd = Ok(OpenFile(folder.path() / "out", O_WRONLY | O_CREAT));
  Console console(out_fd.get(), out_fd.get());
  CHECK_THAT(ErrorOf(PromoteFiles(options, {.destination = "final", .dry_run = true}, {}, console)),
             Has("is too old for --dry-run, so nothing was done"));
}

TEST_CASE_METHOD(Served, "lists follow pages up to their limit") {
  const Server client = Ok(Connect(options));
  CHECK(Ok(client.ListRuns({}, 0)).size() == 5);
  CHECK(Ok(client.ListRuns({}, 3)).back().name() == "xxx");
}

TEST_CASE_METHOD(Served, "a server that is gone, or lacks the call, is named and gives status 3") {
  const absl::Status lacking = Ok(Connect(options)).ListAgents().status();
  server.reset();
  for (const absl::Status& error : {lacking, Connect(options).status()}) {
    CHECK_THAT(ErrorOf(error), Has(options.server));
    CHECK(ExitFor(error) == Exit::kNoServer);
  }
}

}  // namespace
}  // namespace buildml::client
