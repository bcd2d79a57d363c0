// A host with an agent on it: the agent's real report queue, attempt set and reconnect policy, over
// a model of its process and of gRPC.

#ifndef TESTS_FAULTS_MACHINE_H_
#define TESTS_FAULTS_MACHINE_H_

#include <functional>
#include <memory>
#include <string>

#include "agent/connection/report_queue.h"
#include "agent/logic/attempt_set.h"
#include "agent/logic/reconnect_policy.h"
#include "tests/faults/attempt.h"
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
  bool IsClean() const { return state_.folders().empty(); }

  // Its jobs go on, and it starts again after `outage`.
  void KillAgent(absl::Duration outage);
  // The same, at a point in the course of its attempts, after passing `points` others.
  void KillAgentLater(int points, absl::Duration outage);
  // Its jobs die. With `wiped` it comes back with an empty state folder.
  void Reboot(absl::Duration outage, bool wiped);
  void SwitchOff();
  // Its agent says that it is going away. After `notice` it does, and another comes up in its place
  // after `outage`; or else the notice is withdrawn.
  void GoAway(absl::Duration notice, absl::Duration outage, bool withdrawn);
  void Clog(absl::Duration time);
  // Its stream is cut, and it cannot connect for a time.
  void Partition(absl::Duration time);

 private:
  // What goes with the agent's process.
  struct Process {
    explicit Process(bool ephemeral) : attempt_set(ephemeral) {}

    agent::ReportQueue reports;
    agent::AttemptSet<Attempt> attempt_set;
    agent::ReconnectPolicy reconnect_policy{"the end of the wire"};
    // Null between streams.
    std::shared_ptr<Wire> wire;
    bool attached = false;
    // It has died, and goes once the step that it is in returns.
    bool dead = false;
  };

  Wire* wire() const { return process_ == nullptr ? nullptr : process_->wire.get(); }
  void StartAgent();
  // Runs `action` after `delay`, if this process is still there.
  void Later(absl::Duration delay, std::function<void()> action);
  void Connect();
  void PlanReconnect(const absl::Status& status);
  void HangUp();
  void HandleOrders(const v1::AttachResponse& orders);
  void Report(const v1::AttemptReport& report);
  void SetGoingAway(const std::string& reason);
  void Post(v1::AttachRequest news);
  bool PassPoint();
  void OnDeleted();

  World& world_;
  Referee& referee_;
  Server& server_;
  v1::Hello hello_;
  v1::Host host_;
  StateFolder state_;
  const Attempt::Deps deps_;
  bool is_off_ = false;
  absl::Time cut_off_until_;
  // Negative if the agent is not to die.
  int points_to_live_ = -1;
  absl::Duration outage_;
  // Null while there is no agent.
  std::shared_ptr<Process> process_;
};

}  // namespace buildml::faults

#endif  // TESTS_FAULTS_MACHINE_H_
