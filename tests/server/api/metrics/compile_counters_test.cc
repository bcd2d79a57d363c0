#include <google/protobuf/text_format.h>

#include "server/api/metrics/metrics.h"
#include "tests/support/testing.h"

namespace buildml::server {
namespace {

using testing::Has;

// The changes of an execution in `scope` whose one attempt is `text`. Nothing has ended in them.
Changes WithAttempt(const std::string& scope, const std::string& text) {
  auto plan = std::make_shared<records::ExecutionPlan>();
  plan->mutable_spec()->set_scope(scope);
  Changes changes;
  ChangedExecution& execution = changes.executions.emplace_back();
  execution.plan = plan;
  REQUIRE(google::protobuf::TextFormat::ParseFromString(text, execution.record.add_attempts()));
  return changes;
}

TEST_CASE("the compiles of an attempt and of its helper are each counted once, and apart") {
  Changes changes = WithAttempt("protected", R"pb(
    id: "own"
    outcome {
      compile {
        hits: 7
        misses: 2
        mismatches: 1
        memory_retries: 1
        saved_time { seconds: 70 }
      }
    }
    helpers {
      id: "other"
      outcome {
        compile {
          hits: 2
          misses: 4
          compile_time { seconds: 40 }
          saved_time { seconds: 20 }
        }
      }
    }
  )pb");
  const v1::Attempt& attempt = changes.executions[0].record.attempts(0);
  Metrics metrics;
  CHECK_THAT(metrics.Render(), Has("buildml_compile_mismatches_total{scope=\"protected\"} 0\n"));
  changes.ended_attempts = {attempt.helpers(0)};
  changes.helper_compiles = {{"protected", attempt.helpers(0).outcome().compile()}};
  metrics.Count(changes);
  changes.helper_compiles.clear();
  changes.ended_attempts = {attempt};
  metrics.Count(changes);
  changes.ended_attempts.clear();
  metrics.Count(changes);
  for (const std::string line :
       {R"(compile_calls_total{role="job",verdict="hit"} 7)",
        R"(compile_calls_total{role="helper",verdict="miss"} 4)",
        R"(compile_seconds_total{role="helper"} 40)", "compile_saved_seconds_total 70",
        "compile_memory_retries_total 1", R"(compile_mismatches_total{scope="protected"} 1)",
        R"(attempts_total{outcome="succeeded"} 1)"}) {
    CHECK_THAT(metrics.Render(), Has("buildml_" + line + "\n"));
  }
}

TEST_CASE("a job's wild sums move the compile counters only so far") {
  Changes changes = WithAttempt("fork:7", R"pb(
    outcome {
      compile {
        hits: -5
        mismatches: 3
        saved_time { seconds: 999999999999 }
      }
    }
  )pb");
  changes.ended_attempts = {changes.executions[0].record.attempts(0)};
  Metrics metrics;
  metrics.Count(changes);
  CHECK_THAT(metrics.Render(), Has("{role=\"job\",verdict=\"hit\"} 0\n") &&
                                   Has("buildml_compile_mismatches_total{scope=\"other\"} 3\n") &&
                                   Has("buildml_compile_saved_seconds_total 3600000\n"));
}

}  // namespace
}  // namespace buildml::server
