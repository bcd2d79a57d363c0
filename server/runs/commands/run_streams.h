// RunService's streams, which are read a message at a time so that none waits on a thread.

#ifndef SERVER_RUNS_COMMANDS_RUN_STREAMS_H_
#define SERVER_RUNS_COMMANDS_RUN_STREAMS_H_

#include <memory>
#include <optional>

#include "buildml/v1/runs.pb.h"
#include "server/loop/followers.h"
#include "server/runs/commands/run_feeds.h"
#include "server/storage/blobs/log_store.h"
#include "server/storage/db/readers.h"

namespace buildml::server {

// What a stream has after the message that it has just given, if it gave one.
enum class Sequel : uint8_t { kMore, kMoreAfterNews, kEnd };

// The messages of one call. Not thread-safe.
template <typename Message>
class MessageStream {
 public:
  virtual ~MessageStream() = default;

  // Sets `message` if there is one to send now, to little more than `room` bytes if it can be cut
  // there. It has `follower` listen for news of what it reads. An error is the call's own.
  virtual absl::StatusOr<Sequel> Next(Follower& follower, size_t room,
                                      std::optional<Message>& message) = 0;
};

// Thread-safe. A stream must not outlive it.
class RunStreams {
 public:
  RunStreams(Readers& readers, const LogStore& logs)
      : readers_(readers), logs_(logs), feeds_(readers) {}

  // As RunFeeds::OnCommitted.
  void OnCommitted(const Changes& changes) { feeds_.OnCommitted(changes); }

  std::unique_ptr<MessageStream<v1::WatchRunResponse>> WatchRun(const v1::WatchRunRequest& request);
  absl::StatusOr<std::unique_ptr<MessageStream<v1::ReadLogResponse>>> ReadLog(
      const v1::ReadLogRequest& request);

 private:
  Readers& readers_;
  const LogStore& logs_;
  RunFeeds feeds_;
};

}  // namespace buildml::server

#endif  // SERVER_RUNS_COMMANDS_RUN_STREAMS_H_
