#include "server/agents/pod_messages.h"

#include <utility>

#include "server/scheduler/pod_names.h"

namespace buildml::server {

v1::AttachRequest FromPod(const Caller& caller, v1::AttachRequest message, bool is_first) {
  const PodCaller& pod = caller.pod;
  v1::AttachRequest kept;
  if (is_first) {
    kept.mutable_hello()->set_name(PodStreamName(caller.agent, pod.attempt_id));
    kept.mutable_hello()->set_instance_id(pod.instance);
    kept.add_attempts()->set_attempt_id(pod.attempt_id);
  }
  for (v1::AttemptReport& report : *message.mutable_attempts()) {
    if (report.attempt_id() != pod.attempt_id) continue;
    kept.clear_attempts();
    report.clear_grant();
    report.clear_pod();
    *kept.add_attempts() = std::move(report);
  }
  if (!kept.attempts().empty()) kept.mutable_attempts(0)->set_execution_id(pod.execution_id);
  return kept;
}

}  // namespace buildml::server
