// Joins agents' streams to the scheduler.

#ifndef SERVER_CONTROL_AGENT_HUB_H_
#define SERVER_CONTROL_AGENT_HUB_H_

#include <functional>
#include <future>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>

#include "server/control/loop.h"
#include "server/plan/tools.h"
#include "server/scheduler/switchboard.h"

namespace buildml::server {

class AgentHub {
 public:
  using Stream = Switchboard::Stream;
  // It is called on any thread, must not block, and must not call the hub.
  using LoadHook = std::function<void(const std::string& agent, const v1::HostLoad&)>;

  explicit AgentHub(Loop& loop);

  // From any thread, in the order things happen on the stream.
  void OnMessage(const Stream& stream, v1::AttachRequest message);
  void OnClosed(const Stream& stream);

  // Has the agents that fit list their images, unless they have done so `since`, and waits a
  // bounded time for them. Not from the loop's thread.
  absl::StatusOr<ImagesOnAgents> FindImage(const Need& need, const ImageReference& image,
                                           absl::Time since);

  // Sends a message to the agent that is running an attempt. It is lost if the stream then breaks.
  // kNotFound: the attempt is not under way. kUnavailable: its agent is not connected. Not from the
  // loop's thread.
  absl::Status SendToHolder(const std::string& attempt_id, const v1::AttachResponse& message);

  // From any thread. The hook is given each HostLoad as it arrives, without the loop's help. Once
  // this returns, the hook before it is not running and never will be; null sets none.
  void SetLoadHook(LoadHook hook);

  // From the loop's thread.
  void Deliver(Orders orders) { switchboard_.Deliver(std::move(orders)); }
  void CloseAll(const absl::Status& status) { switchboard_.CloseAll(status); }

 private:
  struct Listing {
    absl::Time asked;
    std::set<std::string> awaited;
    std::promise<void> done;
  };

  absl::Status Handle(Turn& turn, const Stream& stream, const v1::AttachRequest& message);
  void OnAttachment(const std::string& agent, const Stream& stream, bool attached);
  // False if the stream is not yet known to be an agent's.
  bool PassLoad(const Stream& stream, const v1::HostLoad& load);
  void Answered(const std::string& agent, int64_t listing);

  Loop& loop_;

  std::mutex load_mutex_;
  LoadHook load_hook_;
  absl::flat_hash_map<const AgentStream*, std::string> load_senders_;

  // The rest is the loop's thread's alone.
  Switchboard switchboard_;
  std::map<int64_t, Listing> listings_;
  // By agent, when the latest list that it gave was asked for.
  std::map<std::string, absl::Time> listed_;
  int64_t last_listing_ = 0;
};

}  // namespace buildml::server

#endif  // SERVER_CONTROL_AGENT_HUB_H_
