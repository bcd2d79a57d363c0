// The interface that the loop gives to the work that it runs.

#ifndef SERVER_LOOP_LOOP_CONTEXT_H_
#define SERVER_LOOP_LOOP_CONTEXT_H_

#include <functional>

#include "absl/time/time.h"
#include "server/scheduler/api.h"

namespace buildml::server {

class Database;

// What an event may use on the loop's thread. Valid only while that event runs.
struct LoopContext {
  SchedulerApi& scheduler;
  // To be passed to the functions of server/storage/db. It is in the batch's transaction, and has
  // the changes of every earlier event.
  Database& database;
  absl::Time now;
};

// Callbacks that are shown the scheduler's changes. Both run on the loop's thread and must not
// block; either may be null.
struct LoopObserver {
  // Called in the transaction that stores the changes. An error undoes the whole batch.
  std::function<absl::Status(LoopContext&, const Changes&)> saved;
  // Called after the commit. The orders to agents have been sent by then, and are no longer in the
  // changes.
  std::function<void(const Changes&)> committed;
};

}  // namespace buildml::server

#endif  // SERVER_LOOP_LOOP_CONTEXT_H_
