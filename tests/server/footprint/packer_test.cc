#include "server/footprint/packer.h"

#include <google/protobuf/text_format.h>

#include <set>

#include "absl/strings/str_cat.h"
#include "common/base/digest.h"
#include "server/footprint/outline.h"
#include "server/scheduler/fit.h"
#include "tests/support/testing.h"

namespace buildml::server {
namespace {

using testing::Ok;

// Lines that compress only to half, with `mark` in every `gap`-th.
std::string Script(int seed, int lines, const std::string& mark = "", int gap = 1'000'000) {
  std::string text;
  for (int line = 0; line < lines; ++line) {
    absl::StrAppend(&text, "echo ", Sha256Hex(absl::StrCat(seed, " ", line)),
                    line % gap == 0 ? mark : "", "\n");
  }
  return text;
}

v1::Run RunOf(const std::string& repository, const std::string& scope = "protected") {
  v1::Run run;
  run.set_repository(repository);
  run.set_scope(scope);
  return run;
}

// Counts what a database would hold, and checks that each value reads back.
struct PackingLedger {
  Packed Pack(const std::string& name, const std::string& value, const v1::Run& run = RunOf("r")) {
    Packed packed = packer.Pack(run, "job", name, value);
    stored += packed.bytes.size();
    if (packed.base == nullptr) return packed;
    if (bases.insert(packed.base->digest).second) stored += packed.base->compressed.size();
    REQUIRE(Ok(ApplyDelta(packed.bytes, Ok(ApplyDelta(packed.base->compressed, "")))) == value);
    return packed;
  }

