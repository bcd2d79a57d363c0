#include "agent/os/files.h"

#include <sys/file.h>
#include <unistd.h>

#include <atomic>
#include <thread>

#include "common/base/subprocess.h"
#include "tests/support/deep_tree.h"
#include "tests/support/testing.h"

namespace buildml::agent {
namespace {

using testing::Ok;

TEST_CASE("disk use and owners are found at any depth, unless that is cancelled") {
  const TempDir top = Ok(TempDir::Create());
  const Fd deepest = testing::NestFolders(top.path(), std::string(20, 'n'), 300);
  const Bytes folders = DiskUse(top.path());
  testing::PutFileIn(deepest, "leaf", std::string(MiB(1).count(), 'x'));
  REQUIRE(linkat(deepest.get(), "leaf", deepest.get(), "twin", 0) == 0);
  CHECK(DiskUse(top.path()) - folders >= MiB(1));
  CHECK(DiskUse(top.path()) - folders < MiB(2));
  CHECK(OwnsTree(top.path(), {}));
  CHECK_FALSE(CountDiskUse(top.path(), [] { return true; }).has_value());
  CHECK_FALSE(OwnsTree(top.path(), [] { return true; }));
}

TEST_CASE("looking at a lock leaves it free, while other threads start programs") {
  const TempDir folder = Ok(TempDir::Create());
  const Path file = folder.path() / "lock";
  CHECK_FALSE(IsLocked(file));
  Fd lock = Ok(LockFile(file));
  CHECK(IsLocked(file));
  lock.Close();

  std::atomic<bool> done = false;
  std::thread starter([&done] {
    for (int i = 0; i < 50; ++i) Run({.argv = {"true"}}).IgnoreError();
    done = true;
  });
  const Fd ours = Ok(OpenToRead(file));
  int refusals = 0;
  while (!done) {
    refusals += IsLocked(file) || flock(ours.get(), LOCK_EX | LOCK_NB) != 0 ? 1 : 0;
    flock(ours.get(), LOCK_UN);
  }
  starter.join();
  CHECK(refusals == 0);
}

}  // namespace
}  // namespace buildml::agent
