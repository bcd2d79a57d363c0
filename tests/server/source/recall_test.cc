#include "server/source/mirrors.h"
#include "tests/support/testing.h"

namespace buildml::server {
namespace {

using testing::Ok;

TEST_CASE("An answer about a mirror is remembered until the mirror is written") {
  const TempDir folder = Ok(TempDir::Create());
  Ok(git::Repository::OpenMirror(folder.path() / "remote"));
  const Mirrors::Remote remote = Mirrors::Remote::OfUrl((folder.path() / "remote").string());
  Mirrors mirrors(folder.path() / "mirrors", {});
  Ok(mirrors.Init());
  Ok(mirrors.Update(remote, "", nullptr));

  int asked = 0;
  const auto count = [&asked](const git::Repository&) { return std::to_string(++asked); };
  const auto fail = [](const git::Repository&) { return absl::UnknownError("git failed"); };
  CHECK_FALSE(mirrors.Recall(remote.mirror, "a", fail).ok());
  CHECK(Ok(mirrors.Recall(remote.mirror, "a", count)) == "1");
  CHECK(Ok(mirrors.Recall(remote.mirror, "b", count)) == "2");
  CHECK(Ok(mirrors.Recall(remote.mirror, "a", count)) == "1");
  Ok(mirrors.Update(remote, "", nullptr));
  CHECK(Ok(mirrors.Recall(remote.mirror, "a", count)) == "3");
}

}  // namespace
}  // namespace buildml::server
