// RunService's streams. Each blocks until its stream ends, and has that call's errors.

#ifndef SERVER_RUNS_COMMANDS_RUN_STREAMS_H_
#define SERVER_RUNS_COMMANDS_RUN_STREAMS_H_

#include <functional>

#include "buildml/v1/runs.pb.h"
#include "server/loop/notifier.h"
#include "server/storage/blobs/log_store.h"
#include "server/storage/db/readers.h"

namespace buildml::server {

template <typename Message>
struct StreamWriter {
  // Sends a message. Returns false once the caller has gone.
  std::function<bool(const Message&)> send;
  std::function<bool()> is_gone;
};

// Thread-safe.
class RunStreams {
 public:
  RunStreams(Readers& readers, const LogStore& logs, Notifier& notifier)
      : readers_(readers), logs_(logs), notifier_(notifier) {}

  absl::Status WatchRun(const v1::WatchRunRequest& request,
                        const StreamWriter<v1::WatchRunResponse>& writer);
  absl::Status ReadLog(const v1::ReadLogRequest& request,
                       const StreamWriter<v1::ReadLogResponse>& writer);

 private:
  Readers& readers_;
  const LogStore& logs_;
  Notifier& notifier_;
};

}  // namespace buildml::server

#endif  // SERVER_RUNS_COMMANDS_RUN_STREAMS_H_
