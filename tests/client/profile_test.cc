#include "client/report/profile.h"

#include <google/protobuf/text_format.h>

#include <map>
#include <nlohmann/json.hpp>
#include <random>

#include "absl/strings/str_cat.h"
#include "client/report/trace.h"
#include "common/api/times.h"
#include "tests/support/testing.h"

namespace buildml::client {
namespace {

using testing::Has;

// A job that compiled two units itself, and had a third from its helper.
JobProfile HelpedBuild() {
  JobProfile profile = {.helpers = {{}}};
  const auto read = [](const char* text, google::protobuf::Message& message) {
    REQUIRE(google::protobuf::TextFormat::ParseFromString(text, &message));
  };
  read(R"(name: "build" attempts {
      number: 1 agent: "a"
      outcome { compile {
        hits: 2 misses: 2 uncached: 1 shared: 1 memory_retries: 1
        device_steps: 4 cached_device_steps: 3
        compile_time { seconds: 71 } saved_time { seconds: 3690 }
        miss_reasons { key: "a header changed" value: 2 }
        uncached_reasons { key: "an unknown flag" value: 1 }
      } }
      helpers { agent: "b" outcome {
        failure: FAILURE_KIND_CANCELLED message: "a job needs its host"
        compile {
          misses: 1 compile_time { seconds: 90 } miss_reasons { key: "a header changed" value: 1 }
        }
      } } })",
       profile.job);
  profile.own.attempt = profile.job.attempts(0);
  profile.helpers[0].attempt = profile.own.attempt.helpers(0);
  read(R"(
      calls { unit: "old.cu" compiler: "nvcc" verdict: COMPILE_VERDICT_HIT
              saved_time { seconds: 3600 } peak_memory_bytes: 2147483648 }
      calls { unit: "helped.cu" verdict: COMPILE_VERDICT_HIT saved_time { seconds: 90 } }
      calls { unit: "x.cc" compiler: "g++" verdict: COMPILE_VERDICT_MISS reason: "a header changed"
              detail: "b.h" compile_time { seconds: 10 } peak_memory_bytes: 1048576 }
      calls { unit: "y.cc" compiler: "g++" verdict: COMPILE_VERDICT_MISS reason: "a header changed"
              detail: "a.h" compile_time { seconds: 60 } memory_retries: 1 }
      calls { unit: "z\x1b[2J.c" compiler: "\x1b" verdict: COMPILE_VERDICT_UNCACHED
              reason: "an unknown flag" detail: "-f\x1b\r" compile_time { seconds: 1 } })",
       profile.own.calls.emplace());
  read(R"(
      calls { unit: "old.cu" verdict: COMPILE_VERDICT_HIT saved_time { seconds: 3600 } }
      calls { unit: "helped.cu" compiler: "nvcc" verdict: COMPILE_VERDICT_MISS
              reason: "a header changed" detail: "b.h" compile_time { seconds: 90 } })",
       profile.helpers[0].calls.emplace());
  return profile;
}

