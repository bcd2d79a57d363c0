// The server's parts, joined together. gRPC and HTTP are laid over this.

#ifndef SERVER_CONTROL_CORE_H_
#define SERVER_CONTROL_CORE_H_

#include <functional>
#include <memory>
#include <vector>

#include "server/control/agent_hub.h"
#include "server/control/janitor.h"
#include "server/control/notifier.h"
#include "server/control/preparer.h"
#include "server/control/releaser.h"
#include "server/grants/vault.h"
#include "server/metrics/metrics.h"

namespace buildml::server {

struct CoreSettings {
  SchedulerSettings scheduler;
  PlanSettings plan;
  RetentionSettings retention;
  StorageSettings storage;
};

// Sees what the scheduler decides. Both run on the loop's thread and must not block; either may be
// null.
struct Observer {
  // In the transaction that stores the changes. An error undoes the whole batch.
  std::function<absl::Status(Turn&, const Changes&)> saved;
  // The orders have gone out by then, and are no longer among the changes.
  std::function<void(const Changes&)> committed;
};

// Every member is thread-safe, but for the calls that say they belong to the loop's thread.
struct Core {
  // Locks `data_dir` and migrates its database. The readers work from here on, but an event posted
  // to the loop waits for Start.
  static absl::StatusOr<std::unique_ptr<Core>> Open(const Path& data_dir,
                                                    const CoreSettings& settings);
  Core(const Path& data_dir, const CoreSettings& settings, Fd lock, Vault vault,
       std::unique_ptr<Database> database);
  ~Core() { Stop(); }

  // Before Start. What `observer` uses must live until Stop.
  void Observe(Observer observer) { observers.push_back(std::move(observer)); }
  // Takes up the work that was under way.
  absl::Status Start();
  // Ends agents' streams and the loop. Calls that change something fail from here on.
  void Stop();

  const Path data_dir;
  const CoreSettings settings;
  const Fd lock;
  const Vault vault;
  Readers readers;
  BlobStore blobs;
  LogStore logs;
  Mirrors mirrors;
  Metrics metrics;
  Notifier notifier;
  // By repository and pipeline file.
  KeyedLock submitting;
  std::vector<Observer> observers;
  Loop loop;
  AgentHub hub;
  const PlanTools tools;
  Preparer preparer;
  Releaser releaser;
  Janitor janitor;
};

}  // namespace buildml::server

#endif  // SERVER_CONTROL_CORE_H_
