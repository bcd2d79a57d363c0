#include "agent/runners/supervisor/disk_guard.h"

#include <string>

#include "tests/support/testing.h"

namespace buildml::agent {
namespace {

TEST_CASE("a count of a job's files that is cut short gives no verdict, and is made again") {
  const TempDir top = testing::Ok(TempDir::Create());
  Job job = {.folder = AttemptFolder(top.path())};
  job.assignment.mutable_grant()->set_disk_bytes(KiB(64).count());
  testing::PutFile(job.folder.workspace() / "large", std::string(KiB(128).count(), 'x'));
  DiskGuard guard(job);
  CHECK_FALSE(guard.Check([] { return true; }).has_value());
  const auto failure = guard.Check([] { return false; });
  REQUIRE(failure.has_value());
  CHECK(failure->failure() == v1::FAILURE_KIND_DISK_LIMIT);
}

}  // namespace
}  // namespace buildml::agent
