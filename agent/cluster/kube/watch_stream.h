// Reading the body of a watch, with no I/O.

#ifndef AGENT_CLUSTER_KUBE_WATCH_STREAM_H_
#define AGENT_CLUSTER_KUBE_WATCH_STREAM_H_

#include <functional>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <utility>

#include "absl/strings/string_view.h"
#include "agent/cluster/kube/api_reply.h"
#include "common/base/units.h"

namespace buildml::agent::kube {

// Several times the largest object that etcd stores by default.
inline constexpr Bytes kLargestWatchEvent = MiB(16);

// Takes an object as it is now or, if `deleted`, as it last was.
using ObjectHandler = std::function<void(const nlohmann::json& object, bool deleted)>;

// Splits a watch into its events, one to a line, and passes their objects on. Not thread-safe.
class WatchStream {
 public:
  WatchStream(std::string version, ObjectHandler handler)
      : version_(std::move(version)), handler_(std::move(handler)) {}

  // Takes the next piece. False once the stream has failed.
  bool Take(absl::string_view piece);

  // The resource version of the last whole event or bookmark, from which a new watch goes on.
  const std::string& version() const { return version_; }
  // An ERROR event, or what was wrong with the stream.
  const std::optional<ApiReply>& failure() const { return failure_; }

 private:
  void TakeEvent(absl::string_view line);

  std::string version_;
  const ObjectHandler handler_;
  std::string line_;
  std::optional<ApiReply> failure_;
};

}  // namespace buildml::agent::kube

#endif  // AGENT_CLUSTER_KUBE_WATCH_STREAM_H_
