#include <string>
#include <utility>
#include <vector>

#include "tests/common/pipeline/fixture.h"
#include "tests/support/testing.h"

namespace buildml::pipeline {
namespace {

Fixture WithVolumes(const std::string& volumes, const std::string& keys = "") {
  return Fixture::OfJob("image: i, run: x, container: {volumes: " + volumes + "}, " + keys);
}

TEST_CASE("a volume is read-only, and its job not cached, unless the job says otherwise") {
  const Job job = WithVolumes(R"(["/a//b/:/z/./y", "/c:/d:rw", "/e:/f:ro"])").JobNamed("a");
  Names found;
  for (const Volume& volume : job.container.volumes) {
    found.push_back(volume.source + " " + volume.target + (volume.writable ? " rw" : ""));
  }
  CHECK(found == Names{"/c /d rw", "/e /f", "/a/b /z/y"});
  CHECK_FALSE(job.cache);
  CHECK(WithVolumes("'/a:/b'", "cache: true").JobNamed("a").cache);
  CHECK(WithVolumes("[]").JobNamed("a").cache);
}

TEST_CASE("a volume that could not be mounted as written is refused") {
  for (const auto& [volumes, error] : std::vector<std::pair<std::string, std::string>>{
           {"/data", "is not /HOST/PATH:/PATH/IN/CONTAINER"},
           {"'/a:/b:z'", "with :ro, :rw or nothing"},
           {"'/a:/b:rw:ro'", "with :ro, :rw or nothing"},
           {"'name:/b'", R"(use "caches")"},
           {"'./a:/b'", "is not an absolute path"},
           {"'/a:b'", "is not an absolute path"},
           {"'/a/../etc:/b'", R"(uses "..")"},
           {"'//.:/b'", "is the top folder"},
           {"'/a:/b,readonly=false'", "cannot be mounted"},
           {"'/a /:/b'", "ends in a space"},
           {"'/a:/buildml/control'", "under /buildml"},
           {"'/a:/proc/sys'", "the engine's own"},
           {"'/a:/workspace/data'", "overlaps the workspace"},
           {"'/a:/root'", "overlaps the cache pip"},
           {"'/a:/run'", "overlaps the secret KEY"},
           {"['/a:/b', '/c:/b/c']", "overlaps another volume"},
       }) {
    CAPTURE(volumes);
    CHECK_THAT(
        WithVolumes(volumes, "caches: {pip: /root/pip}, secrets: [{name: KEY, file: /run/k}]")
            .Errors(),
        testing::Has("container.volumes: ") && testing::Has(error));
  }
}

}  // namespace
}  // namespace buildml::pipeline
