// What outlives an agent's process: the files of its attempts, and their supervisors.

#ifndef TESTS_FAULTS_STATE_FOLDER_H_
#define TESTS_FAULTS_STATE_FOLDER_H_

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "buildml/v1/agent.pb.h"
#include "tests/faults/referee.h"

namespace buildml::faults {

// One attempt's folder. It exists once its order is written.
struct Folder {
  v1::Assignment order;
  // The order is from before the host last started.
  bool rebooted = false;
  // A supervisor has marked the lock file.
  bool lock = false;
  std::optional<v1::Outcome> result;
  std::optional<v1::Outcome> outcome;
  bool has_supervisor = false;
  // Called, if set, when the supervisor ends.
  std::function<void()> wake_agent;
};

// It must live as long as the world runs.
class StateFolder {
 public:
  StateFolder(World& world, Referee& referee) : world_(world), referee_(referee) {}

  std::map<std::string, Folder>& folders() { return folders_; }
  const std::map<std::string, Folder>& folders() const { return folders_; }
  bool HasSupervisor(const std::string& id) const;
  // Of the attempts that may have processes, now or later.
  std::vector<const v1::Grant*> GrantsInUse() const;

  // Some supervisors find that the image has gone, and run nothing.
  void StartSupervisor(const std::string& agent, const std::string& id);
  static bool LackedImage(const v1::Outcome& result);
  void StopSupervisor(const std::string& id);
  // Ends every supervisor, and damages the files, none of which is synced.
  void Reboot();

  static v1::Outcome RandomResult(World& world, const v1::Assignment& assignment);

 private:
  void EndWithin(absl::Duration most, const std::string& id, v1::Outcome result);

  World& world_;
  Referee& referee_;
  std::map<std::string, Folder> folders_;
  // Tells each attempt's latest supervisor from those before it.
  std::map<std::string, int> launches_;
};

}  // namespace buildml::faults

#endif  // TESTS_FAULTS_STATE_FOLDER_H_
