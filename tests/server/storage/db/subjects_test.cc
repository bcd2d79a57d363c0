#include "server/storage/db/subjects.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "server/storage/db/database.h"
#include "server/storage/db/migrate.h"
#include "tests/support/testing.h"

namespace buildml::server {
namespace {

using testing::Ok;

std::string DigestOfAll(char digit) { return std::string(64, digit); }

TEST_CASE("builds from before the index are found by digest, in pages, until they are deleted") {
  const auto database = Ok(Database::Open(":memory:", Database::Access::kWrite));
  std::vector<std::string> earlier = Migrations();
  earlier.erase(std::ranges::find_if(earlier,
                                     [](const std::string& script) {
                                       return absl::StrContains(script, "execution_subjects");
                                     }),
                earlier.end());
  Ok(Migrate(*database, earlier));
  const auto add_execution = [&](int64_t id, const std::string& record) {
    Ok(
        database->Execute("INSERT INTO executions (id, state, last_used, log_bytes, record) "
                          "VALUES (?, 'expired', 0, 0, ?)",
                          {id, Blob{record}}));
  };
  records::ExecutionRecord built;
  built.mutable_outcome()->add_outputs()->set_sha256(DigestOfAll('1'));
  (*built.mutable_outcome()->mutable_images())["a"] = "hub:5000/a@sha256:" + DigestOfAll('2');
  add_execution(1, built.SerializeAsString());
  add_execution(2, built.SerializeAsString());
  add_execution(3, "damaged");
  built.mutable_outcome()->set_failure(v1::FAILURE_KIND_WHEEL_CHECK);
  add_execution(4, built.SerializeAsString());
  records::JobRecord published;
  published.mutable_job()->set_state(v1::JOB_STATE_SUCCEEDED);
  published.mutable_job()->add_publications()->set_sha256(DigestOfAll('1'));
  Ok(
      database->RunScript("INSERT INTO runs (id, repository, pipeline, number, state, record) "
                          "VALUES (7, '', '', 1, 0, x'')"));
  Ok(
      database->Execute("INSERT INTO jobs (run_id, position, name, revision, record) "
                        "VALUES (7, 0, 'publish', 1, ?)",
                        {Blob{published.SerializeAsString()}}));
  Ok(Migrate(*database, Migrations()));

  using Ids = std::vector<ExecutionId>;
  const auto executions = [&](char digit, int64_t after, int64_t most) {
    return Ok(ExecutionsOfSubject(*database, DigestOfAll(digit), ExecutionId{after}, most));
  };
  const auto jobs = [&](JobRef after) {
    return Ok(JobsOfSubject(*database, DigestOfAll('1'), after, 9));
  };
  CHECK(executions('1', 0, 1) == Ids{ExecutionId{1}});
  CHECK(executions('1', 1, 9) == Ids{ExecutionId{2}});
  CHECK(executions('2', 0, 9).size() == 2);
  CHECK(executions('3', 0, 9).empty());
  REQUIRE(jobs({}).size() == 1);
  CHECK(jobs(jobs({}).front()).empty());

  Ok(database->RunScript("DELETE FROM jobs; DELETE FROM executions WHERE id = 1"));
  CHECK(executions('1', 0, 9) == Ids{ExecutionId{2}});
  CHECK(jobs({}).empty());
}

}  // namespace
}  // namespace buildml::server
