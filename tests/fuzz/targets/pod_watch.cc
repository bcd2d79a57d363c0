#include <nlohmann/json.hpp>

#include "agent/cluster/kube/watch_stream.h"
#include "agent/cluster/logic/pod_state.h"
#include "agent/cluster/logic/verdicts.h"
#include "common/api/terms.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "tests/fuzz/targets/targets.h"

namespace buildml::fuzz {
namespace {

bool FuzzPodWatch(absl::string_view input) {
  agent::kube::WatchStream stream("1", [](const nlohmann::json& object, bool deleted) {
    const agent::PodState pod = agent::ReadPodState(object);
    const v1::Outcome outcome = agent::OutcomeOfEndedPod(pod, deleted);
    // Only the Pod's own agent can say that a job succeeded.
    BUILDML_CHECK(!Succeeded(outcome) && IsUtf8(outcome.message()));
    BUILDML_CHECK(IsUtf8(agent::StatusOf(pod).reason()));
    if (const auto obstacle = agent::FindObstacle(pod))
      BUILDML_CHECK(!Succeeded(obstacle->outcome));
    agent::IsNodeReady(object);
  });
  const size_t half = input.size() / 2;
  return stream.Take(input.substr(0, half)) && stream.Take(input.substr(half));
}

}  // namespace

Target PodWatchTarget() {
  return {"pod_watch",
          FuzzPodWatch,
          {R"({"type":"BOOKMARK","object":{"metadata":{"resourceVersion":"2"}}})"
           "\n",
           R"({"type":"DELETED","object":{"metadata":{"name":"p","resourceVersion":"3",)"
           R"("labels":{"buildml.dev/attempt":"0"},"deletionGracePeriodSeconds":30},)"
           R"("spec":{"nodeName":"n","schedulingGates":[{"name":"g"}]},)"
           R"("status":{"phase":"Failed","reason":"Evicted","message":"low on resource: memory",)"
           R"("conditions":[{"type":"DisruptionTarget","status":"True"}],"containerStatuses":[)"
           R"({"name":"job","state":{"terminated":{"exitCode":137,"reason":"OOMKilled"}}},)"
           R"({"name":"agent","state":{"waiting":{"reason":"ErrImagePull"}}}]}}})"
           "\n"}};
}

}  // namespace buildml::fuzz
