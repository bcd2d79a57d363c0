// The agent's settings, from its flags and its settings file.

#ifndef AGENT_MAIN_SETTINGS_H_
#define AGENT_MAIN_SETTINGS_H_

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "agent/host/cloud_notices.h"
#include "agent/host/host.h"
#include "agent/setup/attempt_deps.h"

namespace buildml::agent {

// The command line as typed.
struct Flags {
  std::optional<std::string> config;
  std::optional<std::string> server;
  std::optional<std::string> token_file;
  std::optional<std::string> state_dir;
  std::optional<std::string> name;
  std::optional<std::string> engine;
  std::optional<bool> allow_host_jobs;
  std::optional<std::string> cpus;
  std::optional<std::string> memory;
  std::vector<std::string> labels;
  std::optional<bool> ephemeral;
  std::optional<std::string> log_format;
};

struct Settings {
  std::string server = "127.0.0.1:7420";
  // The file that holds the join token. An agent that has joined needs none.
  std::string token_file;
  std::string state_dir;
  std::string name;
  bool ephemeral = false;
  // "text" or "json".
  std::string log_format = "text";
  // "podman" or "docker". Empty: the host runs no containers.
  std::string engine;
  // Whether a flag or the file chose `engine`, as against its being the first that is installed.
  bool names_engine = false;
  absl::Duration engine_timeout = absl::Seconds(30);
  absl::Duration health_interval = absl::Seconds(30);
  // Whether container jobs get only the devices that have passed a trial.
  bool device_trials = true;
  Bytes artifact_cache_size = GiB(20);
  Bytes compile_cache_size = GiB(10);
  // How long unused named caches, mirrors and records of the builder's jobs are kept.
  absl::Duration cache_retention = absl::Hours(30 * 24);
  // The budget of pulled images, caches, mirrors, blobs and the compiler cache together. Absent:
  // half of the disk.
  std::optional<Bytes> disk_budget;
  // The cloud to ask whether the machine is going away.
  CloudSettings cloud;
  BuilderSettings builder;
  AttemptSettings attempts;
  HostSettings host;
};

// Reads the settings. Flags override the settings file, which overrides the defaults. An error is
// the operator's to fix.
absl::StatusOr<Settings> ResolveSettings(const Flags& flags,
                                         const std::string& default_state_dir = "");

// The keys in which `wanted` differs from `running`, and which only a restart can change.
std::vector<std::string> KeysNeedingRestart(const Settings& running, const Settings& wanted);

}  // namespace buildml::agent

#endif  // AGENT_MAIN_SETTINGS_H_
