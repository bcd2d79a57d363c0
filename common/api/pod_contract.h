// What the two containers of an attempt's Pod expect of its manifest. docs/pods.md says why.
//
// `agent` comes first in `spec.containers`, and `restartPolicy` is Never. The two share no process
// namespace. `job` must drop the capability NET_RAW, since it shares the agent's network. Its
// `workingDir` is "/".
//
// The user of `agent` is root, with the capabilities CHOWN, DAC_OVERRIDE and FOWNER. Where root is
// not allowed, both containers have one and the same `runAsUser`, and need no capability.
//
// The user of `job` is its image's. With `container.user` it is root, and the job's program then
// becomes that user. Where root is not allowed, it is the number that `container.user` gives. The
// job's variables and `container.ulimits` are no part of the manifest.

#ifndef COMMON_API_POD_CONTRACT_H_
#define COMMON_API_POD_CONTRACT_H_

#include <string>
#include <vector>

#include "buildml/v1/work.pb.h"

namespace buildml::pod_contract {

inline constexpr char kAgentContainer[] = "agent";
inline constexpr char kJobContainer[] = "job";

// The command of `agent` is "buildagent-ml pod --server ADDRESS", with any of the other flags.
inline constexpr char kCommand[] = "pod";
inline constexpr char kServerFlag[] = "--server";
// Durations such as "10s", as in the settings `stop_grace` and `finally_timeout` of a host's agent.
inline constexpr char kStopGraceFlag[] = "--stop-grace";
inline constexpr char kFinallyTimeoutFlag[] = "--finally-timeout";
// "text" or "json".
inline constexpr char kLogFormatFlag[] = "--log-format";
// For a Pod with the pool's volume of named caches, which only `agent` mounts whole, at
// kCacheVolumeMount: the number of the copy of each cache, in the order of their names, with ","
// between them.
inline constexpr char kCacheCopiesFlag[] = "--cache-copies";
inline constexpr char kCacheVolumeMount[] = "/buildml/cache-volume";
// With that volume: how long it keeps a copy that no job uses, as a duration.
inline constexpr char kCacheRetentionFlag[] = "--cache-retention";

// The Pod's Secret is mounted in `agent` alone. Its key kCredentialKey holds
// Assignment.pod_credential.
inline constexpr char kCredentialMount[] = "/buildml/credential";
inline constexpr char kCredentialKey[] = "token";

// Two emptyDir volumes on disk. `agent` mounts both whole and writable, and writes nowhere else.
// The first is its state folder, of which `job` mounts only the parts that JobMounts gives.
inline constexpr char kFilesVolume[] = "buildml-files";
inline constexpr char kFilesMount[] = "/buildml/files";
// The second holds the job's program and the agent's socket, at the same path in both containers.
inline constexpr char kLinkVolume[] = "buildml-link";
inline constexpr char kLinkMount[] = "/buildml/pod";

// The folder of the first volume that holds all that `job` mounts.
inline constexpr char kSharedFolder[] = "shared";

// The exit statuses of `agent`. With any but the first, its termination message has one line for
// people. The status and the message of `job` are the job's to choose, and so prove nothing.
//
// The server has the outcome, or wants none.
inline constexpr int kDone = 0;
// The Pod is not as this file says.
inline constexpr int kBadPod = 2;
// The server refused the credential.
inline constexpr int kRefused = 3;
// SIGTERM came, or `job` ended by no doing of the agent's. The log has been sent but no outcome,
// since only Kubernetes knows the cause.
inline constexpr int kInterrupted = 4;

// One of `volumeMounts`.
struct Mount {
  std::string volume;
  // Empty: the whole volume.
  std::string sub_path;
  std::string path;
  bool read_only = false;
  // For a named cache: its key in JobSpec.caches. A Pod with the pool's volume of caches mounts a
  // copy from that in place of `volume` and `sub_path`.
  std::string cache;
};

// The `command` of `job`. It holds nothing that Kubernetes would expand. It exits with 126 or 127
// if the job's program cannot be run.
std::vector<std::string> JobCommand();

// The mounts of `job`, with each after those that it lies in. A cache or a secret file whose path
// cannot work is left out, and the agent then fails the job with the cause.
std::vector<Mount> JobMounts(const v1::JobSpec& spec);

// The command of the `postStart` hook of `agent`. Empty if the Pod needs none, which saves time.
// The hook makes what `job` mounts before the kubelet does, which would make only root's folders.
std::vector<std::string> PrepareCommand(const v1::JobSpec& spec, bool agent_is_root);

}  // namespace buildml::pod_contract

#endif  // COMMON_API_POD_CONTRACT_H_
