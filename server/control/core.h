// The server's parts, joined together. gRPC and HTTP are laid over this.

#ifndef SERVER_CONTROL_CORE_H_
#define SERVER_CONTROL_CORE_H_

#include <memory>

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
};

// Every member is thread-safe, but for the calls that say they belong to the loop's thread.
struct Core {
  // Locks `data_dir`, migrates its database and takes up the work that was under way.
  static absl::StatusOr<std::unique_ptr<Core>> Open(const Path& data_dir,
                                                    const CoreSettings& settings);
  Core(const Path& data_dir, const CoreSettings& settings, Fd lock, Vault vault,
       std::unique_ptr<Database> database);
  ~Core() { Stop(); }

  // Ends agents' streams and the loop. Calls that change something fail from here on.
  void Stop();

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
  Loop loop;
  AgentHub hub;
  const PlanTools tools;
  Preparer preparer;
  Releaser releaser;
  Janitor janitor;
};

}  // namespace buildml::server

#endif  // SERVER_CONTROL_CORE_H_
