#include "server/plan/jobs/cache_names.h"

#include "tests/support/testing.h"

namespace buildml::server {
namespace {

// Agents may hold caches under a pipeline's bare names, and nothing says what those were given.
TEST_CASE("no cache is kept under its bare name") {
  pipeline::Job job = {.caches = {{"own", "a"}, {"shared", "b"}}, .shared_caches = {"shared"}};
  const auto caches = NameCaches(job, "ci.yml", "build", {});
  REQUIRE(caches.size() == 2);
  for (const auto& [name, path] : caches) {
    CHECK(name.starts_with(path == "a" ? "own@" : "shared@"));
  }
}

TEST_CASE("caches are in the key only for a cell with siblings that keeps its own") {
  pipeline::Job job;
  CHECK(CacheKeyParts(job, "build[torch=2.9]").empty());
  job.caches["build"] = "build";
  CHECK(CacheKeyParts(job, "build").empty());
  CHECK(CacheKeyParts(job, "build[torch=2.9]").size() == 1);
  CHECK(CacheKeyParts(job, "cuda/build") == CacheKeyParts(job, "build[torch=2.8]"));
  job.shared_caches.insert("build");
  CHECK(CacheKeyParts(job, "build[torch=2.9]").empty());
}

}  // namespace
}  // namespace buildml::server
