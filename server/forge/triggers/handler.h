// Acting on a stored delivery.

#ifndef SERVER_FORGE_TRIGGERS_HANDLER_H_
#define SERVER_FORGE_TRIGGERS_HANDLER_H_

#include <cstdint>
#include <vector>

#include "buildml/v1/triggers.pb.h"
#include "common/pipeline/triggers.h"
#include "server/access/limits/rate_limits.h"
#include "server/loop/loop.h"
#include "server/loop/notifier.h"
#include "server/notifications/receivers.h"
#include "server/remotes/remote_calls.h"
#include "server/runs/commands/run_commands.h"
#include "server/storage/db/readers.h"
#include "server/storage/git/mirrors.h"

namespace buildml::server {

// Where a try at a delivery found the event's commit.
enum class CommitFound : uint8_t {
  // The commit was not looked for, or could not be fetched.
  kNo,
  // The mirror has the commit, but not on the event's ref.
  kElsewhere,
  kOnRef,
  kAtTip,
};

// Starts or cancels the runs that a delivery calls for. Thread-safe, but calls for one lane of a
// repository must not overlap.
class DeliveryHandler {
 public:
  DeliveryHandler(Readers& readers, Loop& loop, Mirrors& mirrors, RemoteCalls& calls,
                  Notifier& notifier, RunCommands& runs, const pipeline::Limits& limits,
                  RetryPolicy retry, const Receivers& receivers, RateLimits& rate_limits)
      : readers_(readers),
        loop_(loop),
        mirrors_(mirrors),
        calls_(calls),
        notifier_(notifier),
        runs_(runs),
        limits_(limits),
        retry_(retry),
        receivers_(receivers),
        rate_limits_(rate_limits) {}

  // The limits that say when Handle may next be called for a repository.
  RateLimits& rate_limits() const { return rate_limits_; }

  // Makes one try, and stores what came of it or when to try again. It blocks on git. An error
  // means that nothing could be stored.
  absl::Status Handle(const v1::Repo& repo, v1::Delivery delivery,
                      const Mirrors::Cancelled& cancelled);

 private:
  absl::Status ActOn(const v1::Repo& repo, v1::Delivery& delivery,
                     const Mirrors::Cancelled& cancelled, CommitFound& found,
                     std::vector<v1::Run>& unstarted);

  Readers& readers_;
  Loop& loop_;
  Mirrors& mirrors_;
  RemoteCalls& calls_;
  Notifier& notifier_;
  RunCommands& runs_;
  const pipeline::Limits& limits_;
  const RetryPolicy retry_;
  const Receivers& receivers_;
  RateLimits& rate_limits_;
};

}  // namespace buildml::server

#endif  // SERVER_FORGE_TRIGGERS_HANDLER_H_
