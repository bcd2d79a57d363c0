// Podman or Docker, through its command line.

#ifndef AGENT_ENGINE_CONTAINERS_ENGINE_H_
#define AGENT_ENGINE_CONTAINERS_ENGINE_H_

#include <atomic>
#include <functional>
#include <string>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "agent/engine/containers/engine_disks.h"
#include "agent/os/interrupt.h"
#include "buildml/v1/host.pb.h"

namespace buildml::agent {

// Labels on every container that buildml makes: the attempt's id, the agent's instance id and its
// state folder. The last tells apart agents whose state folders are copies of each other.
inline constexpr char kAttemptLabel[] = "buildml.attempt";
inline constexpr char kAgentLabel[] = "buildml.agent";
inline constexpr char kStateLabel[] = "buildml.state";
// Everything that a job makes through its gateway has the attempt's id under this label too.
inline constexpr char kMakerLabel[] = "buildml.made-by";

struct LocalImage {
  std::string id;
  // Who its containers run as. Empty: root.
  std::string user;
  // The image's label "buildml.workspace", which `commit_image` sets.
  std::string workspaces;
};

struct ListedContainer {
  std::string id;
  // The next two fields come from the container's labels.
  std::string attempt_id;
  std::string state_dir;
};

struct PullAccess {
  // A folder whose config.json has the login. Empty: the engine's own logins apply.
  Path config;
  // Whether the registry may use plain HTTP. Only Podman obeys this; Docker's daemon has its own
  // setting.
  bool insecure = false;
};

// Runs the commands of Podman or Docker. Errors carry the engine's own message. Thread-safe.
class Engine {
 public:
  // `timeout` bounds each call that should be quick.
  Engine(std::string name, absl::Duration timeout) : name_(std::move(name)), timeout_(timeout) {}

  const std::string& name() const { return name_; }
  absl::Duration timeout() const { return timeout_; }

  // Whether the engine works now.
  absl::Status Check(const Cancelled& cancelled);
  // The cgroup controllers whose limits the engine cannot set. Call it after a Check that passed.
  std::vector<std::string> MissingControllers() const;
  // Whether root in a container is this process's user on the host.
  absl::StatusOr<bool> IsRootless(const Cancelled& cancelled);

  // Where the engine keeps its data, as of the last Check that passed.
  EngineDisks Disks() const;

  // The engine's images, sorted by id.
  absl::StatusOr<std::vector<v1::HostImage>> ListImages(const Cancelled& cancelled) const;
  // A value that changes whenever ListImages would, found without starting a process. Empty if that
  // cannot be told, as with Docker.
  std::string ImagesStamp() const;
  // Looks up a local image. kNotFound: the engine works and does not have it, or has its digest
  // only under another name.
  absl::StatusOr<LocalImage> FindImage(const std::string& image, const Cancelled& cancelled) const;
  // Pulls an image. kFailedPrecondition: the registry answered, and will not give this image to
  // this host.
  absl::Status Pull(const std::string& reference, const PullAccess& access,
                    const Cancelled& cancelled) const;

  // The size of the image `id`. Zero if the engine does not say.
  Bytes ImageSize(const std::string& id, const Cancelled& cancelled) const;
  // Removes an image, and fails if a container uses it. One that does not exist is no error.
  absl::Status RemoveImage(const std::string& image, const Cancelled& cancelled) const;

  // The containers of the agent `instance_id`, running or not.
  absl::StatusOr<std::vector<ListedContainer>> ListContainers(const std::string& instance_id,
                                                              const Cancelled& cancelled) const;
  // The ids of the containers that inherit `label` ("NAME=VALUE") from their image, whoever made
  // them, as when somebody commits a job's container and runs the result.
  absl::StatusOr<std::vector<std::string>> ListHeirs(const std::string& label,
                                                     const Cancelled& cancelled) const;
  // Removes the containers, pods, networks and volumes that have `label` ("NAME=VALUE"), except
  // containers that inherit it from their image.
  absl::Status RemoveLabelled(const std::string& label, const Cancelled& cancelled) const;
  // The size of the files that a container has written outside its mounts. Zero if the engine does
  // not say.
  Bytes WrittenIn(const std::string& container, const Cancelled& cancelled) const;
  bool WasKilledForMemory(const std::string& container) const;
  // Kills and removes a container. One that does not exist is no error.
  absl::Status Remove(const std::string& container, const Cancelled& cancelled) const;

  // Runs the engine with `args`, and returns its standard output.
  absl::StatusOr<std::string> Call(std::vector<std::string> args, absl::Duration timeout,
                                   const Cancelled& cancelled) const;

 private:
  // Runs a command that lists things, again if it failed because one was removed meanwhile.
  absl::StatusOr<std::string> List(const std::vector<std::string>& args,
                                   const Cancelled& cancelled) const;
  // The ids that "ENGINE ARGS --quiet" prints.
  absl::StatusOr<std::vector<std::string>> ListIds(std::vector<std::string> args,
                                                   const Cancelled& cancelled) const;
  // Runs "ENGINE COMMAND `flag` OPERANDS" to remove something. If the engine is too old to know the
  // flag, calls `instead` and runs the command without it.
  absl::Status RemoveWithNewFlag(std::vector<std::string> command, const std::string& flag,
                                 const std::vector<std::string>& operands,
                                 const std::function<void()>& instead,
                                 const Cancelled& cancelled) const;

  const std::string name_;
  const absl::Duration timeout_;
  std::atomic<bool> checked_ = false;
  std::atomic<bool> rootless_ = false;
  mutable absl::Mutex mutex_;
  // What the engine's "info" printed at the last Check that passed.
  std::string info_ ABSL_GUARDED_BY(mutex_);
  // The file in which Podman lists its images.
  Path image_index_ ABSL_GUARDED_BY(mutex_);
  EngineDisks disks_ ABSL_GUARDED_BY(mutex_);
};

// The first of podman and docker on PATH. Empty if there is neither.
std::string FindInstalledEngine();

// Whether an engine's message holds any of `phrases`, in any case. Neither engine has error codes.
// A job can put its own words in such a message, so they must not decide that a host is broken.
bool Mentions(absl::string_view message, std::initializer_list<absl::string_view> phrases);

bool SaysNoSuchImage(absl::string_view message);

// Whether an engine's message says that a registry refuses an image or lacks it, so that another
// try is of no use.
bool IsRefusal(absl::string_view message);

// An engine's error output on one line, without its warnings and its advice to read --help.
std::string EngineWords(absl::string_view printed);

// Reads lines of "ID|REPOSITORY|TAG|DIGEST|CREATED", of which an image may have several.
std::vector<v1::HostImage> ParseImageList(absl::string_view text);

}  // namespace buildml::agent

#endif  // AGENT_ENGINE_CONTAINERS_ENGINE_H_
