// Keeping the server up to date on this host's state.

#ifndef AGENT_CONNECTION_HOST_REPORTER_H_
#define AGENT_CONNECTION_HOST_REPORTER_H_

#include <atomic>
#include <cstdint>
#include <future>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "agent/connection/container_health.h"
#include "agent/connection/probe_pacer.h"
#include "agent/connection/report_queue.h"
#include "agent/engine/containers/image_cuda_envs.h"
#include "agent/host/host.h"
#include "agent/host/load.h"
#include "agent/host/shutdown.h"
#include "agent/setup/attempt_deps.h"
#include "common/base/periodic_task.h"

namespace buildml::agent {

// Looks at the host, its engine and its stores, and posts what it finds along with the attempts'
// reports. What it is given must outlive it. Thread-safe.
class HostReporter : public Reporter {
 public:
  struct Settings {
    AttemptSettings attempts;
    bool ephemeral = false;
    absl::Duration interval;
    bool device_trials = true;
  };

  // The ways of learning that the machine is going away. The first that has a reason is reported.
  enum class Notice : uint8_t { kCloud, kCommand, kShutdown };

  // Posts the first report of the host. If the engine is slow to answer, that report says that it
  // does not work.
  HostReporter(const Settings& settings, HostMonitor monitor, Engine* engine, Builder* builder,
               Stores& stores, ReportQueue& reports);
  HostReporter(const HostReporter&) = delete;
  HostReporter& operator=(const HostReporter&) = delete;
  ~HostReporter() override;

  // Ask for a fresh list of the engine's images, and for a test of the host's health. Both return
  // at once, and their answers are posted later.
  void RequestImages(int64_t token);
  void RequestProbe();

  // Looks at the host under new settings, and posts it.
  void Configure(HostSettings host, const AttemptSettings& attempts);

  // Sets the reason that `notice` gives for the machine going away, and posts any change. An empty
  // one withdraws it.
  void SetGoingAway(Notice notice, const std::string& reason);
  // Whether any notice stands. It looks afresh for a shutdown, which may block for a moment.
  bool IsGoingAway();

  std::string WhyShuttingDown() override;
  v1::Host CurrentHost() override;
  void ClaimDevices(const std::vector<std::string>& device_ids) override;
  void Report(const v1::AttemptReport& report) override;
  void Remember(const v1::AttemptReport& report) override { reports_.Remember(report); }
  std::optional<std::string> ProbeFor(const v1::Assignment& assignment,
                                      const Interrupt& stop) override;
  void PulledImage() override;
  void StoresChanged() override { Post({}); }
  void SetLeftovers(const std::string& attempt_id, const std::string& problem) override;

 private:
  // Asks systemd, and tells the server of a shutdown.
  SystemState LookForShutdown();
  void CheckAll();
  // Updates the engine's status by listing its images. If `thorough`, or if the engine had a
  // problem, runs Engine::Check first.
  void CheckEngine(bool thorough);
  void PostLoad();
  void CheckBuilder();
  void AnswerImages();
  bool ImagesAreCurrent();
  bool HasNvidiaGpus() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status ListImages();
  void SetEngineStatus(const absl::Status& status);
  // Looks at the host, and posts it with `news`.
  void InspectAndPost(const std::vector<std::string>& released, v1::AttachRequest news);
  // Posts `news` together with the latest known state of the host and its inventory.
  void Post(v1::AttachRequest news);

  // In host_probes.cc. Each probe returns the problem that it finds, if any.
  // Probes the whole host for the server.
  std::string Probe();
  std::string ProbeStateFolder();
  std::string ProbeEngine(const Cancelled& cancelled);
  // Probes what `assignment` uses, and posts the host.
  std::string ProbeParts(const v1::Assignment& assignment, const Cancelled& cancelled);
  // Repeats the probes that have failed, since nothing else brings those parts back into service.
  void RepeatFailedProbes();
  // Why the host takes no container jobs. Empty if it does.
  std::string EngineProblem() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const bool ephemeral_;
  // If false, `containers_` is shown no device, and so tries none.
  const bool device_trials_;
  const Path system_root_;
  Engine* const engine_;
  Builder* const builder_;
  Stores& stores_;
  ReportQueue& reports_;
  Interrupt ending_;

  // Held from inspecting the host until the result is posted, so that an older result never
  // replaces a newer one.
  absl::Mutex monitor_mutex_;
  HostMonitor monitor_ ABSL_GUARDED_BY(monitor_mutex_);
  LoadMeter meter_ ABSL_GUARDED_BY(monitor_mutex_);

  absl::Mutex mutex_ ABSL_ACQUIRED_AFTER(monitor_mutex_);
  v1::Host host_ ABSL_GUARDED_BY(mutex_);
  bool allow_host_jobs_ ABSL_GUARDED_BY(mutex_);
  // The problem of each attempt that has leftover processes, by its id.
  std::map<std::string, std::string> leftovers_ ABSL_GUARDED_BY(mutex_);
  std::map<Notice, std::string> going_away_ ABSL_GUARDED_BY(mutex_);
  std::string engine_problem_ ABSL_GUARDED_BY(mutex_);
  // The problems of the last trial of a plain container, and of the last write to the state folder.
  std::string trial_problem_ ABSL_GUARDED_BY(mutex_);
  std::string write_problem_ ABSL_GUARDED_BY(mutex_);
  Bytes min_free_disk_ ABSL_GUARDED_BY(mutex_);
  // The result of the last Builder::Check. Absent before the first.
  std::optional<absl::Status> builder_status_ ABSL_GUARDED_BY(mutex_);
  std::vector<v1::HostImage> images_ ABSL_GUARDED_BY(mutex_);
  // Engine::ImagesStamp from just before `images_` was listed.
  std::string images_stamp_ ABSL_GUARDED_BY(mutex_);
  // Whether `images_` has the images' CUDA variables, which only a host with NVIDIA GPUs reads.
  bool images_have_cuda_envs_ ABSL_GUARDED_BY(mutex_) = false;
  ImageCudaEnvs cuda_envs_;
  // These number the listings of images, which may overlap, so that the one that began last wins.
  int64_t listings_begun_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t newest_listing_ ABSL_GUARDED_BY(mutex_) = 0;

  std::atomic<int64_t> images_token_ = 0;
  std::atomic<bool> probe_requested_ = false;
  std::promise<void> first_check_;
  std::once_flag first_check_once_;
  ProbePacer pacer_;
  // Absent without an engine.
  std::optional<ContainerHealth> containers_;
  PeriodicTask checker_;
  PeriodicTask lister_;
};

}  // namespace buildml::agent

#endif  // AGENT_CONNECTION_HOST_REPORTER_H_
