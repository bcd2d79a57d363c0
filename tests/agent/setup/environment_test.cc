#include "agent/setup/environment.h"

#include "tests/support/testing.h"

namespace buildml::agent {
namespace {

using testing::ErrorOf;
using testing::Has;
using testing::Ok;

TEST_CASE("places and variables that cannot work are refused") {
  Job job = {.folder = AttemptFolder("/state/a")};
  job.launch.set_workdir("/job/src");
  CHECK_THAT(ErrorOf(PlaceCache(job, HostView(), "/root/.ccache")), Has("absolute"));
  const JobView& view = ContainerView();
  CHECK(Ok(PlaceCache(job, view, "/root/.ccache/")).workspace_path().empty());
  CHECK(Ok(PlaceCache(job, view, "/job/src//build")).workspace_path() == "build");
  CHECK(Ok(PlaceCache(job, view, "./build")).target() == "/job/src/build");
  for (const char* path : {".", "/job", "/", "../x", "/a:ro", "/buildml/control"}) {
    CAPTURE(path);
    CHECK(absl::IsInvalidArgument(PlaceCache(job, view, path).status()));
  }
  CHECK_THAT(ErrorOf(JobVariables(job, view, {{"A;B", "1"}})), Has("needs a name"));
  CHECK_THAT(ErrorOf(JobVariables(job, view, {{"A", std::string(1 << 17, 'x')}})), Has("128 KiB"));
}

}  // namespace
}  // namespace buildml::agent
