#include "agent/state/job_log.h"

#include <random>

#include "absl/strings/match.h"
#include "tests/support/testing.h"

namespace buildml::agent {
namespace {

using testing::ErrorOf;
using testing::Has;
using testing::Ok;

TEST_CASE("notes get lines of their own among raw bytes, whichever process writes them") {
  const TempDir folder = Ok(TempDir::Create());
  const Path path = folder.path() / "log";
  JobLog agent(path, Bytes(0), [] {});
  JobLog supervisor(path, Bytes(0), [] {});
  agent.WriteNote("first");
  supervisor.Write("\xff\r50%");
  Ok(supervisor.Finish());
  agent.WriteNote("two\nlines");
  CHECK(Ok(ReadFile(path)) == "buildml: first\n\xff\r50%\nbuildml: two\nbuildml: lines\n");
}

TEST_CASE("a log stays within its limit, and is whole or keeps its start and its end") {
  constexpr int64_t kLimit = 4000;
  const TempDir folder = Ok(TempDir::Create());
  std::mt19937 random(7);
  for (const size_t size : {0, 2700, 3000, 3744, 3745, 4001, 5000, 100000}) {
    CAPTURE(size);
    const Path path = folder.path() / std::to_string(size);
    std::string written;
    JobLog log(path, Bytes(kLimit), [] {});
    while (written.size() < size) {
      std::string piece(std::min<size_t>(1 + random() % 1500, size - written.size()), ' ');
      for (char& c : piece) c = static_cast<char>('A' + random() % 26);
      log.Write(piece);
      written += piece;
    }
    Ok(log.Finish());
    const std::string kept = Ok(ReadFile(path));
    CHECK(std::ssize(kept) <= kLimit);
    if (size <= 3744) {
      CHECK(kept == written);
      continue;
    }
    CHECK(absl::StartsWith(kept, written.substr(0, 2700)));
    CHECK(absl::EndsWith(kept, written.substr(size - 1000)));
    CHECK_THAT(kept, Has("past its limit") && Has("left out here"));
  }
}

TEST_CASE("a log that cannot be written says so at its end") {
  JobLog log("/dev/full", Bytes(0), [] {});
  log.Write("lost");
  CHECK_THAT(ErrorOf(log.Finish()), Has("No space left"));
}

}  // namespace
}  // namespace buildml::agent
