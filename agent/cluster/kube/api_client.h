// Calls to Kubernetes' API server.

#ifndef AGENT_CLUSTER_KUBE_API_CLIENT_H_
#define AGENT_CLUSTER_KUBE_API_CLIENT_H_

#include <cstdint>
#include <map>
#include <nlohmann/json_fwd.hpp>
#include <string>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "agent/cluster/kube/api_reply.h"
#include "agent/cluster/kube/call_pacer.h"
#include "agent/os/interrupt.h"
#include "common/http/client.h"

namespace buildml::agent::kube {

// Where Kubernetes puts a Pod's `token`, `ca.crt` and `namespace`.
inline constexpr char kServiceAccountFolder[] = "/var/run/secrets/kubernetes.io/serviceaccount";

struct ApiAccess {
  // The API server of the variables that Kubernetes sets in a Pod, and the files in `folder`.
  static absl::StatusOr<ApiAccess> InCluster(const Path& folder);

  // Such as "https://10.96.0.1:443".
  std::string url;
  // Kubernetes replaces both files as it rotates them. The token is read for each call, and the
  // authorities for each connection.
  Path token_file;
  Path authorities_file;
};

struct ApiRequest {
  http::Request::Method method = http::Request::Method::kGet;
  // With its query.
  std::string path;
  // JSON.
  std::string body;
  // The call counts against the rate, but waits only for a pause that the API server asked for.
  bool urgent = false;
  // When set, takes the body of a success as it comes. `timeout` then starts again at each piece.
  ByteSink sink;
  // Longer than the minute after which the API server gives up on a call.
  absl::Duration timeout = absl::Seconds(65);
};

// The path of a namespace's objects of one kind, such as "pods".
std::string CollectionPath(const std::string& name_space, const std::string& kind);

// A value that is no object if `text` is not JSON.
nlohmann::json ParseObject(absl::string_view text);
// Bytes that are not UTF-8 are replaced.
std::string Serialize(const nlohmann::json& object);
// A member of the object's `metadata`, such as "name". Empty if it has none.
std::string MetadataText(const nlohmann::json& object, const char* name);

// The failure that a Status object describes.
ApiReply ReadFailure(const nlohmann::json& status);

// Makes each call once, at a bounded rate. A Retry-After holds back all calls. Thread-safe.
class ApiClient {
 public:
  ApiClient(ApiAccess access, int calls_per_second)
      : access_(std::move(access)), pacer_(calls_per_second) {}

  ApiReply Call(const ApiRequest& request, http::KeptConnections& connections,
                const Interrupt& stop);

  // How many calls have ended, by ApiReply::code.
  std::map<int, int64_t> CallCounts() const;

 private:
  // False if `stop` came first.
  bool WaitForTurn(bool urgent, const Interrupt& stop);
  absl::StatusOr<http::Reply> Send(const ApiRequest& request, http::KeptConnections& connections,
                                   const Interrupt& stop) const;

  const ApiAccess access_;
  mutable absl::Mutex mutex_;
  CallPacer pacer_ ABSL_GUARDED_BY(mutex_);
  std::map<int, int64_t> call_counts_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace buildml::agent::kube

#endif  // AGENT_CLUSTER_KUBE_API_CLIENT_H_
