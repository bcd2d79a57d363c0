#include "server/plan/jobs/approvals.h"

#include "common/api/approvals.h"
#include "tests/support/testing.h"

namespace buildml::server {
namespace {

using testing::ErrorOf;
using testing::Has;
using testing::Ok;

std::vector<RequiredApproval> SomeRequiredApprovals() {
  using Kind = Guardable::Kind;
  return {{{Kind::kIndex, "release/*"}, {"al", "bo"}, absl::Hours(2)},
          {{Kind::kPackageRepository, "pypi"}},
          {{Kind::kBucket, "s3://dl/whl"}},
          {{Kind::kImage, "docker.io/org/app"}},
          {{Kind::kSecret, "SIGN_*"}}};
}

std::optional<ApprovalRequest> RequestFor(const Intent& intent, const pipeline::Job& job = {}) {
  return Ok(PlanApproval(SomeRequiredApprovals(), v1::Run(), job, intent));
}

TEST_CASE("The settings require approval for their destinations, and for no others") {
  records::Release release;
  records::Publish& publish = *release.mutable_publish();
  const auto asks = [&release] { return RequestFor({.release = &release}).has_value(); };
  publish.set_index("release/cu128");
  CHECK(asks());
  publish.set_index("pypi");
  CHECK_FALSE(asks());
  publish.set_repository("pypi");
  CHECK(asks());
  publish.set_bucket("s3://dl/whl2");
  CHECK_FALSE(asks());
  publish.set_bucket("s3://dl/whl/cu128");
  CHECK(asks());
  publish.set_bucket("s3://dl");
  CHECK_FALSE(asks());
  publish.set_static_index(true);
  CHECK(asks());
  publish.set_dry_run(true);
  CHECK_FALSE(asks());
}

TEST_CASE("Every kind of write to a guarded image needs approval, and reading it needs none") {
  v1::JobSpec spec;
  records::Release release;
  v1::BakeTarget& target = *spec.mutable_bake()->add_targets();
  spec.mutable_bake()->add_base_images("docker.io/org/app:base");
  target.set_repository("docker.io/org/app2");
  CHECK_FALSE(RequestFor({&spec, "", &release}).has_value());
  SECTION("a push") { target.set_repository("docker.io/org/app"); }
  SECTION("a commit") { spec.mutable_commit_image()->set_repository("docker.io/org/app/x"); }
  SECTION("a tag") { release.add_images()->add_tags("docker.io/org/app:latest"); }
  SECTION("a cache") { (*target.add_cache_exports()->mutable_attributes())["ref"] = "org/app:1"; }
  SECTION("a ladder") {
    (*target.mutable_ladder_export()->mutable_attributes())["ref"] = "org/app";
  }
  CHECK(RequestFor({&spec, "", &release}).has_value());
}

TEST_CASE("A pipeline can narrow what the settings require, and cannot widen it") {
  records::Release release;
  release.mutable_publish()->set_index("release/cpu");
  pipeline::Job job;
  job.approval = {.by = {"eve", "bo"}, .timeout = absl::Hours(9)};
  const ApprovalRequest request = RequestFor({.release = &release}, job).value();
  CHECK(ApproversPhrase(request.approval) == "bo");
  CHECK(request.timeout == absl::Hours(2));
  job.approval->by = {"eve"};
  CHECK_THAT(
      ErrorOf(
          PlanApproval(SomeRequiredApprovals(), v1::Run(), job, {.release = &release}).status()),
      Has("nobody can approve it"));
}

TEST_CASE("The subject follows the key, every variable and every file") {
  v1::JobSpec spec;
  spec.add_secrets()->set_name("SIGN_KEY");
  records::Release release;
  for (int file = 0; file < 100; ++file) release.mutable_publish()->add_files()->set_path("a\nb");
  Intent intent = {&spec, "key", &release};
  const ApprovalRequest before = RequestFor(intent).value();
  CHECK_THAT(before.description, Has("it would get the secret SIGN_KEY"));
  CHECK_THAT(before.description, !Has("a\nb"));
  CHECK(RequestFor(intent).value().subject == before.subject);
  SECTION("the key") { intent.key = "other"; }
  SECTION("a variable") { (*spec.mutable_env())["UNKEYED"] = "1"; }
  SECTION("a file that is not listed") {
    release.mutable_publish()->mutable_files(99)->set_sha256("f");
  }
  CHECK(RequestFor(intent).value().subject != before.subject);
}

TEST_CASE("Only a job with a guarded secret gets caches of its own") {
  const std::string name = "pip@" + std::string(32, '0');
  const std::string builder = "bake-" + std::string(16, '0');
  v1::JobSpec spec;
  (*spec.mutable_caches())[name] = "/pip";
  spec.mutable_bake()->set_builder_cache(builder);
  spec.add_secrets()->set_name("OTHER");
  SeparateCaches(SomeRequiredApprovals(), spec);
  CHECK(spec.caches().contains(name));
  spec.add_secrets()->set_name("SIGN_KEY");
  SeparateCaches(SomeRequiredApprovals(), spec);
  REQUIRE(spec.caches_size() == 1);
  CHECK(spec.caches().begin()->first.starts_with("pip@"));
  CHECK_FALSE(spec.caches().contains(name));
  CHECK(spec.bake().builder_cache() != builder);
}

TEST_CASE("A job inside a call runs only after the call's gate has succeeded") {
  const std::vector<pipeline::Cell> cells = {{.name = "c/.approval"},
                                             {.name = "c/clean", .needs = {0}},
                                             {.name = "alert", .needs = {0, 1}}};
  v1::Job gate;
  gate.set_name("c/.approval");
  gate.set_state(v1::JOB_STATE_FAILED);
  gate.set_failure(v1::FAILURE_KIND_REJECTED);
  const EndedCells ended = [&gate](int) -> absl::StatusOr<const v1::Job*> { return &gate; };
  CHECK(Ok(WhyCallIsUnapproved(cells, cells[1], ended)) ==
        "it needs c/.approval, which was not approved");
  CHECK(Ok(WhyCallIsUnapproved(cells, cells[2], ended)).empty());
}

}  // namespace
}  // namespace buildml::server
