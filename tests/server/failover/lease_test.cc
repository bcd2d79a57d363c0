#include "server/failover/lease.h"

#include <atomic>
#include <memory>
#include <string>

#include "tests/common/registry/stand_in.h"
#include "tests/support/testing.h"

namespace buildml::server::failover {
namespace {

using testing::ErrorOf;
using testing::Has;
using testing::Ok;

// A service that keeps one object, whatever its key.
struct OneObject {
  struct NoKeys : s3::KeySource {
    absl::StatusOr<s3::Keys> Get(const std::function<bool()>&) override { return s3::Keys(); }
  };

  std::string Answer(const std::string& request) {
    const auto etag = [this] { return absl::StrCat("\"", writes.load(), "\""); };
    if (request.starts_with("GET")) return registry::Reply(200, "ETag: " + etag(), bytes);
    if (request.starts_with("DELETE")) return registry::Reply(204);
    const std::string condition = writes == 0 ? "if-none-match: *" : "if-match: " + etag();
    if (!absl::StrContains(request, condition) || (writes > 0 && refuses_quotes)) {
      return registry::Reply(412);
    }
    bytes = request.substr(request.find("\r\n\r\n") + 4);
    ++writes;
    return writes == lost_answer ? "" : registry::Reply(200, "ETag: " + etag());
  }

  s3::Settings Settings() const {
    return {.endpoint = "http://" + service.host(),
            .bucket = "builds",
            .keys = std::make_shared<NoKeys>()};
  }
  absl::Status Probe() const {
    return CheckConditionalWrites(s3::Bucket(Settings()), absl::Minutes(1), true);
  }

  std::atomic<bool> refuses_quotes = false;
  // The number of the write that takes effect and gets no answer.
  std::atomic<int> lost_answer = 0;
  std::atomic<int> writes = 0;
  std::string bytes;
  registry::StandIn service{[this](const std::string& request) { return Answer(request); }};
};

TEST_CASE_METHOD(OneObject, "a service must take the ETag that it gave") {
  SECTION("it does") { Ok(Probe()); }
  SECTION("it does not") {
    refuses_quotes = true;
    CHECK_THAT(ErrorOf(Probe()), Has("it refuses an If-Match"));
  }
  SECTION("an answer is lost, which says nothing of the service") {
    lost_answer = 2;
    CHECK(absl::IsAborted(Probe()));
  }
}

TEST_CASE_METHOD(OneObject, "a holder keeps its lease when a renewal's answer is lost") {
  lost_answer = 2;
  const std::unique_ptr<Lease> lease =
      Ok(Lease::Take(Settings(), {.term = 1, .process = "p", .duration = absl::Hours(1)}, ""));
  Ok(lease->Write());
  CHECK(writes == 3);
  CHECK(Ok(ParseLease(Ok(s3::Bucket(Settings()).Get("owner")))) == lease->record());
}

}  // namespace
}  // namespace buildml::server::failover
