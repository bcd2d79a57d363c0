#include <algorithm>
#include <string>
#include <vector>

#include "server/storage/s3/bucket.h"
#include "server/storage/s3/signing.h"
#include "server/storage/s3/xml.h"
#include "tests/support/testing.h"

namespace buildml::server {
namespace {

TEST_CASE("a large object is cut into no more parts than S3 allows") {
  const s3::Bucket bucket({.part_size = MiB(5)});
  const int64_t size = GENERATE(int64_t{1}, MiB(5).count(), MiB(5).count() + 1, GiB(64).count());
  const std::vector<s3::Part> parts = bucket.PartsOf(size);
  CHECK(parts.size() <= 10000);
  CHECK(parts.back().offset + parts.back().size == size);
  CHECK(parts.back().size > 0);
  CHECK(parts.front().size >= std::min(size, MiB(5).count()));
}

TEST_CASE("a URL is signed as in the worked example of AWS's reference") {
  const s3::Settings settings = {.bucket = "examplebucket",
                                 .path_style = false,
                                 .access_key_id = "AKIAIOSFODNN7EXAMPLE",
                                 .secret_access_key = "wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY"};
  const std::string url =
      s3::Sign(settings, "https://s3.amazonaws.com",
               {.method = "GET", .key = "test.txt", .lifetime = absl::Hours(24)},
               absl::FromCivil(absl::CivilDay(2013, 5, 24), absl::UTCTimeZone()));
  CHECK(url.starts_with("https://examplebucket.s3.amazonaws.com/test.txt?"));
  CHECK(url.ends_with("=aeeed9bbccd4d02ee5c0109b86d86835f995330da4c265957d157751f604d404"));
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
