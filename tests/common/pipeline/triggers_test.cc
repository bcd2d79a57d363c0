#include "common/pipeline/triggers.h"

#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/time/civil_time.h"
#include "tests/common/pipeline/fixture.h"
#include "tests/support/testing.h"

namespace buildml::pipeline {
namespace {

using testing::ErrorOf;
using testing::Has;
using testing::Ok;

Triggers On(const std::string& on) { return Ok(Triggers::Read("p.yml", "on: " + on)); }

// "starts", or the reason why not.
std::string Judged(const std::string& on, const Event& event) {
  const Verdict verdict = On(on).Match(event);
  CHECK(verdict.starts == verdict.reason.empty());
  return verdict.starts ? "starts" : verdict.reason;
}

Event Push(const std::string& ref, const Event::Paths& changed = std::nullopt) {
  return {.ref = "refs/" + ref, .changed_paths = [changed] { return changed; }};
}

std::string NextFiring(const std::string& cron, const std::string& after) {
  absl::CivilSecond civil;
  REQUIRE(absl::ParseLenientCivilTime(after, &civil));
  const absl::Time next = Ok(Cron::Parse(cron)).Next(absl::FromCivil(civil, absl::UTCTimeZone()));
  return absl::FormatTime("%Y-%m-%dT%H:%M", next, absl::UTCTimeZone());
}

TEST_CASE("patterns match as GitHub's do") {
  for (const auto& [text, matched, unmatched] : std::vector<std::tuple<std::string, Names, Names>>{
           {"main", {"main"}, {"main2", "x/main", "Main", "main\n"}},
           {"fix/*", {"fix/a", "fix/", "fix/\xff"}, {"fix/a/b", "fix"}},
           {"fix/**", {"fix/a", "fix/a/b"}, {"fixes/a"}},
           {"**.cu", {"a.cu", "src/k/a.cu", "new\nline.cu"}, {"a.cuh", "acu"}},
           {"**/NOTES", {"NOTES", "a/b/NOTES"}, {"MY-NOTES"}},
           {"src/**/*.h", {"src/a.h", "src/b/c/a.h"}, {"src.h", "lib/src/a.h"}},
           {"v[0-9]+.[0-9]+-rc[0-9]+", {"v2.10-rc3"}, {"v2.10rc3", "v2x10-rc3", "v.1-rc1"}},
           {"*.cuh?", {"a.cu", "a.cuh"}, {"a.cux", "a.cuhh"}},
           {"[ab_-]x", {"ax", "_x", "-x"}, {"cx"}},
           {"né?", {"n", "né"}, {"n\xc3"}},
           {R"(1\+cu\*(a|b)$)", {"1+cu*(a|b)$"}, {"1cua"}},
       }) {
    const NamePattern pattern = Ok(NamePattern::Parse(text));
    for (const Names* names : {&matched, &unmatched}) {
      for (const std::string& name : *names) {
        CAPTURE(text, name);
        CHECK(pattern.Matches(name) == (names == &matched));
      }
    }
  }
  for (const char* text :
       {"", "!", "[a", "[]", "[9-0]", "[A-z]", "[!a]", "+a", "a++", "*?", "a\\"}) {
    CAPTURE(text);
    CHECK_THAT(ErrorOf(NamePattern::Parse(text)), Has("is not a pattern"));
  }
}

TEST_CASE("a pattern that backtracking could never finish is matched") {
  std::string text;
  for (int i = 0; i < 200; ++i) text += "**a+";
  const NamePattern pattern = Ok(NamePattern::Parse(text + "b"));
  CHECK_FALSE(pattern.Matches(std::string(4000, 'a')));
  CHECK(pattern.Matches(std::string(4000, 'a') + "b"));
}

TEST_CASE("a push must pass the filters for its kind of ref, and for paths") {
  CHECK(Judged("push", Push("tags/v1")) == "starts");
  CHECK(Judged("push", Push("notes/commits")) ==
        R"("refs/notes/commits" is neither a branch nor a tag)");
  CHECK(Judged("[pull_request]", Push("heads/a")) == "it has no on.push");
  CHECK(Judged("", Push("heads/a")) == "it has no on.push");

  const std::string branches = "{push: {branches: ['r/**', '!r/old*', r/old-keep]}}";
  CHECK(Judged(branches, Push("heads/r/2")) == "starts");
  CHECK(Judged(branches, Push("heads/r/old-keep")) == "starts");
  CHECK(Judged(branches, Push("heads/r/old")) ==
        R"(branch "r/old" does not match on.push.branches)");
  CHECK(Judged(branches, Push("tags/r/2")) == "on.push is for branches, and this is a tag");
  const std::string tags = "{push: {tags-ignore: 'x*'}}";
  CHECK(Judged(tags, Push("tags/v1")) == "starts");
  CHECK(Judged(tags, Push("tags/x1")) == R"(tag "x1" matches on.push.tags-ignore)");
  CHECK(Judged(tags, Push("heads/v1")) == "on.push is for tags, and this is a branch");

  const std::string paths = "{push: {paths: ['src/**', '!**.md']}}";
  CHECK(Judged(paths, Push("heads/a", Names{"a.md", "src/a.c"})) == "starts");
  CHECK(Judged(paths, Push("heads/a", Names{"src/a.md"})) ==
        "no changed file matches on.push.paths");
  CHECK(Judged(paths, Push("heads/a", std::nullopt)) == "starts");
  CHECK(Judged(paths, Push("tags/v1", Names{})) == "starts");
  const std::string ignored = "{push: {paths-ignore: '**.md'}}";
  CHECK(Judged(ignored, Push("heads/a", Names{"a.md", "a.c"})) == "starts");
  CHECK_THAT(Judged(ignored, Push("heads/a", Names{"a.md"})), Has("no file changed outside"));
}

TEST_CASE("a pull request is filtered by its base and its labels") {
  const std::string on = "{pull_request: {branches: main, labels: 'ci/*'}}";
  Event event = {.kind = Event::Kind::kPullRequest, .ref = "refs/heads/main", .labels = {"bug"}};
  CHECK(Judged("pull_request", event) == "starts");
  CHECK_THAT(Judged(on, event), Has("no label of the pull request matches"));
  event.labels.emplace_back("ci/rocm");
  CHECK(Judged(on, event) == "starts");
  event.added_label = "bug";
  CHECK_THAT(Judged(on, event), Has(R"(the new label "bug" does not match)"));
  event.added_label = "ci/rocm";
  CHECK(Judged(on, event) == "starts");
  CHECK_THAT(Judged("pull_request", event), Has("only a label was added"));
  event.ref = "refs/heads/old";
  CHECK_THAT(Judged(on, event), Has(R"(base branch "old")"));
}

TEST_CASE("a release starts a run only when it is published, unless types says more") {
  Event event = {.kind = Event::Kind::kRelease, .ref = "refs/tags/v1", .type = "published"};
  CHECK(Judged("[push, release]", event) == "starts");
  CHECK(Judged("{release: {tags: 'rc*'}}", event) == R"(tag "v1" does not match on.release.tags)");
  event.type = "created";
  CHECK(Judged("release", event) == R"(type "created" does not match on.release.types)");
  CHECK(Judged("{release: {types: [edited, created]}}", event) == "starts");
}

TEST_CASE("a merge group is filtered by its base and its files") {
  const Event event = {.kind = Event::Kind::kMergeGroup,
                       .ref = "refs/heads/main",
                       .changed_paths = [] { return Names{"a.md"}; },
                       .type = "checks_requested"};
  CHECK(Judged("{merge_group: {types: [checks_requested], branches: main}}", event) == "starts");
  CHECK_THAT(Judged("{merge_group: {branches: old}}", event), Has(R"(base branch "main")"));
  CHECK_THAT(Judged("{merge_group: {paths: 'src/**'}}", event), Has("no changed file"));
}

TEST_CASE("other CIs' events are filtered by what they are") {
  Event event = {.kind = Event::Kind::kBuildkite,
                 .ref = "refs/heads/main",
                 .type = "build.finished",
                 .pipeline = "lint",
                 .state = "passed"};
  CHECK(Judged("buildkite", event) == "starts");
  CHECK_THAT(Judged("{buildkite: {pipelines: docs}}", event), Has(R"(pipeline "lint")"));
  event.state = "failed";
  CHECK_THAT(Judged("buildkite", event), Has("on.buildkite.states"));
  event.type = "build.scheduled";
  CHECK_THAT(Judged("buildkite", event), Has("on.buildkite.events"));
  CHECK(Judged("{buildkite: {events: build.scheduled}}", event) == "starts");
  event.kind = Event::Kind::kExternal;
  CHECK(Judged("{external: {types: 'build.*', branches: main}}", event) == "starts");
  CHECK_THAT(Judged("{external: {types: deploy}}", event), Has("on.external.types"));
}

TEST_CASE("cron gives the next time in UTC") {
  CHECK(NextFiring("0 8 * * *", "2025-01-31T07:59:59") == "2025-01-31T08:00");
  CHECK(NextFiring("0 8 * * *", "2025-01-31T08:00") == "2025-02-01T08:00");
  CHECK(NextFiring("*/20,7 22-23 * * *", "2025-12-31T23:40") == "2026-01-01T22:00");
  CHECK(NextFiring("5/30 * * * *", "2025-01-01T00:05") == "2025-01-01T00:35");
  CHECK(NextFiring("0 0 29 FEB *", "2096-03-01") == "2104-02-29T00:00");
  // 2025-01-31 is a Friday.
  CHECK(NextFiring("0 0 * * mon-fri", "2025-01-31T01") == "2025-02-03T00:00");
  CHECK(NextFiring("0 0 * * 7", "2025-01-31") == "2025-02-02T00:00");
  CHECK(NextFiring("0 0 * * sat-sun", "2025-02-01") == "2025-02-02T00:00");
  CHECK(NextFiring("0 0 15 * 1", "2025-01-31") == "2025-02-03T00:00");
  CHECK(NextFiring("0 0 */2 * 2", "2025-01-31") == "2025-02-11T00:00");
  for (const char* cron : {"", "@daily", "* * * *", "* * * * * *", "60 * * * *", "*/0 * * * *",
                           "5-1 * * * *", "1,,2 * * * *", "* * 0 * *", "* * * * 8", "+1 * * * *",
                           "* * * mon *", "0 0 30 2 *", "99999999999 * * * *"}) {
    CAPTURE(cron);
    CHECK(absl::IsInvalidArgument(Cron::Parse(cron).status()));
  }
}

TEST_CASE("triggers are read from a file whose jobs are broken") {
  const Triggers triggers = Ok(Triggers::Read(
      ".buildml/night.yml",
      "on: {schedule: {cron: '0  8 * * *', branch: b, skip_unchanged: true, params: {p: 1}}}\n"
      "jobs: {a: {run: '${{ nonsense'}}"));
  CHECK(triggers.name == "night");
  REQUIRE(triggers.schedules.size() == 1);
  const Schedule& schedule = triggers.schedules[0];
  CHECK(schedule.cron.text() == "0 8 * * *");
  CHECK(schedule.branch == "b");
  CHECK(schedule.skip_unchanged);
  CHECK(schedule.params == Texts{{"p", "1"}});
  for (const char* text : {"on: [push", "", "- push", "on: {push: {branches: [a, !b]}}"}) {
    CAPTURE(text);
    CHECK_THAT(ErrorOf(Triggers::Read("p.yml", text)), Has("p.yml:"));
  }
}

TEST_CASE("a fault in on says what to do") {
  for (const auto& [on, error] : std::vector<std::pair<std::string, std::string>>{
           {"workflow_dispatch", "can be run by hand"},
           {"{push: {branches: a, branches-ignore: b}}", R"(cannot be beside "branches")"},
           {"{push: {tags_ignore: a}}", R"(did you mean "tags-ignore")"},
           {"{push: {branches: '!a'}}", "exclusions alone"},
           {"{push: {branches: refs/heads/a}}", "the short name"},
           {"{push: {tags: 'v[1'}}", "2:19: on.push.tags:"},
           {"{push: {branches: '${{ git.branch }}'}}", "an expression cannot be used"},
           {"{pull_request: {types: opened}}", "opened, reopened"},
           {"{release: {types: publish}}", R"(did you mean "published")"},
           {"{release: {types: []}}", "at least one"},
           {"{merge_group: {types: destroyed}}", "is not one of checks_requested"},
           {"{pull_request: {merge: head}}", "is not true or false"},
           {"push\nstatus_name: ci (push)", "has parentheses"},
           {"push\nstatus_name: c\u00ed", "printable ASCII"},
           {"push\nstatus_name: '${{ git.branch }}'", "an expression cannot be used"},
           {"schedule", "it needs 1 to 100"},
           {"{schedule: [{branch: a}]}", R"("cron" is required)"},
           {"{schedule: [{cron: '0 24 * * *'}]}", R"("24" does not fit the hour)"},
           {"{schedule: [{cron: '0 1 * * *', branch: 'r/*'}]}", "one branch"},
           {"{schedule: [{cron: '0 1 * * *', params: {p: 1}}]}", R"(unknown parameter "p")"},
       }) {
    CAPTURE(on);
    CHECK_THAT(Fixture("on: " + on + "\njobs: {a: {run: x}}").Errors(), Has(error));
  }
}

TEST_CASE("the event's text reaches a job through env, and never through its script") {
  Fixture fixture(R"(
jobs:
  a:
    if: contains(event.labels, 'gpu')
    run: x ${{ event.name }} ${{ event.number }} ${{ event.fork }}
    env: {T: '${{ event.title }}', V: '${{ event.values.v }}', NONE: '${{ event.cron }}'}
)");
  CHECK_FALSE(Ok(fixture.Bind("a")).has_value());
  fixture.submission.event = {.name = "pull_request",
                              .pull_request = 12,
                              .fork = true,
                              .labels = {"gpu"},
                              .values = {{"title", "$(id)"}, {"v", "1"}}};
  CHECK(fixture.JobNamed("a").script == "x pull_request 12 true");
  CHECK(fixture.JobNamed("a").env == Texts{{"T", "$(id)"}, {"V", "1"}});

  for (const char* text : {"event.title", "event.actor", "event.head_ref || 'a'", "event.values.v",
                           "format('{0}', event.base_ref)", "event.upload_url"}) {
    CAPTURE(text);
    CHECK_THAT(Fixture::OfJob(std::string("run: \"${{ ") + text + " }}\"").Errors(),
               Has("holds text from the event"));
  }
  Fixture by_label = Fixture::OfJob("matrix: {l: '${{ event.labels }}'}, run: '${{ matrix.l }}'");
  by_label.submission.event.labels = {"gpu"};
  CHECK_THAT(ErrorOf(by_label.Load()), Has("holds text from the event"));
}

}  // namespace
}  // namespace buildml::pipeline
