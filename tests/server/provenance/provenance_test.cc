#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "common/provenance/statement.h"
#include "server/provenance/describe.h"
#include "tests/support/testing.h"

namespace buildml::server {
namespace {

using provenance::PublicKey;
using provenance::Seal;
using provenance::SigningKey;
using provenance::Statement;
using provenance::Verify;
using testing::ErrorOf;
using testing::Has;
using testing::Ok;

// An execution whose second attempt made a file and two images.
struct Built {
  Built() {
    run.set_id(4);
    run.set_ref("refs/heads/main");
    run.set_commit("c0ffee");
    (*run.mutable_params())["note"] = "\"quoted\"\n";
    run_plan.mutable_source()->set_commit("c0ffee");
    plan.set_job("build");
    plan.mutable_spec()->mutable_image()->set_digest("sha256:11");
    plan.mutable_spec()->mutable_image()->set_pinned_reference("hub.example:5000/base@sha256:11");
    for (const char* id : {"lost", "final"}) {
      v1::Attempt& attempt = *execution.add_attempts();
      attempt.set_id(id);
      attempt.set_agent(absl::StrCat("host of ", id));
      attempt.mutable_start_time()->set_nanos(5000);
    }
    execution.set_final_attempt_id("final");
    v1::Outcome& outcome = *execution.mutable_outcome();
    outcome.add_outputs()->set_sha256("aa");
    (*outcome.mutable_images())["z"] = "hub.example/z@sha256:cc";
    (*outcome.mutable_images())["a"] = "hub.example/a@sha256:bb";
  }

  Statement Describe() const { return DescribeBuild(run, run_plan, plan, execution); }

  v1::Run run;
  records::RunPlan run_plan;
  records::ExecutionPlan plan;
  records::ExecutionRecord execution;
};

TEST_CASE("a statement has what a build made and took, and nothing for one that failed") {
  Built built;
  const Statement statement = built.Describe();
  CHECK(statement.agent == "host of final");
  REQUIRE(statement.subjects.size() == 3);
  CHECK(statement.subjects[1].name == "hub.example/a");
  CHECK(statement.HasSubject("cc"));
  CHECK_FALSE(statement.HasSubject("11"));
  CHECK(statement.dependencies.back().name == "hub.example:5000/base");
  CHECK(statement.dependencies.back().digest == "11");
  built.execution.mutable_outcome()->set_failure(v1::FAILURE_KIND_WHEEL_CHECK);
  CHECK(built.Describe().subjects.empty());
}

TEST_CASE("the source's URL loses its credentials") {
  Built built;
  const auto uri = [&](const char* url) {
    built.run_plan.set_origin_url(url);
    return built.Describe().dependencies.at(0).uri;
  };
  CHECK(uri("https://me:p@ss@git.example/a.git?token=x") ==
        "git+https://git.example/a.git@refs/heads/main");
  CHECK(uri("/home/me/a").empty());
}

TEST_CASE("an envelope verifies only unchanged, and with its own key") {
  const TempDir folder = Ok(TempDir::Create());
  const SigningKey key = Ok(SigningKey::Open(folder.path() / "key"));
  const PublicKey saved = Ok(PublicKey::FromPem(key.Public().Pem()));
  const std::string envelope = Seal(Built().Describe(), key);
  const provenance::Verified verified = Ok(Verify(envelope, saved));
  CHECK(Seal(verified.statement, Ok(SigningKey::Open(folder.path() / "key"))) == envelope);

  const PublicKey other = Ok(SigningKey::Open(folder.path() / "other")).Public();
  CHECK_THAT(ErrorOf(Verify(envelope, other)), Has("signature is not that of the key"));
  const std::string forged = absl::StrReplaceAll(verified.payload, {{"c0ffee", "decade"}});
  for (const std::string& changed :
       {absl::StrReplaceAll(envelope,
                            {{absl::Base64Escape(verified.payload), absl::Base64Escape(forged)}}),
        absl::StrReplaceAll(envelope, {{"in-toto+json", "other+json"}}),
        envelope.substr(0, envelope.find("[{")) + "[]}"}) {
    CHECK_THAT(ErrorOf(Verify(changed, saved)), Has("signature is not that of the key"));
  }
  for (const char* junk : {"", "[]", "{}", R"({"payloadType": 1})"}) {
    CHECK(ErrorOf(Verify(junk, saved)) == "it is not a DSSE envelope");
  }
}

TEST_CASE("the key is private, and a damaged one is not replaced") {
  const TempDir folder = Ok(TempDir::Create());
  const Path file = folder.path() / "key";
  const std::string public_pem = Ok(SigningKey::Open(file)).Public().Pem();
  CHECK(std::filesystem::status(file).permissions() == std::filesystem::perms{0600});
  CHECK_FALSE(PublicKey::FromPem(Ok(ReadFile(file))).ok());
  testing::PutFile(file, public_pem);
  CHECK_THAT(ErrorOf(SigningKey::Open(file)), Has("restore it from a backup"));
}

TEST_CASE("a build that a shell was opened in passes for no commit or scope") {
  const TempDir folder = Ok(TempDir::Create());
  const SigningKey key = Ok(SigningKey::Open(folder.path() / "key"));
  Built built;
  built.run.set_repository("app");
  built.run.set_scope("protected");
  const provenance::Verified untouched = Ok(Verify(Seal(built.Describe(), key), key.Public()));
  CHECK_THAT(untouched.payload, !Has("entered"));
  CHECK(untouched.statement.Unmet({"app", "c0ffee", "protected"}).empty());

  built.execution.mutable_outcome()->set_entered(true);
  const Statement entered = Ok(Verify(Seal(built.Describe(), key), key.Public())).statement;
  CHECK_THAT(entered.Unmet({.commit = "c0ffee"}), Has("a shell was opened"));
  CHECK_THAT(entered.Unmet({.scope = "protected"}), Has("a shell was opened"));
  CHECK(entered.Unmet({.repository = "app"}).empty());
}

TEST_CASE("a statement says how the compiler cache was used, if the job has compile") {
  const TempDir folder = Ok(TempDir::Create());
  const SigningKey key = Ok(SigningKey::Open(folder.path() / "key"));
  Built built;
  CHECK_THAT(Ok(Verify(Seal(built.Describe(), key), key.Public())).payload, !Has("compile"));

  built.plan.mutable_spec()->mutable_compile()->set_verify_share(0.05);
  built.plan.mutable_spec()->mutable_compile()->set_hosts(3);
  v1::CompileUse& use = *built.execution.mutable_outcome()->mutable_compile();
  use.set_hits(40);
  use.set_misses(5);
  use.set_uncached(1);
  use.set_verified(2);
  use.set_cached_device_steps(7);
  use.set_bazel_hits(9);
  built.execution.mutable_attempts(0)->add_helpers()->set_agent("c");
  for (const char* agent : {"b", "a", "b"}) {
    built.execution.mutable_attempts(1)->add_helpers()->set_agent(agent);
  }
  const std::string envelope = Seal(built.Describe(), key);
  const provenance::Verified verified = Ok(Verify(envelope, key.Public()));
  CHECK_THAT(verified.payload,
             Has(R"("compile":{"bazelHits":9,"cachedDeviceSteps":7,"helpers":["a","b","c"],)"
                 R"("hits":40,"hosts":3,"misses":5,"noCache":false,"uncached":1,"verified":2,)"
                 R"("verifyShare":0.05})"));
  CHECK(Seal(verified.statement, key) == envelope);
}

}  // namespace
}  // namespace buildml::server