  Packer packer{MiB(16)};
  std::set<std::string> bases;
  size_t stored = 0;
};

v1::JobSpec ParseSpec(const std::string& text) {
  v1::JobSpec spec;
  REQUIRE(google::protobuf::TextFormat::ParseFromString(text, &spec));
  return spec;
}

TEST_CASE_METHOD(PackingLedger, "cells cost only what differs, even all through a script") {
  const int lines = GENERATE(300, 40'000);
  const std::string script = Script(0, lines, "CELL", lines / 10);
  for (int cell = 0; cell < 20; ++cell) {
    std::string own = script;
    for (size_t at = 0; (at = own.find("CELL", at)) != std::string::npos;) {
      own.replace(at, 4, absl::StrCat(cell * cell));
    }
    CHECK(Pack("build", own).bytes.size() < 200 + script.size() / 2000);
  }
  CHECK(stored < script.size() * 3 / 4);
}

TEST_CASE_METHOD(PackingLedger,
                 "jobs that come in turn, and cells that alternate, keep their bases") {
  const std::vector<std::string> scripts = {Script(1, 300), Script(2, 300), Script(3, 300)};
  for (int cell = 0; cell < 100; ++cell) {
    Pack("build", absl::StrCat(scripts[cell % 2], cell));
    Pack("test", absl::StrCat(scripts[2], cell));
  }
  CHECK(bases.size() == 3);
  CHECK(stored < 4 * scripts[0].size());
}

TEST_CASE_METHOD(PackingLedger, "jobs of different names share what they have in common") {
  const std::string tags = Script(0, 1000);
  for (int job = 1; job <= 100; ++job) Pack(absl::StrCat("job", job), Script(job, 2) + tags);
  CHECK(stored < tags.size());
}

TEST_CASE_METHOD(PackingLedger, "a base serves neither another repository nor a fork") {
  const std::string script = Script(0, 100);
  const std::string own = Pack("a", script).base->digest;
  CHECK(Pack("a", script + "1", RunOf("r", "refs/heads/b")).base->digest == own);
  CHECK(Pack("a", script + "2", RunOf("other")).base->digest != own);
  CHECK(Pack("a", script + "3", RunOf("r", "fork:refs/pull/1/head")).base->digest != own);
}

TEST_CASE("a packer forgets the oldest bases when it has no room") {
  Packer packer(KiB(100));
  const std::weak_ptr<const SharedPart> first =
      packer.Pack(RunOf("0"), "job", "", Script(0, 100)).base;
  CHECK_FALSE(first.expired());
  for (int n = 1; n < 10; ++n) packer.Pack(RunOf(absl::StrCat(n)), "job", "", Script(n, 100));
  CHECK(first.expired());
}

TEST_CASE("a delta that is damaged, or has another base, is found out") {
  const std::string base = Script(0, 100);
  std::string other = base;
  other[500] ^= 1;
  const std::string delta = MakeDelta(base + "more", base);
  CHECK(absl::IsDataLoss(ApplyDelta(delta, other).status()));
  CHECK(absl::IsDataLoss(ApplyDelta(delta.substr(0, delta.size() - 1), base).status()));
  CHECK(absl::IsDataLoss(ApplyDelta("", base).status()));
}

TEST_CASE("an outline asks the same of a host, and is made whole by the detail") {
  const v1::JobSpec whole = ParseSpec(GENERATE(
      "script: 'make' env { key: 'A' value: 'b' } outputs: 'dist/*' sources: 'src'",
      "script: 'echo >$BUILDML_SUMMARY'", "finally_script: 'echo $BUILDML_RESULT'",
      "outputs: 'a' optional_outputs: 'a'", "junit_reports: 'r.xml'",
      "steps { script: 'a' } steps { script: 'b' timeout { seconds: 5 } }",
      "checkouts { mirror: 'm' tags { name: 'v1' } } checkouts { mirror: 'm' verbatim_tree: 'f' }",
      "checkouts { mirror: 'm' attributes_digest: 'd' } inputs { path: 'p' sha256: 's' size: 3 }",
      "bake { targets { name: 't' } builder_cache: 'c' warnings: 'w' base_images: 'i' }",
      "image { local_id: 'i' } container { host_ipc: true } secrets { name: 'S' }"));
  v1::JobSpec outline = OutlineOf(whole);
  CHECK(HostRequirements::Of(outline).Signature() == HostRequirements::Of(whole).Signature());
  CHECK(outline.script().empty());
  v1::JobSpec stored = whole;
  SwapDetail(outline, stored);
  CHECK(SerializeInOrder(outline) == SerializeInOrder(whole));
}

TEST_CASE("an outline has the largest inputs, and the size of all") {
  v1::JobSpec spec;
  for (int size = 1; size <= 100; ++size) {
    spec.add_inputs()->set_size(size);
    spec.mutable_inputs(size - 1)->set_sha256(absl::StrCat(size));
  }
  const v1::JobSpec outline = OutlineOf(spec);
  REQUIRE(outline.inputs_size() == kMostOutlinedInputs);
  CHECK(outline.inputs(0).sha256() == "100");
  int64_t total = 0;
  for (const v1::File& input : outline.inputs()) total += input.size();
  CHECK(total == 5050);
}

TEST_CASE("cells share one outline in memory, which outlives the packer") {
  std::vector<std::shared_ptr<const records::ExecutionPlan>> plans;
  for (Packer packer(MiB(1)); plans.size() < 3;) {
    records::ExecutionPlan plan;
    plan.set_job(absl::StrCat("a[i=", plans.size(), "]"));
    plan.mutable_spec()->set_script(plan.job());
    plan.mutable_spec()->mutable_requirements()->set_millicpus(plans.size() < 2 ? 1000 : 2000);
    plans.push_back(packer.PackPlan(RunOf("r"), plan).outlined);
  }
  CHECK(&plans[0]->spec() == &plans[1]->spec());
  CHECK(plans[1]->job() == "a[i=1]");
  CHECK(plans[2]->spec().requirements().millicpus() == 2000);
}

TEST_CASE("a shared set has its own members, whatever its size") {
  std::vector<std::string> texts(GENERATE(3, 100));
  for (size_t n = 0; n < texts.size(); ++n) texts[n] = absl::StrCat(n);
  const SharedStringSet first({texts.begin(), texts.end()});
  texts.back() = "other";
  const SharedStringSet second({texts.begin(), texts.end()});
  CHECK(first.contains("0"));
  CHECK_FALSE(first.contains("other"));
  CHECK(second.contains("other"));
}

}  // namespace
}  // namespace buildml::server
