// Following all objects of one kind: a list, and then watches from where it left off.

#ifndef AGENT_CLUSTER_KUBE_WATCHER_H_
#define AGENT_CLUSTER_KUBE_WATCHER_H_

#include <functional>
#include <optional>
#include <set>
#include <string>
#include <utility>

#include "agent/cluster/kube/api_client.h"
#include "agent/cluster/kube/watch_stream.h"

namespace buildml::agent::kube {

// Not thread-safe. The handlers run on the thread that calls Run or Step.
class Watcher {
 public:
  struct Handlers {
    ObjectHandler on_object;
    // A list is complete, and `on_object` has had each of these. Any other object was absent when
    // the list began.
    std::function<void(const std::set<std::string>& names)> on_listed;
    // Why the objects cannot be followed, each time that the cause changes. Empty: they can again.
    std::function<void(const std::string& problem)> on_problem;
  };

  // `path` is a collection's.
  Watcher(ApiClient& api, std::string path, Handlers handlers)
      : api_(api), path_(std::move(path)), handlers_(std::move(handlers)) {}

  // Takes steps until `stop`, with growing pauses while they fail.
  void Run(const Interrupt& stop);
  // Makes one list or one watch, whichever is due, and returns whether it went well.
  bool Step(const Interrupt& stop);

 private:
  ApiReply List(const Interrupt& stop);
  ApiReply Watch(const Interrupt& stop);
  // Tells the handler if `reply` differs in its code from the last.
  void NoteReply(const ApiReply& reply);

  ApiClient& api_;
  const std::string path_;
  const Handlers handlers_;
  http::KeptConnections connections_;
  // Opaque. Empty: a list is needed.
  std::string version_;
  absl::Time next_list_ = absl::InfinitePast();
  // That of the last step, if it failed.
  std::optional<int> failure_code_;
};

}  // namespace buildml::agent::kube

#endif  // AGENT_CLUSTER_KUBE_WATCHER_H_
