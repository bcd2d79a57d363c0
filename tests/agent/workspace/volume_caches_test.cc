#include "agent/workspace/volume_caches.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <filesystem>

#include "absl/time/clock.h"
#include "agent/os/files.h"
#include "common/api/cache_folder.h"
#include "tests/support/testing.h"

namespace buildml::agent {
namespace {

using testing::Ok;
using testing::PutFile;

struct CacheVolume {
  static v1::HostCache Cache(const std::string& scope, const std::string& repository = "kernels") {
    v1::HostCache cache;
    cache.set_repository(repository);
    cache.set_scope(scope);
    cache.set_name("build");
    return cache;
  }
  static void Age(const Path& path, int days) {
    const timespec time = absl::ToTimespec(absl::Now() - absl::Hours(24 * days));
    const std::array times = {time, time};
    REQUIRE(utimensat(AT_FDCWD, path.c_str(), times.data(), 0) == 0);
  }

  VolumeCaches Pod() const {
    return VolumeCaches(root.path(), absl::ZeroDuration(),
                        [this](const Path&) { return is_full(); });
  }
  // Runs a job that leaves a file in its copy, and returns that copy.
  Path Fill(const std::string& scope, int days_ago = 0) const {
    Path folder = Ok(Pod().Acquire(Cache(scope), 0, never)).folder;
    PutFile(folder / "file", scope);
    Age(folder.string() + ".lock", days_ago);
    return folder;
  }

  TempDir root = Ok(TempDir::Create());
  Cancelled never = [] { return false; };
  std::function<bool()> is_full = never;
};

TEST_CASE_METHOD(CacheVolume, "a new copy in a volume starts from the protected scope's") {
  const Path trusted = Fill("protected");
  PutFile(trusted / "deep/er/tool", "tool", 0755);
  Age(trusted / "deep/er/tool", 3);
  PutFile(root.path() / "private/file", "private");
  Ok(MakeSymlink(root.path() / "private", trusted / "link"));
  REQUIRE(mkfifo((trusted / "pipe").c_str(), 0600) == 0);

  VolumeCaches pod = Pod();
  const NamedCaches::Copy copy = Ok(pod.Acquire(Cache("fork:1"), 0, never));
  CHECK(copy.origin == NamedCaches::Origin::kProtectedScope);
  CHECK(Ok(ListFolder(copy.folder)) == std::vector<std::string>{"deep", "file", "link"});
  CHECK(std::filesystem::is_symlink(copy.folder / "link"));
  CHECK(Ok(ReadFile(copy.folder / "deep/er/tool")) == "tool");
  CHECK(InspectFile(copy.folder / "deep/er/tool")->executable);
  CHECK(LastUse(copy.folder / "deep/er/tool") == LastUse(trusted / "deep/er/tool"));
  PutFile(copy.folder / "file", "changed");
  CHECK(Ok(ReadFile(trusted / "file")) == "protected");
  CHECK(Ok(Pod().Acquire(Cache("protected"), 0, never)).origin == NamedCaches::Origin::kKept);
}

TEST_CASE_METHOD(CacheVolume, "no copy in a volume starts from another scope's or repository's") {
  Fill("fork:1");
  CHECK(Ok(Pod().Acquire(Cache("protected"), 0, never)).origin == NamedCaches::Origin::kEmpty);
  Fill("protected");
  CHECK(Ok(Pod().Acquire(Cache("fork:1", "other"), 0, never)).origin ==
        NamedCaches::Origin::kEmpty);
}

TEST_CASE_METHOD(CacheVolume, "a copy that a Pod has is neither taken nor read by another") {
  Fill("protected");
  VolumeCaches first = Pod();
  Ok(first.Acquire(Cache("protected"), 0, never));
  CHECK(absl::IsUnavailable(Pod().Acquire(Cache("protected"), 0, never).status()));
  CHECK(absl::IsCancelled(Pod().Acquire(Cache("protected"), 0, [] { return true; }).status()));
  CHECK(Ok(Pod().Acquire(Cache("protected"), 1, never)).origin == NamedCaches::Origin::kEmpty);
}

TEST_CASE_METHOD(CacheVolume,
                 "a sweep deletes old copies, and the oldest when the volume is full") {
  const Path expired = Fill("expired", 31);
  const Path old = Fill("old", 20);
  const Path recent = Fill("recent", 1);
  const Path held = Fill("held");
  VolumeCaches pod = Pod();
  Ok(pod.Acquire(Cache("held"), 0, never));
  Age(held.string() + ".lock", 40);
  PutFile(root.path() / "theirs/0/file", "");
  Age(root.path() / "theirs/0", 40);

  const absl::Duration retention = absl::Hours(30 * 24);
  Pod().Sweep(retention, never);
  CHECK(Ok(ListFolder(expired)).empty());
  is_full = [&old] { return Exists(old / "file"); };
  Pod().Sweep(retention, never);
  CHECK(Exists(old / "file"));

  Age(root.path() / "buildml-swept", 1);
  Age(expired, 2);
  Pod().Sweep(retention, never);
  CHECK_FALSE(Exists(expired.parent_path()));
  CHECK(Ok(ListFolder(old)).empty());
  CHECK(Exists(recent / "file"));
  CHECK(Exists(held / "file"));
  CHECK(Exists(root.path() / "theirs/0/file"));
  CHECK_FALSE(Exists(root.path() / "buildml-trash"));
}

}  // namespace
}  // namespace buildml::agent
