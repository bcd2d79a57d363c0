#include "agent/state/job_log.h"

#include <random>

#include "absl/strings/match.h"
#include "common/api/log_times.h"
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

TEST_CASE("a position finds its bytes and their time, also in a log that is past its limit") {
  const TempDir root = Ok(TempDir::Create());
  const AttemptFolder folder(root.path());
  v1::Assignment assignment;
  assignment.set_max_log_bytes(4000);
  JobLog log(folder, assignment, [] {});
  std::vector<int64_t> positions;
  for (const std::string& part : {std::string("first\n"), std::string(5000, 'a'),
                                  std::string(5000, 'b'), std::string("\nlast\n")}) {
    positions.push_back(log.Position());
    log.Write(part);
  }
  Ok(log.Finish());
  const std::string text = Ok(ReadFile(folder.log()));
  CHECK(text.substr(log.OffsetOf(positions[1]) - 1, 2) == "\na");
  CHECK(text.substr(log.OffsetOf(positions[2]) - 1, 2) == "\nb");
  CHECK(text.substr(log.OffsetOf(positions[3])) == "\nlast\n");
  LogTimes times;
  ReadLogTimes(folder.log_times(), 0, std::ssize(text), times);
  REQUIRE(times.size() >= 2);
  CHECK(times[0].offset() == 0);
  CHECK(times.rbegin()->offset() >= log.OffsetOf(positions[2]));
}

}  // namespace
}  // namespace buildml::agent
