#include "agent/bake/builder.h"

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "agent/state/attempt_folder.h"
#include "agent/state/files.h"
#include "common/base/digest.h"
#include "common/base/log.h"
#include "common/base/text.h"

namespace buildml::agent {
namespace {

constexpr absl::Duration kPruneTimeout = absl::Minutes(30);

// The value on the first line that starts with `label`.
std::optional<absl::string_view> Field(absl::string_view text, absl::string_view label) {
  for (absl::string_view line : absl::StrSplit(text, '\n')) {
    line = absl::StripAsciiWhitespace(line);
    if (absl::ConsumePrefix(&line, label)) return absl::StripAsciiWhitespace(line);
  }
  return std::nullopt;
}

}  // namespace

Builder::Builder(BuilderSettings settings, Path root)
    : settings_(std::move(settings)), root_(std::move(root)) {
  for (const std::string& name : ListFolder(root_ / "jobs").value_or(std::vector<std::string>())) {
    const Path file = root_ / "jobs" / name;
    if (const auto cache = ReadRecord<v1::HostCache>(file); cache.ok()) caches_[file] = *cache;
  }
}

absl::Status Builder::Check(const Cancelled& cancelled) {
  ASSIGN_OR_RETURN(const std::string description, Call({"inspect"}, settings_.timeout, cancelled));
  return CheckBuilderDescription(description);
}

absl::StatusOr<Command> Builder::BakeCommand(const Path& config, const Logins& logins,
                                             const Path& allowed, const Cancelled& cancelled) {
  ASSIGN_OR_RETURN(const Tool tool, FindTool(cancelled));
  RETURN_IF_ERROR(WriteDockerConfig(config, logins));
  // BuildKit keeps a client's last context under this id, and then asks only for what differs.
  RETURN_IF_ERROR(WriteFile(config / "buildx/.buildNodeID", Sha256Hex(root_.string()).substr(48)));
  Command command = MakeCommand(tool, config);
  command.argv.emplace_back("bake");
  // Newer versions refuse paths outside their folder unless told otherwise.
  if (absl::StrContains(tool.help, "--allow"))
    command.argv.push_back("--allow=fs=" + allowed.string());
  return command;
}

absl::StatusOr<bool> Builder::HasFlag(const std::string& flag, const Cancelled& cancelled) {
  ASSIGN_OR_RETURN(const Tool tool, FindTool(cancelled));
  return absl::StrContains(tool.help, flag);
}

std::vector<Path> Builder::Disks() const {
  const std::lock_guard lock(mutex_);
  return tool_ ? std::vector<Path>{root_, tool_->docker_root} : std::vector<Path>{root_};
}

std::vector<v1::HostCache> Builder::Caches() const {
  const std::lock_guard lock(mutex_);
  std::vector<v1::HostCache> caches;
  caches.reserve(caches_.size());
  for (const auto& [file, cache] : caches_) caches.push_back(cache);
  return caches;
}

void Builder::Remember(const v1::HostCache& cache) {
  const Path file = root_ / "jobs" / Sha256Hex(cache.SerializeAsString());
  const std::lock_guard lock(mutex_);
  absl::Status status = MakeDirectories(file.parent_path());
  if (status.ok()) status = WriteFileDurably(file, cache.SerializeAsString(), 0600);
  if (!status.ok()) return LogWarning("cannot record the builder's cache: ", status.message());
  caches_[file] = cache;
}

void Builder::ForgetUnusedSince(absl::Time time, const Cancelled& cancelled) {
  if (Caches().empty()) return;
  const absl::Time asked = absl::Now();
  const std::string usage = Call({"du"}, settings_.timeout, cancelled).value_or("");
  if (Field(usage, "Total:") == "0B") time = asked;
  const std::lock_guard lock(mutex_);
  std::erase_if(caches_, [time](const auto& entry) {
    return LastUse(entry.first) < time && RemoveTree(entry.first).ok();
  });
}

absl::Status Builder::Prune(const Cancelled& cancelled) {
  ASSIGN_OR_RETURN(const Tool tool, FindTool(cancelled));
  const auto prune = [&](Bytes keep) {
    return Call(tool, {"prune", "--all", "--force", absl::StrCat("--keep-storage=", keep.count())},
                kPruneTimeout, cancelled)
        .status();
  };
  RETURN_IF_ERROR(prune(settings_.cache_size));
  if (!FindLowDisk({tool.docker_root}, settings_.min_free_disk)) return absl::OkStatus();
  return prune(Bytes(0));
}

absl::StatusOr<Builder::Tool> Builder::FindTool(const Cancelled& cancelled) {
  const std::lock_guard finding(finding_mutex_);
  if (tool_) return *tool_;
  RETURN_IF_ERROR(WriteDockerConfig(root_ / "docker", {}));
  std::vector<Tool> candidates = {{.argv = {"docker", "buildx"}}, {.argv = {"docker-buildx"}}};
  if (!settings_.buildx.empty()) candidates = {{.argv = {settings_.buildx}}};
  for (Tool& tool : candidates) {
    // Docker answers --help even for a plugin that it lacks.
    tool.help = Call(tool, {"bake", "--help"}, settings_.timeout, cancelled).value_or("");
    if (!absl::StrContains(tool.help, "--metadata-file")) continue;
    ASSIGN_OR_RETURN(const std::string root,
                     Call({.argv = {"docker"}}, {"info", "--format", "{{.DockerRootDir}}"},
                          settings_.timeout, cancelled));
    tool.docker_root = std::string(absl::StripAsciiWhitespace(root));
    const std::lock_guard lock(mutex_);
    return *(tool_ = tool);
  }
  return absl::UnavailableError(settings_.buildx.empty()
                                    ? "buildx is not installed"
                                    : Printable(settings_.buildx) + " is not a working buildx");
}

Command Builder::MakeCommand(const Tool& tool, const Path& config) const {
  Command command = {.argv = tool.argv, .env = DockerEnvironment(config), .inherit_env = false};
  if (!settings_.name.empty()) command.env["BUILDX_BUILDER"] = settings_.name;
  // An image is reused for other commits, so it must not name this one.
  command.env["BUILDX_GIT_INFO"] = "false";
  return command;
}

absl::StatusOr<std::string> Builder::Call(const Tool& tool, const std::vector<std::string>& args,
                                          absl::Duration timeout,
                                          const Cancelled& cancelled) const {
  Command command = MakeCommand(tool, root_ / "docker");
  command.argv.insert(command.argv.end(), args.begin(), args.end());
  return RunChecked(command, {.timeout = timeout, .cancelled = cancelled});
}

absl::StatusOr<std::string> Builder::Call(const std::vector<std::string>& args,
                                          absl::Duration timeout, const Cancelled& cancelled) {
  ASSIGN_OR_RETURN(const Tool tool, FindTool(cancelled));
  return Call(tool, args, timeout, cancelled);
}

std::optional<Path> FindLowDisk(const std::vector<Path>& folders, Bytes least) {
  for (const Path& folder : folders) {
    if (RoomBeside(folder).value_or(least) < least) return folder;
  }
  return std::nullopt;
}

absl::Status CheckBuilderDescription(absl::string_view description) {
  if (const auto error = Field(description, "Error:")) {
    return absl::UnavailableError("the builder does not work: " + Printable(*error));
  }
  if (Field(description, "Driver:") == "docker" &&
      !Field(description, "org.mobyproject.buildkit.worker.snapshotter:")) {
    return absl::UnavailableError(
        "Docker's own builder cannot export images or caches without the containerd image store; "
        "turn on \"containerd-snapshotter\" in daemon.json, or name another builder in the agent's "
        "`builder` setting");
  }
  return absl::OkStatus();
}

}  // namespace buildml::agent
