// What the API server answered.

#ifndef AGENT_CLUSTER_KUBE_API_REPLY_H_
#define AGENT_CLUSTER_KUBE_API_REPLY_H_

#include <string>

namespace buildml::agent::kube {

struct ApiReply {
  bool ok() const { return code / 100 == 2; }
  // Whether the call failed in a way that leaves open if it took effect.
  bool is_inconclusive() const { return code == 0 || code == 408 || code >= 500; }
  // A 409 alone does not say this: a call that loses a race to update a quota gets one too.
  bool already_exists() const { return code == 409 && reason == "AlreadyExists"; }
  // Whether the API server itself, and no proxy before it, says that there is no such object.
  bool not_found() const { return code == 404 && reason == "NotFound"; }

  // The HTTP status. Zero: no whole answer came.
  int code = 0;
  // Of a failure: Kubernetes' word for it, and a printable line for people.
  std::string reason;
  std::string message;
  // Of a success.
  std::string body;
};

}  // namespace buildml::agent::kube

#endif  // AGENT_CLUSTER_KUBE_API_REPLY_H_
