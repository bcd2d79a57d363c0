#include "agent/cluster/kube/watcher.h"

#include <deque>
#include <nlohmann/json.hpp>
#include <vector>

#include "absl/strings/str_cat.h"
#include "common/base/clock.h"
#include "common/http_server/http_server.h"
#include "tests/support/testing.h"

namespace buildml::agent::kube {
namespace {

using server::HttpReply;
using server::HttpRequest;
using testing::Has;
using testing::Ok;
using Lines = std::vector<std::string>;

std::string Object(const std::string& name, const std::string& version) {
  return absl::StrCat(R"({"metadata":{"name":")", name, R"(","resourceVersion":")", version,
                      "\"}}");
}

std::string Event(const std::string& type, const std::string& object) {
  return absl::StrCat(R"({"type":")", type, R"(","object":)", object, "}\n");
}

std::string StatusObject(int code, const std::string& reason, const std::string& message) {
  return nlohmann::json(
             {{"kind", "Status"}, {"code", code}, {"reason", reason}, {"message", message}})
      .dump();
}

HttpReply Page(const std::string& version, const std::string& items, const std::string& next = "") {
  return {.body = absl::StrCat(R"({"metadata":{"resourceVersion":")", version, R"(","continue":")",
                               next, R"("},"items":[)", items, "]}")};
}

// An API server that gives prepared replies in turn, and a watcher of it.
class Scripted {
 public:
  Scripted() {
    SetToken("first\n");
    const auto handle = [this](const HttpRequest& request) {
      const absl::MutexLock lock(&mutex_);
      last_ = request;
      if (replies_.empty()) return HttpReply{.status = 500};
      HttpReply reply = replies_.front();
      replies_.pop_front();
      return reply;
    };
    server_ =
        Ok(server::HttpServer::Start({.host = "127.0.0.1"}, {{.path = "/pods", .handle = handle}}));
    api.emplace(ApiAccess{.url = absl::StrCat("http://127.0.0.1:", server_->port()),
                          .token_file = folder_.path() / "token"},
                1000);
    watcher_.emplace(
        *api, "/pods",
        Watcher::Handlers{
            .on_object =
                [this](const nlohmann::json& object, bool deleted) {
                  seen_.push_back((deleted ? "-" : "+") + MetadataText(object, "name"));
                },
            .on_listed =
                [this](const auto& names) {
                  seen_.push_back(absl::StrCat("listed ", names.size()));
                },
            .on_problem =
                [this](const std::string& problem) { seen_.push_back("problem: " + problem); }});
  }

  void SetToken(const std::string& text) { testing::PutFile(folder_.path() / "token", text); }

  void Prepare(std::deque<HttpReply> replies) {
    const absl::MutexLock lock(&mutex_);
    replies_ = std::move(replies);
  }

  // What the handlers are told during one step with these replies.
  Lines Step(std::deque<HttpReply> replies) {
    Prepare(std::move(replies));
    watcher_->Step(stop);
    return std::exchange(seen_, {});
  }

  HttpRequest last() {
    const absl::MutexLock lock(&mutex_);
    return last_;
  }

  ApiReply Get() { return api->Call({.path = "/pods", .urgent = true}, connections_, stop); }

  std::optional<ApiClient> api;
  Interrupt stop;

 private:
  TempDir folder_ = Ok(TempDir::Create());
  absl::Mutex mutex_;
  std::deque<HttpReply> replies_ ABSL_GUARDED_BY(mutex_);
  HttpRequest last_ ABSL_GUARDED_BY(mutex_);
  std::unique_ptr<server::HttpServer> server_;
  std::optional<Watcher> watcher_;
  http::KeptConnections connections_;
  Lines seen_;
};

