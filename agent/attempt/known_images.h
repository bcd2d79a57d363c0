// What the agent knows of the engine's images.

#ifndef AGENT_ATTEMPT_KNOWN_IMAGES_H_
#define AGENT_ATTEMPT_KNOWN_IMAGES_H_

#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "agent/runners/engine.h"
#include "agent/workspace/budget.h"

namespace buildml::agent {

// Remembers the engine's answers, each of which costs a process, and keeps one file for each image
// that the agent itself brought to the host. Thread-safe.
class KnownImages {
 public:
  explicit KnownImages(Path root) : root_(std::move(root)) {}

  // As Engine::FindImage, for a digest or an id. The image may have gone since the last answer.
  absl::StatusOr<LocalImage> Find(const Engine& engine, const std::string& name,
                                  const Cancelled& cancelled);
  void ForgetAnswers();

  void MarkPulled(const std::string& id, const std::string& reference) const;
  // The images that it pulled and that nobody has tagged since. `in_use` holds references and ids.
  absl::StatusOr<std::vector<Kept>> Stock(const Engine& engine, const std::set<std::string>& in_use,
                                          const Cancelled& cancelled);

 private:
  Path FileOf(const std::string& id) const;

  const Path root_;
  std::mutex mutex_;
  std::map<std::string, LocalImage> answers_;
};

}  // namespace buildml::agent

#endif  // AGENT_ATTEMPT_KNOWN_IMAGES_H_
