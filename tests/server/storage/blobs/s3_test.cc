#include <fcntl.h>

#include <algorithm>
#include <atomic>
#include <latch>
#include <string>
#include <thread>
#include <vector>

#include "absl/time/clock.h"
#include "server/storage/blobs/s3_backend.h"
#include "server/storage/s3/bucket.h"
#include "server/storage/s3/signing.h"
#include "server/storage/s3/xml.h"
#include "tests/common/registry/stand_in.h"
#include "tests/support/testing.h"

namespace buildml::server {
namespace {

s3::Settings BucketAt(const registry::StandIn& service) {
  struct FixedKeys : s3::KeySource {
    absl::StatusOr<s3::Keys> Get(const std::function<bool()>&) override { return s3::Keys(); }
  };
  return {.endpoint = "http://" + service.host(),
          .bucket = "builds",
          .keys = std::make_shared<FixedKeys>()};
}

TEST_CASE("a large object is cut into no more parts than S3 allows") {
  const s3::Bucket bucket({.part_size = MiB(5)});
  const int64_t size = GENERATE(int64_t{1}, MiB(5).count(), MiB(5).count() + 1, GiB(64).count());
  const std::vector<s3::Part> parts = bucket.PartsOf(size);
  CHECK(parts.size() <= 10000);
  CHECK(parts.back().offset + parts.back().size == size);
  CHECK(parts.back().size > 0);
  CHECK(parts.front().size >= std::min(size, MiB(5).count()));
}

TEST_CASE("a service that asks for a long pause is not called again before its end") {
  const registry::StandIn service(registry::Reply(503, "Retry-After: 600"));
  S3Backend backend(BucketAt(service));
  for (const char digit : {'a', 'b'}) {
    CHECK(absl::IsUnavailable(backend.Stat(std::string(64, digit)).status()));
  }
  CHECK(service.requests().size() == 1);
}

TEST_CASE("during an outage one caller waits for the service, and the others are told at once") {
  const std::string sha256(64, 'a');
  std::atomic<bool> is_silent = false;
  std::atomic<bool> is_called = false;
  std::latch answer(1);
  const registry::StandIn service([&](const std::string&) {
    if (is_silent) {
      is_called = true;
      answer.wait();
    }
    return registry::Reply(is_silent ? 404 : 503);
  });
  S3Backend backend(BucketAt(service));
  const absl::Status outage = backend.Stat(sha256).status();
  REQUIRE(absl::IsUnavailable(outage));

  is_silent = true;
  std::thread first([&] {
    while (!is_called && !backend.Stat(sha256).ok()) absl::SleepFor(absl::Milliseconds(20));
  });
  while (!is_called) absl::SleepFor(absl::Milliseconds(5));
  CHECK(backend.Stat(sha256).status() == outage);
  answer.count_down();
  first.join();
  CHECK(absl::IsNotFound(backend.Stat(sha256).status()));
}

TEST_CASE("a URL is signed as in the worked example of AWS's reference") {
  const s3::Settings settings = {.bucket = "examplebucket", .path_style = false};
  const s3::Keys keys = {"AKIAIOSFODNN7EXAMPLE", "wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY"};
  const std::string url =
      s3::Sign(settings, keys, "https://s3.amazonaws.com",
               {.method = "GET", .key = "test.txt", .lifetime = absl::Hours(24)},
               absl::FromCivil(absl::CivilDay(2013, 5, 24), absl::UTCTimeZone()));
  CHECK(url.starts_with("https://examplebucket.s3.amazonaws.com/test.txt?"));
  CHECK(url.ends_with("=aeeed9bbccd4d02ee5c0109b86d86835f995330da4c265957d157751f604d404"));
}

TEST_CASE("an object goes with its digest, which is signed as AWS demands") {
  const registry::StandIn service(registry::Reply(200, "ETag: \"2\""));
  const s3::Bucket bucket(BucketAt(service));
  const TempDir folder = testing::Ok(TempDir::Create());
  testing::PutFile(folder.path() / "file", "abc, and more");
  const Fd file = testing::Ok(OpenFile(folder.path() / "file", O_RDONLY));
  testing::Ok(bucket.Put("key", "abc"));
  testing::Ok(bucket.PutFile("key", file.get(), 3));
  testing::Ok(bucket.PutIf("key", "abc", "\"1\"", absl::Minutes(1)));
  const std::vector<std::string> requests = service.requests();
  REQUIRE(requests.size() == 3);
  for (const std::string& request : requests) {
    CHECK_THAT(request, testing::Has("content-md5: kAFQmDzST7DWlj99KOF/cg=="));
    CHECK_THAT(request, testing::Has("X-Amz-SignedHeaders=content-md5%3Bhost"));
  }
  CHECK_THAT(requests[2], testing::Has("%3Bhost%3Bif-match"));
  CHECK_THAT(requests[2], testing::Has("if-match: \"1\""));
}

TEST_CASE("text stays text in S3's XML, and elements keep their order") {
  const std::string xml =
      s3::WriteXml({.name = "List", .children = {{"B", "\"<&>\""}, {"A", "1"}, {"B", "2"}}});
  CHECK_THAT(xml, testing::Has("<List><B>&quot;&lt;&amp;&gt;&quot;</B><A>1</A><B>2</B></List>"));
  CHECK(testing::Ok(s3::ParseXml(xml)).Text("B") == "\"<&>\"");
  CHECK(absl::IsUnavailable(s3::ParseXml("<List>").status()));
}

}  // namespace
}  // namespace buildml::server
