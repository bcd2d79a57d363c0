// The supervisor's talk with the wrapper in a job's container, whoever has started that.

#ifndef AGENT_RUNNERS_CONTAINER_WRAPPER_HOST_H_
#define AGENT_RUNNERS_CONTAINER_WRAPPER_HOST_H_

#include <optional>
#include <string>
#include <vector>

#include "agent/runners/interface/runner.h"
#include "agent/runners/supervisor/memory_peaks.h"
#include "agent/runners/supervisor/script_sequence.h"

namespace buildml::agent {

// The longest wait for the wrapper to start, or for its container to pass on the last output and
// end.
inline constexpr absl::Duration kWrapperTimeout = absl::Minutes(10);

// Runs a job's scripts through the wrapper. The arguments must outlive it.
class WrapperHost final : public ScriptHost {
 public:
  // The container that the wrapper runs in.
  class Container {
   public:
    virtual ~Container() = default;

    // A descriptor that is readable when HasEnded should be asked.
    virtual int descriptor() const = 0;
    // Looks, without waiting. It is not asked again once it has said yes.
    virtual bool HasEnded() = 0;
    // Called about once a second.
    virtual void Tend() {}
  };

  WrapperHost(const Job& job, SupervisorPoller& poller, Container& container);

  // Writes the wrapper's files and opens its pipes. Call it before the wrapper starts.
  absl::Status Prepare();
  // Waits for the wrapper to start, runs the scripts, and waits for the container to end.
  absl::StatusOr<Observed> Follow(ScriptSequence& scripts);

  // Whether the wrapper has reported from inside the container.
  bool entered() const { return entered_; }
  // Whether the wrapper never started, or did not report the end of a script.
  bool lost() const { return lost_; }
  // Whether it was lost although nothing had stopped the job.
  bool EndedEarly(const Observed& observed) const {
    return lost_ && !stopped_ && observed.stop_reason == StopReason::kNone;
  }
  bool stopped_any() const { return stopped_any_; }
  // Whether the log should get kFilterKilledNote.
  bool filter_killed() const { return filter_killed_; }

  absl::Status Start(const Script& script) override;
  bool HasEnded() const override;
  void Await(absl::Duration timeout, const std::function<bool()>& done) override;
  absl::Status Stop(Reach reach, bool graceful) override;
  ScriptEnd TakeEnd() override;
  bool AwaitOutput() override;

 private:
  bool Requested() const { return poller_.requested() != StopReason::kNone; }
  // Reads the wrapper's events until `done`, `timeout`, or the end of the container. Returns the
  // value of `done`.
  bool WaitUntil(absl::Duration timeout, const std::function<bool()>& done);
  void Signal(const char* marker, absl::string_view signal);
  void ReadEvents();
  void TakeEvent(const std::vector<std::string>& words);

  const Job& job_;
  SupervisorPoller& poller_;
  Container& container_;
  Fd events_;
  Fd orders_;
  Fd commands_;
  std::string unread_;
  absl::Time next_measure_ = absl::InfinitePast();
  absl::Duration measure_interval_;

  bool entered_ = false;
  bool ended_ = false;
  bool lost_ = false;
  bool stopped_any_ = false;
  bool quiet_ = false;
  bool filter_killed_ = false;
  std::optional<int64_t> refused_before_;
  std::optional<int64_t> kills_before_;
  int64_t kills_ = 0;
  // The kills for memory that earlier scripts were told of.
  int64_t counted_kills_ = 0;
  MemoryPeaks memory_;
  std::optional<absl::Duration> cpu_time_;

  // The latest script.
  bool started_ = false;
  bool stopped_ = false;
  std::optional<int> status_;
  ScriptEnd end_;
};

// The command that, in the wrapper's container, runs `options` with what a script starts with.
std::vector<std::string> ShellBesideWrapper(const ShellOptions& options);

}  // namespace buildml::agent

#endif  // AGENT_RUNNERS_CONTAINER_WRAPPER_HOST_H_
