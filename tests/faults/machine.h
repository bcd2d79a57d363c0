// A host with an agent on it: the agent's real outbox, under a model of its link, its table of
// attempts, its state folder and its jobs.

#ifndef TESTS_FAULTS_MACHINE_H_
#define TESTS_FAULTS_MACHINE_H_

#include <map>
#include <memory>
#include <optional>
#include <string>

#include "agent/link/outbox.h"
#include "tests/faults/server.h"

namespace buildml::faults {

class Machine {
 public:
  // It starts its agent at once. It must live as long as the world runs.
  Machine(World& world, Referee& referee, Server& server, const std::string& name, v1::Host host);
  // Another machine with the same name. With `same_folder` it has a copy of the state folder, and
  // so the same identity.
  std::unique_ptr<Machine> Twin(bool same_folder) const;

  const std::string& name() const { return hello_.name(); }
  bool IsClean() const { return attempts_.empty(); }

  // Its jobs go on, and it starts again after `outage`.
  void KillAgent(absl::Duration outage);
  // Its jobs die. With `wiped` it comes back with an empty state folder.
  void Reboot(absl::Duration outage, bool wiped);
  void SwitchOff();
  void Clog(absl::Duration time);
  // Its stream is cut, and it cannot connect for a time.
  void Partition(absl::Duration time);

 private:
  // What the state folder holds of an attempt. Its processes run until it has an outcome.
  struct Attempt {
    v1::Assignment assignment;
    v1::AttemptPhase phase = v1::ATTEMPT_PHASE_SETUP;
    std::optional<v1::Outcome> outcome;
  };

  void StartAgent();
  void Connect();
  void ConnectLater();
  void Obey(const v1::AttachResponse& orders);
  void Launch(const v1::Assignment& assignment);
  // Runs `step` after a delay, if the attempt is then still going.
  void Later(const std::string& id, absl::Duration most, std::function<void(Attempt&)> step);
  v1::Outcome RandomOutcome(const Attempt& attempt);
  void End(Attempt& attempt, v1::Outcome outcome);
  static v1::AttemptReport ReportOf(const Attempt& attempt);
  void Report(const Attempt& attempt);
  void KillJobs();

  World& world_;
  Referee& referee_;
  Server& server_;
  v1::Hello hello_;
  const v1::Host host_;
  std::map<std::string, Attempt> attempts_;
  bool is_off_ = false;
  absl::Time cut_off_until_;

  // The rest goes with the agent's process. The outbox is null while there is none.
  std::unique_ptr<agent::Outbox> outbox_;
  std::shared_ptr<Wire> wire_;
  absl::Duration backoff_;
};

}  // namespace buildml::faults

#endif  // TESTS_FAULTS_MACHINE_H_
