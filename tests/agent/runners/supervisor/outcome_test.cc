#include "agent/runners/supervisor/outcome.h"

#include "tests/support/testing.h"

namespace buildml::agent {
namespace {

using testing::Has;

TEST_CASE("the first thing that went wrong decides an outcome") {
  const Job job = {.folder = AttemptFolder("/state/a")};
  CHECK(ToOutcome(job, {.killed_for_memory = true}).failure() == v1::FAILURE_KIND_UNSPECIFIED);
  CHECK(ToOutcome(job, {.run_status = 1, .killed_for_memory = true}).failure() ==
        v1::FAILURE_KIND_OUT_OF_MEMORY);
  CHECK(ToOutcome(job, {.run_status = 0, .stop_reason = StopReason::kTimeLimit}).failure() ==
        v1::FAILURE_KIND_TIME_LIMIT);
  CHECK(ToOutcome(job, {.run_status = 3, .finally_timed_out = true}).failure() ==
        v1::FAILURE_KIND_SCRIPT);
  CHECK(ToOutcome(job, {.run_status = 3, .finally_status = 4}).exit_code() == 3);
  CHECK_THAT(ToOutcome(job, {.finally_status = 4}).message(),
             Has("`finally` exited with status 4"));
}

}  // namespace
}  // namespace buildml::agent
