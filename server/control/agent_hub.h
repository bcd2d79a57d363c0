// Joins agents' streams to the scheduler.

#ifndef SERVER_CONTROL_AGENT_HUB_H_
#define SERVER_CONTROL_AGENT_HUB_H_

#include <future>
#include <map>
#include <memory>
#include <set>
#include <string>

#include "server/control/loop.h"
#include "server/plan/tools.h"

namespace buildml::server {

// The server's end of one stream. Calls never block, and do nothing once it is closed.
class AgentStream {
 public:
  virtual ~AgentStream() = default;
  virtual void Send(v1::AttachResponse message) = 0;
  virtual void Close(const absl::Status& status) = 0;
};

class AgentHub {
 public:
  using Stream = std::shared_ptr<AgentStream>;

  explicit AgentHub(Loop& loop) : loop_(loop) {}

  // From any thread, in the order things happen on the stream.
  void OnMessage(const Stream& stream, v1::AttachRequest message);
  void OnClosed(const Stream& stream);

  // Has the agents that fit list their images, unless they have done so `since`, and waits a
  // bounded time for them. Not from the loop's thread.
  absl::StatusOr<ImagesOnAgents> FindImage(const Need& need, const ImageReference& image,
                                           absl::Time since);

  // From the loop's thread.
  void Deliver(const Orders& orders);
  void CloseAll(const absl::Status& status);

 private:
  struct Listing {
    absl::Time asked;
    std::set<std::string> awaited;
    std::promise<void> done;
  };

  absl::Status Attach(Turn& turn, const Stream& stream, const v1::AttachRequest& hello);
  void Answered(const std::string& agent, int64_t listing);
  void Drop(const std::string& agent, const absl::Status& status);

  Loop& loop_;
  // The rest is the loop's thread's alone.
  std::map<std::string, Stream> streams_;
  std::map<AgentStream*, std::string> names_;
  std::map<int64_t, Listing> listings_;
  // By agent, when the latest list that it gave was asked for.
  std::map<std::string, absl::Time> listed_;
  int64_t last_listing_ = 0;
};

}  // namespace buildml::server

#endif  // SERVER_CONTROL_AGENT_HUB_H_