TEST_CASE("a list is read in pages at the most recent version, and a watch goes on from it") {
  Scripted api;
  CHECK(api.Step({Page("7", Object("a", "1"), "x+/="), Page("7", Object("b", "9"))}) ==
        Lines{"+a", "+b", "listed 2"});
  CHECK(api.last().Query("continue") == "x+/=");
  CHECK_FALSE(api.last().query.contains("resourceVersion"));

  const std::string events = Event("MODIFIED", Object("a", "z")) +
                             Event("DELETED", Object("b", "y")) +
                             Event("BOOKMARK", Object("", "x"));
  CHECK(api.Step({{.body = events + R"({"type":"ADDED","object":{"meta)"}}) == Lines{"+a", "-b"});
  CHECK(api.last().Query("resourceVersion") == "7");
  CHECK(api.last().Query("allowWatchBookmarks") == "true");
  CHECK_FALSE(api.last().Query("timeoutSeconds").empty());

  CHECK(api.Step({HttpReply()}).empty());
  CHECK(api.last().Query("resourceVersion") == "x");
}

TEST_CASE("a watch that is out of history leads to a new list, and is no problem") {
  const std::string gone = StatusObject(410, "Expired", "too old resource version: 1 (5)");
  const std::string ahead =
      StatusObject(504, "Timeout", "Too large resource version: 9, current: 5");
  for (const HttpReply& reply : std::vector<HttpReply>{{.status = 410, .body = gone},
                                                       {.body = Event("ERROR", gone)},
                                                       {.body = Event("ERROR", ahead)}}) {
    Scripted api;
    api.Step({Page("1", Object("a", "1"))});
    CHECK(api.Step({reply}).empty());
    CHECK(api.Step({Page("5", "")}) == Lines{"listed 0"});
    CHECK(api.last().Query("watch").empty());
  }
}

TEST_CASE("a list whose next page has expired starts again, and is not taken for whole") {
  Scripted api;
  CHECK(api.Step({Page("1", Object("a", "1"), "more"), {.status = 410}}) == Lines{"+a"});
  CHECK(api.Step({Page("2", Object("b", "2"))}) == Lines{"+b", "listed 1"});
  CHECK(api.last().Query("continue").empty());
}

TEST_CASE("a watch that fails is a problem until one works, and loses no event") {
  Scripted api;
  CHECK(api.Step({{.body = "<html>"}}) ==
        Lines{"problem: the API server sent something that is not a list"});
  CHECK(api.Step({Page("1", "")}) == Lines{"listed 0", "problem: "});
  const HttpReply refusal = {.status = 403, .body = StatusObject(403, "Forbidden", "no\x1b")};
  CHECK(api.Step({refusal}) == Lines{"problem: no\\x1b"});
  CHECK(api.Step({refusal}).empty());
  CHECK(api.Step({{.status = 401}}) == Lines{"problem: the API server answered 401 \"\""});
  CHECK(api.Step({HttpReply()}) == Lines{"problem: "});
  CHECK(api.last().Query("resourceVersion") == "1");
  CHECK(api.last().Query("timeoutSeconds") == "1");

  CHECK(api.Step({{.body = "nonsense\n"}}).size() == 1);
  CHECK(api.Step({Page("3", "")}) == Lines{"listed 0", "problem: "});
}

TEST_CASE("events may be cut anywhere, and one past the limit fails the watch") {
  int count = 0;
  WatchStream stream("1", [&count](const nlohmann::json&, bool) { ++count; });
  for (const char byte :
       Event("ADDED", Object("a", "2")) + "\r\n" + Event("ADDED", Object("b", "3"))) {
    REQUIRE(stream.Take({&byte, 1}));
  }
  CHECK(count == 2);
  CHECK(stream.Take(std::string(kLargestWatchEvent.count(), ' ')));
  CHECK_FALSE(stream.Take(" "));
  CHECK_THAT(stream.failure()->message, Has("larger than"));
  CHECK(stream.version() == "3");
}

TEST_CASE("each call has the token of the moment, and all share a connection") {
  Scripted api;
  api.Prepare({HttpReply(), HttpReply()});
  CHECK(api.Get().ok());
  const HttpRequest first = api.last();
  CHECK(first.Header("authorization") == "Bearer first");
  api.SetToken("second");
  CHECK(api.Get().ok());
  CHECK(api.last().Header("authorization") == "Bearer second");
  CHECK(api.last().peer == first.peer);
}

TEST_CASE("failures are told apart by Kubernetes' reasons") {
  Scripted api;
  api.Prepare(
      {{.status = 409, .body = StatusObject(409, "AlreadyExists", "")},
       {.status = 409, .body = StatusObject(409, "Conflict", "the quota has been modified")},
       {.status = 404, .body = "no such route"},
       {.status = 504}});
  CHECK(api.Get().already_exists());
  CHECK_FALSE(api.Get().already_exists());
  const ApiReply proxy = api.Get();
  CHECK_FALSE(proxy.not_found());
  CHECK_THAT(proxy.message, Has("404 \"no such route\""));
  CHECK(api.Get().is_inconclusive());
  CHECK(api.api->CallCounts() == std::map<int, int64_t>{{404, 1}, {409, 2}, {504, 1}});
}

TEST_CASE("a 429 holds back even an urgent call for as long as it asks") {
  Scripted api;
  api.Prepare({{.status = 429, .headers = {{"Retry-After", "1"}}}, HttpReply()});
  const absl::Time start = SteadyNow();
  CHECK(api.Get().code == 429);
  CHECK(api.Get().ok());
  CHECK(SteadyNow() - start >= absl::Seconds(1));
}

TEST_CASE("the pacer allows a second's calls at once, and no burst after a pause") {
  const absl::Time now = absl::UnixEpoch();
  CallPacer pacer(10);
  for (int i = 0; i < 10; ++i) CHECK(pacer.Reserve(now) == now);
  CHECK(pacer.Reserve(now) == now + absl::Milliseconds(100));
  const absl::Time later = now + absl::Minutes(1);
  pacer.Pause(later);
  CHECK(pacer.Reserve(now) == later);
  CHECK(pacer.Reserve(now) == later + absl::Milliseconds(100));
}

}  // namespace
}  // namespace buildml::agent::kube
