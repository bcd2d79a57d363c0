// Joins agents' streams to the scheduler.

#ifndef SERVER_AGENTS_CONNECTIONS_H_
#define SERVER_AGENTS_CONNECTIONS_H_

#include <future>
#include <map>
#include <memory>
#include <set>
#include <string>

#include "absl/synchronization/mutex.h"
#include "server/agents/stream_table.h"
#include "server/agents/unheard_agents.h"
#include "server/loop/loop.h"

namespace buildml::server {

class AgentConnections {
 public:
  using Stream = AgentStreamTable::Stream;

  explicit AgentConnections(Loop& loop);

  // These two may be called from any thread, but in the order in which things happen on the stream.
  void OnMessage(const Stream& stream, v1::AttachRequest message);
  void OnClosed(const Stream& stream);

  // Looks for `image` on the agents that fit `need`. Those that have not listed their images since
  // `since` are asked to, and waited for a bounded time. Never call it from the loop's thread.
  absl::StatusOr<ImagesOnAgents> FindImage(const HostRequirements& need,
                                           const ImageReference& image, absl::Time since);

  // Sends a message to the agent that is running an attempt. It is lost if the stream then breaks.
  // kNotFound: the attempt is not under way. kUnavailable: its agent is not connected. Not from the
  // loop's thread.
  absl::Status SendToAgentOf(const std::string& attempt_id, const v1::AttachResponse& message);

  // The load that each agent last reported, by name. Any thread may call this; loads do not pass
  // through the loop.
  std::map<std::string, v1::HostLoad> Loads() const;

  UnheardAgents& unheard() { return unheard_; }

  // Only the loop's thread may call these three, or the thread that has stopped the loop.
  void Deliver(Orders orders);
  void OnCommitted(const Changes& changes);
  void CloseAll(const absl::Status& status) { streams_table_.CloseAll(status); }

 private:
  struct Listing {
    absl::Time asked;
    std::set<std::string> awaited;
    std::promise<void> done;
  };

  absl::Status Handle(LoopContext& ctx, const Stream& stream, const v1::AttachRequest& message);
  void OnAttachment(const std::string& agent, const Stream& stream, bool attached);
  // Records the load of the stream's agent. False if the stream is not yet known to be an agent's.
  bool RecordLoad(const Stream& stream, const v1::HostLoad& load);
  void Answered(const std::string& agent, int64_t listing);

  Loop& loop_;
  UnheardAgents unheard_;

  mutable absl::Mutex load_mutex_;
  std::map<std::string, v1::HostLoad> loads_ ABSL_GUARDED_BY(load_mutex_);
  absl::flat_hash_map<const AgentStream*, std::string> load_senders_ ABSL_GUARDED_BY(load_mutex_);

  // Only the loop's thread uses the members below.
  AgentStreamTable streams_table_;
  std::map<int64_t, Listing> listings_;
  // When each agent's latest list of images was asked for.
  std::map<std::string, absl::Time> listed_;
  int64_t last_listing_ = 0;
};

}  // namespace buildml::server

#endif  // SERVER_AGENTS_CONNECTIONS_H_
