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

TEST_CASE("a program that is stopped can tidy up, and only a silent one gives way") {
  const TempDir folder = testing::Ok(TempDir::Create());
  const Path lock = folder.path() / "lock";
  const auto run = [&](const std::string& first, const std::function<bool()>& cancelled) {
    const std::string script = first + R"(; trap 'rm "$0"; exit' TERM; : >"$0"; sleep 600 & wait)";
    return RunUnlessStalled({.argv = {"sh", "-c", script, lock}}, absl::Hours(1), folder.path(),
                            cancelled, [&lock] { return Exists(lock); });
  };
  CHECK(absl::IsAborted(run("true", nullptr)));
  CHECK_FALSE(Exists(lock));
  int polls = 0;
  CHECK(absl::IsCancelled(run("echo begun >&2", [&] { return Exists(lock) && ++polls > 2; })));
  CHECK_FALSE(Exists(lock));
}

}  // namespace
}  // namespace buildml::server
