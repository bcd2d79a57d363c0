#include "agent/runners/bake/pod_builder.h"

#include <fcntl.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "agent/engine/containers/engine.h"
#include "agent/os/files.h"
#include "agent/os/local_sockets.h"
#include "agent/os/pipes.h"
#include "agent/runners/bake/build_logins.h"
#include "agent/setup/failures.h"
#include "common/api/pod_builder_contract.h"
#include "common/api/terms.h"
#include "common/base/clock.h"
#include "common/base/text.h"

namespace buildml::agent {
namespace {

// What buildx calls the builder.
constexpr char kPodBuilderName[] = "pod";
constexpr absl::Duration kPodBuilderStartTimeout = absl::Minutes(2);
constexpr absl::Duration kPodBuilderPollInterval = absl::Milliseconds(25);
// How long after a failed build the builder may still turn out to have been ending.
constexpr absl::Duration kPodBuilderEndingTime = absl::Milliseconds(500);
constexpr size_t kLongestLastWords = 1000;

// The part of buildkitd.toml that has BuildKit use plain HTTP where the logins say so.
std::string RegistrySettingsText(const v1::Assignment& assignment) {
  std::set<std::string> hosts;
  for (const v1::RegistryLogin& login : assignment.logins()) {
    if (login.insecure()) hosts.insert(login.prefix().substr(0, login.prefix().find('/')));
  }
  std::string text;
  for (const std::string& host : hosts) {
    // A string of JSON is one of TOML too.
    absl::StrAppend(&text, "\n[registry.", nlohmann::json(host).dump(), "]\nhttp = true\n");
  }
  return text;
}

}  // namespace

absl::Status SetUpPodBuilder(const Job& job, const Buildx& buildx, const Path& folder,
                             const Interrupt& stop) {
  // The kubelet may have made the folder first, open to every user.
  RETURN_IF_ERROR(MakeDirectories(folder));
  SetFileMode(folder, 0777).IgnoreError();
  RETURN_IF_ERROR(WriteFile(folder / pod_contract::kBuilderSettings,
                            RegistrySettingsText(job.assignment), 0644));
  RETURN_IF_ERROR(RemoveTree(BuilderFolder(job.folder)));
  RETURN_IF_ERROR(MakeSymlink(folder, BuilderFolder(job.folder)));
  const Command create =
      buildx.MakeCommand(DockerConfigFolder(job.folder),
                         {"create", "--driver=remote", absl::StrCat("--name=", kPodBuilderName),
                          "unix://" + (folder / pod_contract::kBuilderSocket).string()});
  RETURN_IF_ERROR(
      RunChecked(create, {.timeout = kPodBuilderStartTimeout, .cancelled = stop.AsCancelled()})
          .status());
  // The node may still be pulling the image, which is no part of the job's time.
  while (!InspectFile(folder / pod_contract::kBuilderIsWaiting)) {
    stop.Sleep(kPodBuilderPollInterval);
    RETURN_IF_ERROR(stop.Check());
  }
  return absl::OkStatus();
}

absl::Status PodBuilder::Start(const Cancelled& cancelled) {
  const Path life = folder_ / pod_contract::kBuilderLife;
  const Path output = folder_ / pod_contract::kBuilderOutput;
  RETURN_IF_ERROR(MakeFifo(output, 0666));
  ASSIGN_OR_RETURN(output_, OpenFile(output, O_RDONLY | O_NONBLOCK));
  RETURN_IF_ERROR(MakeFifo(life, 0644));
  ASSIGN_OR_RETURN(life_, OpenFifo(life));
  // The path through the attempt's folder is too long for a socket's address.
  std::error_code error;
  const Path socket = std::filesystem::read_symlink(folder_, error) / pod_contract::kBuilderSocket;
  const absl::Time deadline = SteadyNow() + kPodBuilderStartTimeout;
  while (!ConnectToLocalSocket(socket).ok()) {
    if (cancelled()) return absl::CancelledError("cancelled");
    ReadOutput(kPodBuilderPollInterval);
    RETURN_IF_ERROR(CheckRunning());
    if (SteadyNow() < deadline) continue;
    return absl::DeadlineExceededError(absl::StrCat("BuildKit did not start in ",
                                                    HumanDuration(kPodBuilderStartTimeout), ": ",
                                                    EngineWords(last_words_)));
  }
  return absl::OkStatus();
}

std::map<std::string, std::string> PodBuilder::ClientVariables() const {
  return {{"BUILDX_BUILDER", kPodBuilderName}};
}

void PodBuilder::ReadOutput(absl::Duration wait) {
  const absl::Time deadline = SteadyNow() + wait;
  while (output_.valid() && !ended_) {
    const Readiness state =
        WaitForInput({output_.get()}, std::max(deadline - SteadyNow(), absl::ZeroDuration()));
    const std::string bytes = ReadReady(output_.get());
    ended_ = bytes.empty() && state.hung_up(0);
    last_words_ += bytes;
    last_words_.erase(0, last_words_.size() - std::min(last_words_.size(), kLongestLastWords));
    if (SteadyNow() >= deadline) return;
  }
}

absl::Status PodBuilder::CheckRunning() {
  KeepUp();
  if (!ended_) return absl::OkStatus();
  return absl::UnavailableError("BuildKit has ended: " + EngineWords(last_words_));
}

std::optional<v1::Outcome> PodBuilder::FindKill() const {
  if (!ended_ || absl::StrContains(last_words_, pod_contract::kBuilderExited)) return std::nullopt;
  return Failure(v1::FAILURE_KIND_AGENT_LOST, "BuildKit's container ended while the job ran");
}

v1::Outcome PodBuilder::ExplainStart(const absl::Status& error) {
  return FindKill().value_or(SetUpFailure(AsRefusedByHost(error)));
}

std::optional<v1::Outcome> PodBuilder::FindFault() {
  ReadOutput(kPodBuilderEndingTime);
  const absl::Status running = CheckRunning();
  if (running.ok()) return std::nullopt;
  return FindKill().value_or(
      PossibleHostFault(v1::FAILURE_KIND_SCRIPT, std::string(running.message())));
}

absl::Status PodBuilder::Remove() {
  life_.Close();
  return absl::OkStatus();
}

}  // namespace buildml::agent
