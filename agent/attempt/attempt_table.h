// Every attempt that the agent holds.

#ifndef AGENT_ATTEMPT_ATTEMPT_TABLE_H_
#define AGENT_ATTEMPT_ATTEMPT_TABLE_H_

#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>

#include "agent/attempt/attempt.h"

namespace buildml::agent {

// Thread-safe, and quick enough for the stream's thread. Destruction leaves jobs running.
class AttemptTable {
 public:
  AttemptTable(Path root, Services services)
      : root_(std::move(root)),
        launcher_(services.settings.supervisor_program),
        services_(std::move(services)) {}
  AttemptTable(const AttemptTable&) = delete;
  AttemptTable& operator=(const AttemptTable&) = delete;
  ~AttemptTable();

  // Takes on what an earlier agent left. Call it before Start.
  void AdoptAll();

  // Each may be repeated, and may name an attempt that is not here.
  void Start(const v1::Assignment& assignment);
  void Stop(const std::string& id);
  void EndHold(const std::string& id);
  void Forget(const std::string& id);

  // The stream has started anew, perhaps to a server that has lost some of the logs.
  void Reconnected();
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
  // Whether an attempt has ever been started or adopted.
  bool HasHadWork();

 private:
  void DropFinished();

  const Path root_;
  Launcher launcher_;
  std::mutex mutex_;
  Services services_;
  bool has_had_work_ = false;
  std::map<std::string, std::unique_ptr<Attempt>> attempts_;
};

}  // namespace buildml::agent

#endif  // AGENT_ATTEMPT_ATTEMPT_TABLE_H_
