// Every attempt that the agent holds.

#ifndef AGENT_ATTEMPT_ATTEMPT_TABLE_H_
#define AGENT_ATTEMPT_ATTEMPT_TABLE_H_

#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "agent/attempt/attempt.h"

namespace buildml::agent {

// Thread-safe, and quick enough for the stream's thread. Destruction leaves jobs running.
class AttemptTable {
 public:
  AttemptTable(Path root, Services services)
      : root_(std::move(root)), services_(std::move(services)) {}
  AttemptTable(const AttemptTable&) = delete;
  AttemptTable& operator=(const AttemptTable&) = delete;
  ~AttemptTable();

  // Takes on what an earlier agent left. Call it before Start.
  void AdoptAll();

  // Each may be repeated, and may name an attempt that is not here.
  void Start(const v1::Assignment& assignment);
  void Stop(const std::string& id);
  void Forget(const std::string& id);

  // Whether the attempt is here and may have processes or a container.
  bool IsActive(const std::string& id);

 private:
  void DropFinished();

  const Path root_;
  const Services services_;
  std::mutex mutex_;
  std::map<std::string, std::unique_ptr<Attempt>> attempts_;
};

}  // namespace buildml::agent

#endif  // AGENT_ATTEMPT_ATTEMPT_TABLE_H_
