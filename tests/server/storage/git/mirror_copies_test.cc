// When a mirror is copied to the bucket by whoever stores source in it.

#include "server/storage/git/mirrors.h"
#include "tests/support/testing.h"

namespace buildml::server {
namespace {

using testing::Ok;

struct CopiedMirror {
  CopiedMirror() {
    Ok(mirrors.Init());
    mirrors.CopyWith([this](const std::string& mirror) {
      CHECK(mirror == name);
      ++copies;
      return bucket;
    });
    Ok(repository.Git({"fast-import", "--quiet"},
                      {.input = "commit refs/heads/main\ncommitter A <a@example.com> 1700000000 "
                                "+0000\ndata 0\n\n"}));
    commit = Ok(repository.GitLines({"rev-parse", "refs/heads/main"}))[0];
  }

  TempDir folder = Ok(TempDir::Create());
  Mirrors mirrors{folder.path()};
  const std::string name = Mirrors::MirrorOf("copied");
  const git::Repository repository = Ok(git::Repository::OpenMirror(folder.path() / name));
  std::string commit;
  absl::Status bucket;
  int copies = 0;
};

TEST_CASE_METHOD(CopiedMirror, "a commit counts as kept only once the bucket has it") {
  bucket = absl::UnavailableError("the bucket is down");
  CHECK(absl::IsUnavailable(mirrors.Keep(name, {commit})));
  // The ref is there by now, and that must not be taken for enough.
  CHECK(absl::IsUnavailable(mirrors.Keep(name, {commit})));
  bucket = absl::OkStatus();
  Ok(mirrors.Keep(name, {commit}));
  CHECK(copies == 3);
  Ok(mirrors.Keep(name, {commit}));
  Ok(mirrors.WithLock("another lock", nullptr, [] { return absl::OkStatus(); }));
  CHECK(copies == 3);
}

TEST_CASE_METHOD(CopiedMirror, "a copy that overlaps a write does not stand for it") {
  Ok(mirrors.Keep(name, {commit}));
  Ok(mirrors.WithLock(name, nullptr, [this] { return mirrors.Keep(name, {commit}); }));
  CHECK(copies == 3);
}

}  // namespace
}  // namespace buildml::server
