// Which stream belongs to which agent. A Pod's stream is kept here too, under its PodStreamName.

#ifndef SERVER_AGENTS_STREAM_TABLE_H_
#define SERVER_AGENTS_STREAM_TABLE_H_

#include <functional>
#include <map>
#include <memory>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "server/scheduler/api.h"

namespace buildml::server {

// The server's end of one stream. Calls never block, and do nothing once it is closed.
class AgentStream {
 public:
  virtual ~AgentStream() = default;
  virtual void Send(v1::AttachResponse message) = 0;
  virtual void Close(const absl::Status& status) = 0;
};

// Not thread-safe.
class AgentStreamTable {
 public:
  using Stream = std::shared_ptr<AgentStream>;
  // Told when a stream has been accepted as an agent's, and when it no longer is.
  using Observer = std::function<void(const std::string& agent, const Stream&, bool attached)>;

  explicit AgentStreamTable(Observer observer) : observer_(std::move(observer)) {}

  // Passes a message to the scheduler; a stream's first message attaches its agent. After an error,
  // the caller must close the stream with that error.
  absl::Status OnMessage(SchedulerApi& scheduler, const Stream& stream,
                         const v1::AttachRequest& message, absl::Time now);
  void OnClosed(SchedulerApi& scheduler, const Stream& stream, absl::Time now);
  // The name of the stream's agent, or null if the stream has not been accepted as an agent's.
  const std::string* NameOf(const Stream& stream) const;

  bool IsAttached(const std::string& agent) const { return streams_.contains(agent); }

  // Sends the orders, in as many messages as their size calls for. Returns, by agent, the failures
  // of the attempts that are too large to send, for the caller to pass to Fail.
  using Failures = std::map<std::string, v1::AttachRequest>;
  Failures Deliver(Orders orders);
  // Tells the scheduler of `failures`. An agent that has left is sent its orders again when it is
  // back, and they fail then.
  void Fail(SchedulerApi& scheduler, const Failures& failures, absl::Time now) const;
  // Closes every stream with `status`, without telling the scheduler. It is for when the scheduler
  // is being reloaded or the server is stopping.
  void CloseAll(const absl::Status& status);

 private:
  void Drop(const std::string& agent, const absl::Status& status);

  Observer observer_;
  std::map<std::string, Stream> streams_;
  absl::flat_hash_map<AgentStream*, std::string> names_;
};

}  // namespace buildml::server

#endif  // SERVER_AGENTS_STREAM_TABLE_H_
