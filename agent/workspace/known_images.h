// The agent's record of the engine's images.

#ifndef AGENT_WORKSPACE_KNOWN_IMAGES_H_
#define AGENT_WORKSPACE_KNOWN_IMAGES_H_

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "agent/engine/containers/engine.h"
#include "agent/workspace/budget.h"

namespace buildml::agent {

// Remembers the engine's answers, each of which costs a process, and keeps one file for each image
// that the agent itself brought to the host. Thread-safe.
class KnownImages {
 public:
  explicit KnownImages(Path root) : root_(std::move(root)) {}

  // Calls Engine::FindImage for a digest or an id, unless it has the answer. The image may have
  // gone since that answer.
  absl::StatusOr<LocalImage> Find(const Engine& engine, const std::string& name,
                                  const Cancelled& cancelled);
  void ForgetAnswers();

  void MarkPulled(const std::string& id, const std::string& reference) const;
  // The images that the agent pulled and that nobody has tagged since. `in_use` holds the
  // references and ids of those that attempts use.
  absl::StatusOr<std::vector<Evictable>> ListEvictable(const Engine& engine,
                                                       const std::set<std::string>& in_use,
                                                       const Cancelled& cancelled);

 private:
  Path FileOf(const std::string& id) const;

  const Path root_;
  absl::Mutex mutex_;
  std::map<std::string, LocalImage> answers_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace buildml::agent

#endif  // AGENT_WORKSPACE_KNOWN_IMAGES_H_
