#include "agent/compile/calls.h"

#include <google/protobuf/text_format.h>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "agent/os/files.h"
#include "agent/os/pipes.h"
#include "tests/support/testing.h"

namespace buildml::agent {
namespace {

using testing::Has;
using testing::Ok;

// One call as a launcher appends it. `fields` are in protobuf's text format.
std::string CallRecord(const std::string& verdict, const std::string& fields = "") {
  v1::CompileProfile profile;
  REQUIRE(google::protobuf::TextFormat::ParseFromString(
      absl::StrCat("calls { verdict: COMPILE_VERDICT_", verdict, " ", fields, "}"), &profile));
  return profile.SerializeAsString();
}

std::string HideHunter(absl::string_view text) {
  return absl::StrReplaceAll(text, {{"hunter2", "***"}});
}

TEST_CASE("calls are summed") {
  const CompileCalls calls = ParseCompileCalls(
      CallRecord("HIT", "saved_time { seconds: 2400 } verified: true") +
          CallRecord("HIT", "saved_time { seconds: 60 } shared: true") +
          CallRecord("MISS", "reason: 'new' memory_retries: 2 device_steps: 3") +
          CallRecord("UNCACHED", "reason: 'odd'") + CallRecord("FAILED", "memory_retries: 1"),
      HideHunter);
  CHECK(calls.profile.calls_size() == 5);
  CHECK(DescribeCompileUse(calls.use) ==
        "compiler cache: 2 hits, 1 miss, 1 uncached, 1 failed, 1 verified; saved 41m; compiled "
        "again after 3 kills for memory");
  CHECK(calls.use.miss_reasons().at("new") == 1);
  CHECK(calls.use.uncached_reasons().at("odd") == 1);
  CHECK(calls.use.shared() == 1);
  CHECK(calls.use.device_steps() == 3);
  CHECK(calls.recovered_kills == 2);
}

TEST_CASE("a record that is cut anywhere hides none of the others") {
  const std::string hit = CallRecord("HIT", "unit: 'a.c' compiler: 'gcc' object_bytes: 900");
  const std::string torn = CallRecord("MISS", "unit: 'src/torn.c' reason: 'a header changed'");
  for (size_t size = 0; size < torn.size(); ++size) {
    CAPTURE(size);
    const std::string part = torn.substr(0, size);
    const CompileCalls calls = ParseCompileCalls(hit + part + hit + hit + part, HideHunter);
    CHECK(calls.use.hits() == 3);
    CHECK(calls.use.misses() == 0);
  }
}

TEST_CASE("a job's text is masked and its numbers are bounded") {
  std::string bytes = CallRecord(
      "HIT", absl::StrCat("unit: '", std::string(995, 'x'), "hunter2 and more' detail: '\\033[2J'",
                          " spans { name: 'hunter2' } saved_time { seconds: -5 }",
                          " cached_device_steps: 2000000000"));
  for (int i = 0; i < 100; ++i) bytes += CallRecord("MISS", absl::StrCat("reason: 'r", i, "'"));
  const CompileCalls calls = ParseCompileCalls(bytes, HideHunter);
  CHECK_THAT(calls.profile.DebugString(), !Has("hu"));
  CHECK(calls.profile.calls(0).detail() == "\\x1b[2J");
  CHECK(calls.use.saved_time().seconds() == 0);
  CHECK(calls.use.cached_device_steps() == 0);
  CHECK(calls.use.miss_reasons().size() == 32);
  CHECK(calls.use.miss_reasons().at("other") == 69);
}

TEST_CASE("only a regular file of calls is read") {
  const TempDir root = Ok(TempDir::Create());
  const AttemptFolder folder(root.path());
  const Path calls = folder.compile() / "shared/calls";
  testing::PutFile(calls, CallRecord("HIT"));
  CHECK(ReadCompileCalls(folder, HideHunter).use.hits() == 1);
  Ok(Rename(calls, root.path() / "elsewhere"));
  Ok(GENERATE(false, true) ? MakeSymlink(root.path() / "elsewhere", calls) : MakeFifo(calls, 0600));
  CHECK(ReadCompileCalls(folder, HideHunter).use.hits() == 0);
}

TEST_CASE("a mismatch fails an attempt that was not stopped") {
  const CompileCalls calls = ParseCompileCalls(CallRecord("MISMATCH", "unit: 'k.cu'"), HideHunter);
  v1::Outcome outcome;
  AddToOutcome(calls, outcome);
  CHECK(outcome.failure() == v1::FAILURE_KIND_COMPILE_CHECK);
  CHECK_THAT(outcome.message(), Has("k.cu"));
  outcome.set_failure(v1::FAILURE_KIND_CANCELLED);
  AddToOutcome(calls, outcome);
  CHECK(outcome.failure() == v1::FAILURE_KIND_CANCELLED);
}

}  // namespace
}  // namespace buildml::agent
