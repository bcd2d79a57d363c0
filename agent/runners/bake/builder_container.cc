#include "agent/runners/bake/builder_container.h"

#include <fcntl.h>

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "agent/engine/buildkit/builder_daemon.h"
#include "agent/engine/buildkit/cache_volumes.h"
#include "agent/engine/containers/container.h"
#include "agent/engine/containers/engine.h"
#include "agent/engine/containers/network_rules.h"
#include "agent/os/files.h"
#include "agent/os/local_sockets.h"
#include "agent/os/own_files.h"
#include "agent/os/own_process.h"
#include "agent/os/pipes.h"
#include "agent/runners/bake/builder_init.h"
#include "agent/setup/failures.h"
#include "common/api/terms.h"
#include "common/base/clock.h"
#include "common/base/text.h"

namespace buildml::agent {
namespace {

// The builder's image is empty, so it is kept from job to job.
constexpr char kBuilderImage[] = "localhost/buildml-builder:1";
constexpr absl::Duration kBuilderStartTimeout = absl::Minutes(10);
constexpr absl::Duration kBuilderStopTimeout = absl::Seconds(20);
constexpr absl::Duration kBuilderPruneTimeout = absl::Minutes(30);
constexpr absl::Duration kBuilderPollInterval = absl::Milliseconds(25);

Path BuilderLog(const Job& job) { return job.folder.bake() / "builder.log"; }

// Sends a ping to the Docker daemon at `path`, and returns the socket to read the answer from. It
// is invalid until the daemon listens, which is long before it answers.
Fd SendPing(const std::string& path) {
  Fd fd = ConnectToLocalSocket(path).value_or(Fd());
  if (fd.valid() && !WriteAll(fd.get(), "GET /_ping HTTP/1.0\r\n\r\n").ok()) fd.Close();
  return fd;
}

}  // namespace

absl::Status BuilderContainer::Start(const Cancelled& cancelled) {
  const Path folder = BuilderFolder(job_.folder);
  ASSIGN_OR_RETURN(plan_, ReadRecord<records::BuilderPlan>(folder / kBuilderPlanFile));
  ASSIGN_OR_RETURN(folder_, OpenFile(folder, O_PATH | O_DIRECTORY));
  const std::string& job_name = job_.spec().bake().builder_cache();
  bool imported = false;
  for (int busy = 0;;) {
    RETURN_IF_ERROR(Launch(VolumeToTry(plan_.volumes(), job_name, busy)));
    absl::Status status = AwaitDaemon(kBuilderStartTimeout, cancelled);
    started_ = status.ok();
    if (started_) return RecordVolumeUse(plan_.volumes(), name_, job_name, std::nullopt);
    const std::string said = LastWords();
    if (Mentions(said, {"is already in use by container"})) {
      ++busy;
    } else if (SaysNoSuchImage(said) && !std::exchange(imported, true)) {
      RETURN_IF_ERROR(ImportEmptyImage(job_.engine(), kBuilderImage));
    } else if (Mentions(said, {"minimum memory limit", "memory limit too low"})) {
      return absl::UnavailableError("runs_on.memory is too low for a builder: " + said);
    } else {
      // The cache may be damaged, so its record is deleted. Builder::Prune removes a volume with no
      // record after the job.
      if (Mentions(said, {"failed to start daemon", "panic"})) {
        RemoveTree(Path(plan_.volumes().records()) / name_).IgnoreError();
      }
      return status;
    }
  }
}

absl::Status BuilderContainer::Launch(const std::string& name) {
  name_ = name;
  std::vector<std::string> argv = HostProgramArguments(job_, name_);
  argv.insert(argv.begin(), job_.engine().engine());
  const std::vector<std::string> own_files = OwnFiles();
  for (const std::string& file : own_files) {
    argv.push_back(absl::StrCat("--volume=", file, ":", file, ":ro"));
  }
  if (job_.launch.max_processes() > 0) {
    argv.push_back(absl::StrCat("--pids-limit=", job_.launch.max_processes()));
  }
  if (!plan_.forwarded().empty()) {
    argv.push_back(
        absl::StrCat("--volume=", OwnProcFolder().string(), "/ns/net:", kHostNetworkMount));
  }
  if (plan_.has_compile()) {
    argv.push_back(
        absl::StrCat("--volume=", job_.folder.compile().string(), ":", kBuilderCompileMount));
  }
  // Lifts BuildKit's default limits, which drop a step's output beyond 2 MiB, or 200 KiB a second.
  const int64_t max_log = job_.assignment.max_log_bytes();
  argv.push_back(absl::StrCat("--env=BUILDKIT_STEP_LOG_MAX_SIZE=", max_log > 0 ? max_log : -1));
  argv.emplace_back("--env=BUILDKIT_STEP_LOG_MAX_SPEED=-1");
  argv.insert(argv.end(), plan_.flags().begin(), plan_.flags().end());
  argv.insert(argv.end(),
              {"--interactive", "--privileged", "--cgroupns=private",
               // This variable tells the daemon to leave the host's AppArmor profiles alone.
               "--env=container=docker",
               absl::StrCat("--volume=", BuilderFolder(job_.folder).string(), ":", kBuilderMount),
               absl::StrCat("--mount=type=volume,destination=/var/lib/docker,source=", name_,
                            ",volume-label=", plan_.volumes().label()),
               "--entrypoint=" + own_files.front(), kBuilderImage, kInitBuilderCommand});
  ASSIGN_OR_RETURN(Pipe input, Pipe::Create());
  ASSIGN_OR_RETURN(const Fd log, OpenToOverwrite(BuilderLog(job_)));
  ASSIGN_OR_RETURN(client_,
                   Process::Start({.argv = std::move(argv), .directory = job_.folder.root()},
                                  {.in = input.read.get(), .out = log.get(), .err = log.get()}));
  input_ = std::move(input.write);
  sent_addresses_.reset();
  return UpdateFirewall();
}

absl::Status BuilderContainer::AwaitDaemon(absl::Duration timeout, const Cancelled& cancelled) {
  Fd ping;
  for (const absl::Time deadline = SteadyNow() + timeout; SteadyNow() < deadline;) {
    RETURN_IF_ERROR(CheckRunning());
    if (cancelled()) return absl::CancelledError("cancelled");
    if (!ping.valid()) ping = SendPing(SocketPath());
    if (!WaitForInput({ping.get()}, kBuilderPollInterval).ready(0)) continue;
    if (ReadReady(ping.get()).starts_with("HTTP/1.0 200")) return absl::OkStatus();
    ping.Close();
    client_->Wait(kBuilderPollInterval);
  }
  return absl::DeadlineExceededError("the builder did not answer in " + HumanDuration(timeout));
}

// A path to the builder's socket through /proc, because the folder's own path may be too long for a
// socket's address.
std::string BuilderContainer::SocketPath() const {
  return absl::StrCat(OwnProcFolder().string(), "/fd/", folder_.get(), "/", kBuilderSocket);
}

std::map<std::string, std::string> BuilderContainer::ClientVariables() const {
  return {{"DOCKER_HOST", "unix://" + SocketPath()}};
}

absl::Status BuilderContainer::UpdateFirewall() {
  std::string line;
  if (plan_.filtered()) {
    ASSIGN_OR_RETURN(const std::set<Subnet> addresses, HostAddresses());
    for (const Subnet& address : addresses) {
      const std::string text = address.ToString();
      absl::StrAppend(&line, text.substr(0, text.find('/')), " ");
    }
  }
  if (std::exchange(sent_addresses_, line) == line) return absl::OkStatus();
  return WriteAll(input_.get(), line + "\n");
}

bool BuilderContainer::RanOutOfMemory() const {
  return !name_.empty() && EngineOf(job_).WasKilledForMemory(name_);
}

absl::Status BuilderContainer::CheckRunning() {
  const std::optional<int> status = client_ ? client_->Wait(absl::ZeroDuration()) : std::nullopt;
  if (!status) return absl::OkStatus();
  return absl::UnavailableError(
      absl::StrCat("the builder ended with status ", *status, ": ", LastWords()));
}

v1::Outcome BuilderContainer::ExplainStart(const absl::Status& error) {
  return PossibleHostFault(v1::FAILURE_KIND_SETUP, std::string(error.message()));
}

std::optional<v1::Outcome> BuilderContainer::FindFault() {
  Engine engine = EngineOf(job_);
  if (const absl::Status daemon = engine.Check({}); !daemon.ok()) {
    return Failure(v1::FAILURE_KIND_HOST_FAULT,
                   absl::StrCat("docker stopped working during the build: ", daemon.message()));
  }
  const absl::Status answering = AwaitDaemon(engine.timeout(), [] { return false; });
  if (answering.ok()) return std::nullopt;
  return PossibleHostFault(v1::FAILURE_KIND_SCRIPT, std::string(answering.message()));
}

std::string BuilderContainer::LastWords() const {
  constexpr size_t kMostShown = 1000;
  const std::string log = ReadFile(BuilderLog(job_)).value_or("");
  return EngineWords(log.substr(log.size() - std::min(log.size(), kMostShown)));
}

absl::StatusOr<std::string> BuilderContainer::RunBuildx(const std::vector<std::string>& args,
                                                        absl::Duration timeout,
                                                        const Cancelled& cancelled) const {
  Command command = ClientCommand(job_, {plan_.buildx().begin(), plan_.buildx().end()});
  command.argv.insert(command.argv.end(), args.begin(), args.end());
  return RunChecked(command, {.timeout = timeout, .cancelled = cancelled});
}

absl::Status BuilderContainer::Tidy(const Cancelled& cancelled) {
  ASSIGN_OR_RETURN(const std::string usage, RunBuildx({"du"}, kBuilderPruneTimeout, cancelled));
  std::optional<Bytes> size = ParseCacheSize(usage);
  const Bytes most(plan_.volumes().max_bytes());
  if (size && *size > most) {
    const std::string keep = absl::StrCat("--keep-storage=", most.count());
    if (RunBuildx({"prune", "--all", "--force", keep}, kBuilderPruneTimeout, cancelled).ok()) {
      size = most;
    }
  }
  return RecordVolumeUse(plan_.volumes(), name_, job_.spec().bake().builder_cache(), size);
}

absl::Status BuilderContainer::Remove() {
  if (!client_) return absl::OkStatus();
  input_.Close();
  client_->Wait(kBuilderStopTimeout);
  client_.reset();
  const Engine engine = EngineOf(job_);
  const std::string label = absl::StrCat(kAttemptLabel, "=", job_.assignment.attempt_id());
  // If the builder never started, removes it by label, because another job's container may have the
  // name.
  return started_ ? engine.Remove(name_, {}) : engine.RemoveLabelled(label, {});
}

}  // namespace buildml::agent
