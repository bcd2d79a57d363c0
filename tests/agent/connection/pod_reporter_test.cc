#include "agent/connection/pod_reporter.h"

#include "common/api/terms.h"
#include "tests/support/testing.h"

namespace buildml::agent {
namespace {

// Whether the server would hear of an attempt that ends with `kind`.
bool IsPosted(v1::FailureKind kind, bool stopped_by_server) {
  ReportQueue queue;
  std::string withheld;
  PodReporter reporter(queue, [&withheld](const std::string& why) { withheld = why; });
  if (stopped_by_server) reporter.SetStoppedByServer();
  v1::AttemptReport report;
  report.set_phase(v1::ATTEMPT_PHASE_ENDED);
  *report.mutable_outcome() = Failure(kind, "why");
  reporter.Report(report);
  const bool is_posted = !queue.Open().attempts().empty();
  CHECK(withheld == (is_posted ? "" : "why"));
  CHECK((reporter.phase() == v1::ATTEMPT_PHASE_ENDED) == is_posted);
  return is_posted;
}

TEST_CASE("a Pod reports only the outcomes whose cause it knows") {
  CHECK(IsPosted(v1::FAILURE_KIND_SCRIPT, false));
  CHECK(IsPosted(v1::FAILURE_KIND_OUT_OF_MEMORY, false));
  CHECK(IsPosted(v1::FAILURE_KIND_CANCELLED, true));
  CHECK_FALSE(IsPosted(v1::FAILURE_KIND_CANCELLED, false));
  CHECK_FALSE(IsPosted(v1::FAILURE_KIND_AGENT_LOST, false));
}

}  // namespace
}  // namespace buildml::agent
