#include "server/storage/git/stall.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <future>

#include "absl/time/clock.h"
#include "tests/support/testing.h"

namespace buildml::server {
namespace {

constexpr absl::Duration kShortLimit = absl::Seconds(1);

TEST_CASE("a program that receives goes on for any time, though it prints nothing") {
  const TempDir folder = testing::Ok(TempDir::Create());
  const Path wire = folder.path() / "wire";
  REQUIRE(mkfifo(wire.c_str(), 0600) == 0);
  Fd sender = testing::Ok(OpenFile(wire, O_RDWR));
  auto ended = std::async(std::launch::async, [&] {
    return RunUnlessStalled({.argv = {"sh", "-c", R"(cat "$0" | cat >/dev/null)", wire}},
                            kShortLimit, folder.path(), nullptr);
  });
  for (int i = 0; i < 150; ++i) {
    testing::Ok(WriteAll(sender.get(), "x"));
    absl::SleepFor(kShortLimit / 50);
  }
  sender.Close();
  testing::Ok(ended.get());
}

TEST_CASE("a program that computes goes on, and one that waits is ended") {
  const TempDir folder = testing::Ok(TempDir::Create());
  const auto run = [&folder](const std::string& script) {
    return RunUnlessStalled({.argv = {"bash", "-c", script}}, kShortLimit, folder.path(), nullptr);
  };
  testing::Ok(run("while ((SECONDS < 3)); do :; done"));
  CHECK(absl::IsDeadlineExceeded(run("echo begun >&2; sleep 600")));
  CHECK(testing::ErrorOf(run("echo broken >&2; exit 1")) == "broken");
}

}  // namespace
}  // namespace buildml::server
