// Every attempt that the agent holds.

#ifndef AGENT_ATTEMPT_ATTEMPT_TABLE_H_
#define AGENT_ATTEMPT_ATTEMPT_TABLE_H_

#include <cstdint>
#include <memory>
#include <mutex>
#include <set>
#include <string>

#include "absl/functional/function_ref.h"
#include "agent/attempt/attempt.h"
#include "agent/logic/attempt_set.h"

namespace buildml::agent {

// Thread-safe, and quick enough for the stream's thread. Destruction leaves jobs running.
class AttemptTable {
 public:
  AttemptTable(Path root, Services services, bool ephemeral)
      : root_(std::move(root)),
        launcher_(services.settings.supervisor_program),
        services_(std::move(services)),
        roster_(ephemeral) {}
  AttemptTable(const AttemptTable&) = delete;
  AttemptTable& operator=(const AttemptTable&) = delete;
  ~AttemptTable();

  // Takes on what an earlier agent left. Call it before Obey.
  void AdoptAll();

  // As Roster::Obey. `drop_report` must not use the table.
  void Obey(const v1::AttachResponse& orders,
            absl::FunctionRef<void(const std::string&)> drop_report);

  // For the attempts that start from now on.
  void Configure(AttemptSettings settings);

  // How to enter an attempt that is running or held.
  //
  // kNotFound: it is not here. kFailedPrecondition: it is in set-up, has ended, or is a bake job.
  // kUnavailable: its container is still starting; ask again.
  absl::StatusOr<Terminal> OpenTerminal(const std::string& id, const Visit& visit);

  // Whether the attempt is here and may have processes or a container.
  bool IsActive(const std::string& id);
  // Whether none may.
  bool IsIdle();
  // The pinned references and ids of the images of those attempts.
  std::set<std::string> ImagesInUse();
  // How many have ever been started or adopted.
  int64_t CountTaken();

 private:
  std::unique_ptr<Attempt> Start(const v1::Assignment& assignment);

  const Path root_;
  Launcher launcher_;
  std::mutex mutex_;
  Services services_;
  Roster<Attempt> roster_;
};

}  // namespace buildml::agent

#endif  // AGENT_ATTEMPT_ATTEMPT_TABLE_H_
