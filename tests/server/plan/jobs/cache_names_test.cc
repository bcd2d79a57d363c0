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
  CHECK_FALSE(HasCachesPerCell(job, "build[torch=2.9]"));
  job.caches["build"] = "build";
  CHECK_FALSE(HasCachesPerCell(job, "build"));
  CHECK(HasCachesPerCell(job, "build[torch=2.9]"));
  CHECK(HasCachesPerCell(job, "cuda/build"));
  job.shared_caches.insert("build");
  CHECK_FALSE(HasCachesPerCell(job, "build[torch=2.9]"));
}

}  // namespace
}  // namespace buildml::server
