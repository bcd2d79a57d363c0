#include "server/forge/webhooks/webhook.h"

#include <random>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "common/base/text.h"
#include "tests/support/testing.h"

namespace buildml::server {
namespace {

using testing::ErrorOf;
using testing::Has;
using testing::Ok;

constexpr v1::DeliverySource kGitHub = v1::DELIVERY_SOURCE_GITHUB;
constexpr v1::DeliverySource kGitLab = v1::DELIVERY_SOURCE_GITLAB;
constexpr v1::DeliverySource kBuildkite = v1::DELIVERY_SOURCE_BUILDKITE;
constexpr absl::Time kSigned = absl::FromUnixSeconds(1700000000);

std::string Id(char digit) { return std::string(size_t{40}, digit); }

// In `json`, ' stands for ", and @0, @a and @b for commit ids.
absl::StatusOr<Payload> Parse(v1::DeliverySource source, const std::string& json,
                              const std::string& event = "") {
  const std::string body =
      absl::StrReplaceAll(json, {{"'", "\""}, {"@0", Id('0')}, {"@a", Id('a')}, {"@b", Id('b')}});
  return ParsePayload({source, {{"x-github-event", event}}, body});
}

// The signatures are of "{}" with the key "key", from Python's hmac.
TEST_CASE("a signature covers the body, and its timestamp where it has one") {
  struct Case {
    Webhook webhook;
    std::string secret;
    bool is_timed;
  };
  const Case cases[] = {
      {{kGitHub,
        {{"x-hub-signature-256",
          "sha256=a777724d943eb48dc69bca8a4a6d57a04db3f9ec7e1de4e581e860265bdf3032"}},
        "{}"},
       "key",
       false},
      {{kGitLab,
        {{"webhook-id", "7"},
         {"webhook-timestamp", "1700000000"},
         {"webhook-signature", "v1,AAAA v1,62dQWDJBmyLQbjKuSALG1nK/Tac7x1bCtR9xrmxJtDc="}},
        "{}"},
       "whsec_a2V5",
       true},
      {{kBuildkite,
        {{"x-buildkite-signature",
          "timestamp=1700000000,signature="
          "9d713ed406bb7076d4123f0dc2c39d2df5c654ed4b0cd56b52c8b4c940bd63ae"}},
        "{}"},
       "key",
       true}};
  for (Case one : cases) {
    CAPTURE(one.webhook.source);
    CHECK(VerifyWebhook(one.webhook, one.secret, kSigned + absl::Minutes(4)).ok());
    for (const absl::Duration skew : {absl::Minutes(6), absl::Minutes(-6)}) {
      CHECK(VerifyWebhook(one.webhook, one.secret, kSigned + skew).ok() != one.is_timed);
    }
    for (const char* secret : {"other", "whsec_b3RoZXI=", "whsec_", ""}) {
      CHECK(absl::IsUnauthenticated(VerifyWebhook(one.webhook, secret, kSigned)));
    }
    one.webhook.body = "{ }";
    CHECK(VerifyWebhookHeaders(one.webhook, one.secret, kSigned).ok());
    CHECK_FALSE(VerifyWebhook(one.webhook, one.secret, kSigned).ok());
    one.webhook.headers.clear();
    CHECK_FALSE(VerifyWebhookHeaders(one.webhook, one.secret, kSigned).ok());
    CHECK_FALSE(VerifyWebhook(one.webhook, "", kSigned).ok());
  }
}

TEST_CASE("a plain token must be the secret, and GitHub has none") {
  CHECK(VerifyWebhook({kGitLab, {{"x-gitlab-token", "key"}}}, "key", kSigned).ok());
  CHECK(VerifyWebhook({kBuildkite, {{"x-buildkite-token", "key"}}}, "key", kSigned).ok());
  CHECK_FALSE(VerifyWebhook({kGitLab, {{"x-gitlab-token", "ke"}}}, "key", kSigned).ok());
  CHECK_FALSE(VerifyWebhook({kGitHub, {{"x-gitlab-token", "key"}}}, "key", kSigned).ok());
}

TEST_CASE("a push names its commit, which for an annotated tag is not `after`") {
  const auto github = [](const std::string& json) { return Ok(Parse(kGitHub, json, "push")); };
  const v1::Event branch =
      github("{'ref':'refs/heads/a','before':'@0','after':'@a','commits':[{'after':'x'}]}").event;
  CHECK(branch.commit() == Id('a'));
  CHECK(branch.before().empty());
  CHECK(github("{'ref':'refs/tags/v','after':'@a','head_commit':{'id':'@b'}}").event.commit() ==
        Id('b'));
  CHECK(github("{'ref':'refs/tags/v','after':'@0','head_commit':null}").event.deleted());
  CHECK_THAT(github("{'ref':'refs/pull/1/head','after':'@a'}").ignored, Has("neither"));
  const std::string tag = "{'object_kind':'tag_push','ref':'refs/tags/v','after':'@a',";
  CHECK(Ok(Parse(kGitLab, tag + "'checkout_sha':'@b'}")).event.commit() == Id('b'));
  CHECK(Ok(Parse(kGitLab, tag + "'checkout_sha':null}")).event.commit() == Id('a'));
}

TEST_CASE("a pull request is the repository's own only if both ids say so") {
  const auto is_own = [](const std::string& head, const std::string& base) {
    const std::string json = absl::StrCat(
        "{'action':'opened','number':3,'pull_request':{'head':{'sha':'@a','repo':", head,
        "},'base':{'repo':", base, "}}}");
    return Ok(Parse(kGitHub, json, "pull_request")).event.pull_request().same_repository();
  };
  CHECK(is_own("{'id':1,'fork':true}", "{'id':1}"));
  CHECK_FALSE(is_own("{'id':2,'fork':false}", "{'id':1}"));
  CHECK_FALSE(is_own("null", "{'id':1}"));
  CHECK_FALSE(is_own("null", "null"));
}

TEST_CASE("GitLab's actions are put in GitHub's words") {
  const auto event = [](const std::string& attributes, const std::string& changes = "{}") {
    return Ok(Parse(kGitLab, absl::StrCat("{'object_kind':'merge_request','changes':", changes,
                                          ",'object_attributes':{'iid':4,", attributes, "}}")))
        .event;
  };
  const v1::Event pushed =
      event("'action':'update','oldrev':'@a','updated_at':'1970-01-01 00:01:00 UTC'");
  CHECK(pushed.ref() == "refs/merge-requests/4/head");
  CHECK(pushed.values().at("action") == "synchronize");
  CHECK(pushed.pull_request().update_time().seconds() == 60);
  CHECK_FALSE(pushed.pull_request().same_repository());
  CHECK(event("'action':'update'").pull_request().unchanged());
  CHECK(event("'action':'approved'").pull_request().unchanged());
  CHECK(event("'action':'merge'").pull_request().closed());
  CHECK(event("'action':'update','oldrev':'@a','state':'closed'").pull_request().unchanged());
  const v1::PullRequest labeled =
      event("'action':'update'",
            "{'labels':{'previous':[{'title':'a'}],'current':[{'title':'a'},{'title':'b'}]}}")
          .pull_request();
  CHECK_FALSE(labeled.unchanged());
  REQUIRE(labeled.added_labels_size() == 1);
  CHECK(labeled.added_labels(0) == "b");
}

TEST_CASE("a pull request's edit calls for a build only if it changes the base branch") {
  const auto is_unchanged = [](const std::string& changes) {
    return Ok(Parse(kGitHub, "{'action':'edited','number':3,'changes':" + changes + "}",
                    "pull_request"))
        .event.pull_request()
        .unchanged();
  };
  CHECK(is_unchanged("{'title':{'from':'a'}}"));
  CHECK_FALSE(is_unchanged("{'base':{'ref':{'from':'old'}}}"));
  CHECK_FALSE(
      Ok(Parse(kGitLab,
               "{'object_kind':'merge_request','object_attributes':{'iid':4,'action':'update'},"
               "'changes':{'target_branch':{'previous':'old'}}}"))
          .event.pull_request()
          .unchanged());
}

TEST_CASE("a release is an event of its tag") {
  const auto github = [](const std::string& release) {
    return Parse(kGitHub, "{'action':'created','release':{" + release + "}}", "release");
  };
  const v1::Event event =
      Ok(github("'tag_name':'v1','target_commitish':'@a','prerelease':true,'id':9")).event;
  CHECK(event.ref() == "refs/tags/v1");
  CHECK(event.commit().empty());
  CHECK(event.values().at("prerelease") == "true");
  CHECK(event.values().at("release_id") == "9");
  CHECK_THAT(Ok(github("'tag_name':'','draft':true")).ignored, Has("draft"));
  for (const char* tag : {"''", "'../heads/main'", "null"}) {
    CHECK_THAT(ErrorOf(github(absl::StrCat("'tag_name':", tag))), Has("is not a branch, a tag"));
  }
  const v1::Event gitlab =
      Ok(Parse(kGitLab,
               "{'object_kind':'release','action':'create','tag':'v1','commit':{'id':'@a'}}"))
          .event;
  CHECK(gitlab.commit() == Id('a'));
  CHECK(gitlab.values().at("action") == "published");
}

TEST_CASE("a merge group must be on a queue's branch") {
  const auto parse = [](const std::string& action, const std::string& branch) {
    return Parse(
        kGitHub,
        absl::StrCat("{'action':'", action,
                     "','merge_group':{'head_sha':'@a','head_ref':'refs/heads/", branch, "'}}"),
        "merge_group");
  };
  const std::string branch = "gh-readonly-queue/main/pr-1-@b";
  CHECK_FALSE(Ok(parse("checks_requested", branch)).event.deleted());
  CHECK(Ok(parse("destroyed", branch)).event.deleted());
  CHECK_THAT(Ok(parse("paused", branch)).ignored, Has("start nothing"));
  CHECK_THAT(ErrorOf(parse("checks_requested", "main")), Has("is not under"));
}

TEST_CASE("Buildkite's build of a fork's main is not of the branch main") {
  const v1::Event event =
      Ok(Parse(kBuildkite,
               "{'event':'build.finished','pipeline':{'repository':'git@git.example:a/b.git'},"
               "'build':{'commit':'@a','branch':'main','state':'passed','blocked':true,"
               "'pull_request':{'id':'5','repository':'https://git.example/c/b'}}}"))
          .event;
  CHECK(event.ref() == "refs/pull/5/head");
  CHECK_FALSE(event.pull_request().same_repository());
  CHECK(event.values().at("state") == "blocked");
  CHECK_THAT(Ok(Parse(kBuildkite, "{'event':'job.started'}")).ignored, Has("start nothing"));
}

TEST_CASE("what is malformed is refused by name") {
  const auto error = [](const std::string& json) { return ErrorOf(Parse(kGitHub, json, "push")); };
  CHECK_THAT(error(""), Has("is not JSON"));
  CHECK_THAT(error("{} {}"), Has("is not JSON"));
  for (const char* json : {"[]", "3", "null", "'a'"}) CHECK_THAT(error(json), Has("JSON object"));
  CHECK_THAT(error("{'a':" + std::string(100000, '[')), Has("nested"));
  CHECK_THAT(error("{'ref':'refs/heads/a'}"), Has("no commit"));
  CHECK_THAT(error("{'ref':'refs/heads/a','after':'--all'}"), Has("not a commit id"));
  for (const char* ref : {"'main'", "'refs/heads/a:b'", "'refs/heads/'", "['refs/heads/a']"}) {
    CHECK_THAT(error(absl::StrCat("{'after':'@a','ref':", ref, "}")), Has("is not a branch"));
  }
  for (const char* ref : {"refs/pull/01/head", "refs/pull/+1/head", "refs/pull/-1/head"}) {
    CHECK(PullRequestNumber(ref) == 0);
  }
}

TEST_CASE("a damaged payload is refused, or gives a well-formed event") {
  const std::string whole = absl::StrCat(
      R"({"action":"labeled","label":{"name":"é"},"pull_request":{"number":12,"title":"a\u001b",)",
      R"("updated_at":"2026-01-01T00:00:00Z","labels":[{"name":"é"}],"head":{"sha":")", Id('a'),
      R"("}}})");
  std::mt19937 random(6);
  for (int round = 0; round < 2000; ++round) {
    std::string body = whole;
    body[random() % body.size()] = static_cast<char>(random());
    const absl::StatusOr<Payload> payload =
        ParsePayload({kGitHub, {{"x-github-event", "pull_request"}}, body});
    if (absl::IsInvalidArgument(payload.status())) continue;
    CAPTURE(Printable(body));
    const v1::Event event = Ok(payload).event;
    REQUIRE(event.pull_request().number() == PullRequestNumber(event.ref()));
    REQUIRE(Printable(event.values().at("title")) == event.values().at("title"));
    REQUIRE(v1::Event().ParseFromString(event.SerializeAsString()));
  }
}

}  // namespace
}  // namespace buildml::server