TEST_CASE("a profile has the sums, the reasons, the slowest and largest units, and the helpers") {
  CHECK(ProfileText(HelpedBuild(), 10, {}) == R"(build: attempt 1 on a
calls           2 hits (50%), 2 misses, 1 uncached
time compiling  1m11s
time saved      1h1m
device steps    3 of 4 reused
shared          1 call waited for another job or host to compile
memory retries  1

VERDICT   CALLS  REASON            ABOUT
miss      3      a header changed  b.h (2), a.h (1)
uncached  1      an unknown flag   -f\x1b\x0d (1)

RETRIED FOR MEMORY  VERDICT  COMPILING  SAVED  MEMORY  COMPILER  HOST
y.cc                miss     1m         -      -       g++       a

SLOWEST     VERDICT   COMPILING  SAVED  MEMORY  COMPILER  HOST
helped.cu   miss      1m30s      -      -       nvcc      b
y.cc        miss      1m         -      -       g++       a
x.cc        miss      10s        -      1 MiB   g++       a
z\x1b[2J.c  uncached  1s         -      -       \x1b      a
old.cu      hit       -          1h     2 GiB   nvcc      a

LARGEST  VERDICT  COMPILING  SAVED  MEMORY  COMPILER  HOST
old.cu   hit      -          1h     2 GiB   nvcc      a
x.cc     miss     10s        -      1 MiB   g++       a

HELPER  WORK
b       compiled 1 unit in 1m30s; stopped: a job needs its host
        helped.cu
)");
  CHECK_THAT(ProfileText(HelpedBuild(), 1, {}), !Has("x.cc"));
}

TEST_CASE("a helper that left no sums is described from its calls") {
  JobProfile profile = HelpedBuild();
  profile.helpers[0].attempt.mutable_outcome()->clear_compile();
  CHECK(ProfileText(profile, 10, {}) == ProfileText(HelpedBuild(), 10, {}));
}

TEST_CASE("a profile whose calls are gone keeps its sums and reasons") {
  JobProfile profile = HelpedBuild();
  profile.own.calls.reset();
  profile.helpers.clear();
  CHECK_THAT(ProfileText(profile, 10, {}),
             Has("2 hits (50%)") && Has("miss      2      a header changed\n") && !Has("SLOWEST"));
  CHECK_THAT(ProfileJson(profile).Line(), Has(R"("hits":2,)") && Has(R"("calls":null)"));
}

TEST_CASE("show has a line for each job that compiled, and for each helper") {
  v1::Job cached = HelpedBuild().job;
  cached.set_cached(true);
  CHECK(CompilesText({cached, {}}, {}).empty());
  CHECK(CompilesText({HelpedBuild().job}, {}) == R"(
COMPILE     CALLS
build       2 hits (50%), 2 misses, 1 uncached; compiled for 1m11s, saved 1h1m
  helper b  compiled 1 unit in 1m30s; stopped: a job needs its host
)");
}

template <typename Timed>
void SetTimes(Timed& timed, int start, int length) {
  *timed.mutable_start_time() = ToProto(absl::FromUnixSeconds(1000) + absl::Microseconds(start));
  *timed.mutable_time() = ToProto(absl::Microseconds(length));
}

TEST_CASE("a trace has a process for each host, and uses a lane again once it is free") {
  JobProfile profile = HelpedBuild();
  profile.own.calls->Clear();
  profile.helpers[0].calls->Clear();
  for (const auto& [start, length] : {std::pair(10, 5), {0, 10}, {5, 10}}) {
    v1::CompileCall& call = *profile.own.calls->add_calls();
    call.set_unit(absl::StrCat("\"", start));
    SetTimes(call, start, length);
  }
  v1::CompileSpan& span = *profile.own.calls->mutable_calls(2)->add_spans();
  span.set_name("preprocess");
  SetTimes(span, 6, 100);
  std::vector<std::string> seen;
  const auto trace = nlohmann::json::parse(TraceJson(profile));
  for (const auto& event : trace.at("traceEvents")) {
    if (event.at("name") == "process_name") seen.push_back(event.at("args").at("name"));
    if (event.at("ph") != "X") continue;
    seen.push_back(absl::StrCat(event.at("name").get<std::string>(), " at ", event.at("ts").dump(),
                                "+", event.at("dur").dump(), " in ",
                                event.at("tid").get<int>() - event.at("pid").get<int>()));
  }
  CHECK(seen == std::vector<std::string>{"build on a", "\"0 at 0+10 in 1", "\"5 at 5+10 in 2",
                                         "preprocess at 6+9 in 2", "\"10 at 10+5 in 1",
                                         "helper on b"});
}

TEST_CASE("whatever times a job reports, each lane of its trace nests and no call is lost") {
  constexpr int kCalls = 200;
  std::mt19937 random(1);
  const auto upto = [&random](int most) { return static_cast<int>(random() % most); };
  JobProfile profile;
  profile.own.calls.emplace();
  for (int i = 0; i < kCalls; ++i) {
    v1::CompileCall& call = *profile.own.calls->add_calls();
    const int start = upto(1000);
    SetTimes(call, start, upto(60) - 5);
    if (i == 0) call.mutable_time()->set_seconds(std::numeric_limits<int64_t>::max());
    for (int n = upto(6); n > 0; --n) SetTimes(*call.add_spans(), start + upto(60) - 9, upto(30));
  }
  int calls = 0;
  std::map<int, std::vector<std::pair<int64_t, int64_t>>> open_by_lane;
  const auto trace = nlohmann::json::parse(TraceJson(profile));
  for (const auto& event : trace.at("traceEvents")) {
    if (event.at("ph") != "X") continue;
    const auto start = event.at("ts").get<int64_t>();
    const int64_t end = start + event.at("dur").get<int64_t>();
    auto& open = open_by_lane[event.at("tid").get<int>()];
    while (!open.empty() && open.back().second <= start) open.pop_back();
    REQUIRE((0 <= start && start < end));
    if (event.at("cat") != "span") {
      ++calls;
      REQUIRE(open.empty());
    }
    if (!open.empty()) REQUIRE((open.back().first <= start && end <= open.back().second));
    open.emplace_back(start, end);
  }
  CHECK(calls == kCalls);
}

}  // namespace
}  // namespace buildml::client
