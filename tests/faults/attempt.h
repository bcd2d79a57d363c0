// The agent's real state machine of an attempt, over a model of its thread and of its effects.

#ifndef TESTS_FAULTS_ATTEMPT_H_
#define TESTS_FAULTS_ATTEMPT_H_

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "agent/logic/attempt_state_machine.h"
#include "tests/faults/state_folder.h"

namespace buildml::faults {

// Where the real thread would wait, a step is cut short, and is taken again when there is news.
class Attempt final : private agent::AttemptStateMachine::Effects {
 public:
  // What it needs of its machine, which outlives it.
  struct Deps {
    World& world;
    Referee& referee;
    StateFolder& state;
    std::string agent;
    const v1::Host& host;
    std::function<void(const v1::AttemptReport&)> report;
    std::function<void(const v1::AttemptReport&)> remember;
    // Asked at each point where the agent could die. True: it has, and nothing more is heard of it.
    std::function<bool()> dies;
    std::function<void()> deleted;
  };

  // It is adopted if it has a folder.
  Attempt(const Deps& deps, v1::Assignment assignment);
  Attempt(const Attempt&) = delete;
  Attempt& operator=(const Attempt&) = delete;

  // Logs and shells are left out.
  void Reconnected() {}
  void Resume() {}
  void Stop();
  void Forget();
  bool finished() const { return finished_; }

 private:
  absl::Status WriteOrder() override;
  bool Launch(v1::Outcome& failure) override;
  std::optional<v1::Outcome> AwaitResult() override;
  bool UndoLaunch(const v1::Outcome& result) override;
  bool HasUploads(const v1::Outcome&) const override { return world_.OneIn(2); }
  void Deliver(v1::Outcome&) override {}
  bool CloseLog(v1::Outcome&) override { return true; }
  void WriteOutcome(const v1::Outcome& outcome) override;
  bool CleanUp() override { return true; }
  bool DeleteOnceForgotten() override;
  void Report(v1::AttemptReport report) override;
  void Remember(const v1::AttemptReport& report) override { deps_.remember(report); }

  // Has the next step taken soon.
  void Wake();
  // `action`, made to do nothing once this attempt has gone.
  std::function<void()> WhileAlive(std::function<void()> action) const;
  const std::string& id() const { return assignment_.attempt_id(); }
  Folder& folder() { return deps_.state.folders().at(id()); }

  const Deps& deps_;
  World& world_;
  const v1::Assignment assignment_;
  agent::AttemptStateMachine state_machine_;
  const std::shared_ptr<bool> life_ = std::make_shared<bool>();
  bool awake_ = false;
  bool stopped_ = false;
  bool forgotten_ = false;
  bool finished_ = false;
};

}  // namespace buildml::faults

#endif  // TESTS_FAULTS_ATTEMPT_H_
