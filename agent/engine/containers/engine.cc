#include "agent/engine/containers/engine.h"

#include <algorithm>
#include <map>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "agent/engine/containers/controllers.h"
#include "agent/os/files.h"
#include "common/api/times.h"
#include "common/base/digest.h"
#include "common/base/image_reference.h"
#include "common/base/status.h"
#include "common/base/subprocess.h"
#include "common/base/text.h"

namespace buildml::agent {
namespace {

using Words = std::vector<std::string>;

constexpr absl::Duration kPullTimeout = absl::Hours(2);
// Removal can be slow, because it deletes whatever a container wrote outside its mounts.
constexpr absl::Duration kRemoveTimeout = absl::Minutes(5);
constexpr int kListTries = 10;

bool IsOnLoopback(absl::string_view reference) {
  const absl::string_view host = reference.substr(0, reference.find_first_of(":/"));
  return host == "localhost" || host == "127.0.0.1" || absl::StartsWith(reference, "[::1]");
}

Bytes SizeIn(const absl::StatusOr<std::string>& answer) {
  int64_t size = 0;
  return answer.ok() && absl::SimpleAtoi(*answer, &size) ? Bytes(size) : Bytes(0);
}

// Whether one of `repo_digests`, which are separated by spaces, is in the repository of `image`.
// Podman finds an image by its digest under any name, and so would hand a private one to any job.
bool CameFrom(const std::string& image, const std::string& repo_digests) {
  const absl::StatusOr<ImageReference> wanted = ImageReference::Parse(image);
  for (const absl::string_view text : absl::StrSplit(repo_digests, ' ', absl::SkipEmpty())) {
    const absl::StatusOr<ImageReference> held = ImageReference::Parse(text);
    if (wanted.ok() && held.ok() && held->Repository() == wanted->Repository()) return true;
  }
  return false;
}

}  // namespace

absl::StatusOr<std::string> Engine::Call(std::vector<std::string> args, absl::Duration timeout,
                                         const Cancelled& cancelled) const {
  args.insert(args.begin(), name_);
  absl::StatusOr<std::string> out =
      RunChecked({.argv = std::move(args)}, {.timeout = timeout, .cancelled = cancelled});
  if (absl::IsNotFound(out.status())) return absl::UnavailableError(name_ + " is not installed");
  if (absl::IsUnknown(out.status())) return absl::UnknownError(EngineWords(out.status().message()));
  return out;
}

absl::Status Engine::Check(const Cancelled& cancelled) {
  const bool podman = name_ == "podman";
  const std::string format =
      podman ? "{{.Host.Security.Rootless}},{{.Host.CgroupManager}}, "
               "{{.Store.GraphRoot}}/{{.Store.GraphDriverName}}-images/images.json"
             : absl::StrCat("{{.ServerErrors}} {{.ServerVersion}} {{.SecurityOptions}} ",
                            kDockerControllersFormat);
  ASSIGN_OR_RETURN(const std::string out, Call({"info", "--format", format}, timeout_, cancelled));
  // Some versions of Docker exit with 0 when they cannot reach the daemon.
  if (!podman && !absl::StartsWith(out, "[] ")) {
    return absl::UnavailableError(Printable(absl::StripAsciiWhitespace(out)));
  }
  rootless_ = podman ? absl::StartsWith(out, "true") : absl::StrContains(out, "rootless");
  if (podman) {
    const absl::MutexLock lock(&mutex_);
    image_index_ = std::string(absl::StripAsciiWhitespace(out.substr(out.find(' ') + 1)));
    const Path graph_root = image_index_.parent_path().parent_path();
    disks_ = {.images = {graph_root, graph_root}, .volumes = {graph_root, graph_root}};
  } else {
    ASSIGN_OR_RETURN(const std::string folders,
                     Call({"info", "--format", kDockerDisksFormat}, timeout_, cancelled));
    EngineDisks disks = ThroughDockersMounts(DockerDisks(folders, rootless_));
    const absl::MutexLock lock(&mutex_);
    disks_ = std::move(disks);
  }
  const absl::MutexLock lock(&mutex_);
  info_ = out;
  checked_ = true;
  return absl::OkStatus();
}

std::vector<std::string> Engine::MissingControllers() const {
  const absl::MutexLock lock(&mutex_);
  if (name_ != "podman") return MissingForDocker(info_);
  return MissingForPodman(
      {.rootless = rootless_, .through_systemd = absl::StrContains(info_, ",systemd, ")});
}

EngineDisks Engine::Disks() const {
  const absl::MutexLock lock(&mutex_);
  return disks_;
}

absl::StatusOr<bool> Engine::IsRootless(const Cancelled& cancelled) {
  if (!checked_) RETURN_IF_ERROR(Check(cancelled));
  return rootless_.load();
}

absl::StatusOr<std::vector<v1::HostImage>> Engine::ListImages(const Cancelled& cancelled) const {
  ASSIGN_OR_RETURN(const std::string out,
                   List({"images", "--no-trunc", "--digests", "--format",
                         "{{.ID}}|{{.Repository}}|{{.Tag}}|{{.Digest}}|{{.CreatedAt}}"},
                        cancelled));
  return ParseImageList(out);
}

absl::StatusOr<std::string> Engine::List(const Words& args, const Cancelled& cancelled) const {
  for (int tries = 1;; ++tries) {
    absl::StatusOr<std::string> out = Call(args, timeout_, cancelled);
    // Podman fails a listing during which somebody removes an image, and in 3.4 a container.
    const bool overtaken =
        Mentions(out.status().message(), {"image not known", "layer not known", "no such container",
                                          "no such pod", "already been removed"});
    if (!overtaken || tries == kListTries) return out;
  }
}

std::string Engine::ImagesStamp() const {
  const absl::MutexLock lock(&mutex_);
  const absl::StatusOr<std::string> index = ReadFile(image_index_);
  return index.ok() ? Sha256Hex(*index) : "";
}

absl::StatusOr<LocalImage> Engine::FindImage(const std::string& image,
                                             const Cancelled& cancelled) const {
  // Docker's template reads User through "index", because Docker leaves out an empty User and then
  // fails on ".Config.User".
  const std::string format = absl::StrCat(
      "{{.Id}}|{{range .RepoDigests}}{{.}} {{end}}|",
      name_ == "podman" ? R"({{.Config.User}}|{{index .Config.Labels "buildml.workspace"}})"
                        : R"({{with index .Config "User"}}{{.}}{{end}}|)"
                          R"({{with index .Config "Labels"}})"
                          R"({{with index . "buildml.workspace"}}{{.}}{{end}}{{end}})");
  const absl::StatusOr<std::string> out =
      Call({"image", "inspect", "--format", format, "--", image}, timeout_, cancelled);
  if (SaysNoSuchImage(out.status().message())) {
    return absl::NotFoundError(out.status().message());
  }
  RETURN_IF_ERROR(out.status());
  std::vector<std::string> fields =
      absl::StrSplit(absl::StripSuffix(*out, "\n"), absl::MaxSplits('|', 3));
  fields.resize(4);
  const absl::string_view hex = absl::StripPrefix(fields[0], "sha256:");
  if (!IsSha256(hex)) {
    return absl::UnknownError(absl::StrCat("expected an image id, not \"", Printable(*out), "\""));
  }
  if (absl::StrContains(image, '@') && !CameFrom(image, fields[1])) {
    return absl::NotFoundError("the engine has that digest only from another repository");
  }
  return LocalImage{
      .id = absl::StrCat("sha256:", hex), .user = Printable(fields[2]), .workspaces = fields[3]};
}

absl::Status Engine::Pull(const std::string& reference, const PullAccess& access,
                          const Cancelled& cancelled) const {
  std::vector<std::string> args = {"pull", "--quiet"};
  // Podman needs a flag to use plain HTTP. It gets one for a registry on loopback too, which Docker
  // allows by itself.
  if (name_ == "podman" && (access.insecure || IsOnLoopback(reference))) {
    args.emplace_back("--tls-verify=false");
  }
  if (!access.config.empty() && name_ == "podman") {
    args.push_back("--authfile=" + (access.config / "config.json").string());
  } else if (!access.config.empty()) {
    args.insert(args.begin(), "--config=" + access.config.string());
  }
  args.insert(args.end(), {"--", reference});
  absl::Status status = Call(std::move(args), kPullTimeout, cancelled).status();
  if (IsRefusal(status.message())) return absl::FailedPreconditionError(status.message());
  return status;
}

Bytes Engine::ImageSize(const std::string& id, const Cancelled& cancelled) const {
  return SizeIn(Call({"image", "inspect", "--format", "{{.Size}}", id}, timeout_, cancelled));
}

absl::Status Engine::RemoveWithNewFlag(Words command, const std::string& flag,
                                       const Words& operands, const std::function<void()>& instead,
                                       const Cancelled& cancelled) const {
  command.push_back(flag);
  command.insert(command.end(), operands.begin(), operands.end());
  absl::Status status = Call(command, kRemoveTimeout, cancelled).status();
  if (!Mentions(status.message(), {"unknown flag"})) return status;
  instead();
  std::erase(command, flag);
  return Call(std::move(command), kRemoveTimeout, cancelled).status();
}

absl::Status Engine::RemoveImage(const std::string& image, const Cancelled& cancelled) const {
  // Without --no-prune, the engine would also remove the image's parent, if that has no name.
  // Podman has the flag from 4.3 on.
  const auto nothing = [] {};
  const absl::Status status = RemoveWithNewFlag({"rmi"}, "--no-prune", {image}, nothing, cancelled);
  return SaysNoSuchImage(status.message()) ? absl::OkStatus() : status;
}

absl::StatusOr<std::vector<ListedContainer>> Engine::ListContainers(
    const std::string& instance_id, const Cancelled& cancelled) const {
  const auto label = [this](const char* name) {
    return absl::StrCat(" {{", name_ == "podman" ? "index .Labels" : ".Label", " \"", name, "\"}}");
  };
  ASSIGN_OR_RETURN(
      const std::string out,
      List({"ps", "--all", absl::StrCat("--filter=label=", kAgentLabel, "=", instance_id),
            "--format", "{{.ID}}" + label(kAttemptLabel) + label(kStateLabel)},
           cancelled));
  std::vector<ListedContainer> containers;
  for (const absl::string_view line : absl::StrSplit(out, '\n', absl::SkipEmpty())) {
    std::vector<std::string> fields = absl::StrSplit(line, absl::MaxSplits(' ', 2));
    fields.resize(3);
    containers.push_back({fields[0], fields[1], fields[2]});
  }
  return containers;
}

absl::StatusOr<Words> Engine::ListIds(Words args, const Cancelled& cancelled) const {
  args.emplace_back("--quiet");
  ASSIGN_OR_RETURN(const std::string out, List(args, cancelled));
  return Words(absl::StrSplit(out, '\n', absl::SkipEmpty()));
}

absl::StatusOr<Words> Engine::ListHeirs(const std::string& label,
                                        const Cancelled& cancelled) const {
  ASSIGN_OR_RETURN(
      const Words images,
      ListIds({"images", "--all", "--no-trunc", "--filter=label=" + label}, cancelled));
  if (images.empty()) return Words();
  Words args = {"ps", "--all"};
  for (const std::string& image : images) {
    // Podman takes only a whole id, and only without its prefix.
    args.push_back(absl::StrCat("--filter=ancestor=", absl::StripPrefix(image, "sha256:")));
  }
  return ListIds(std::move(args), cancelled);
}

absl::Status Engine::RemoveLabelled(const std::string& label, const Cancelled& cancelled) const {
  const std::string filter = "--filter=label=" + label;
  const auto remove = [&](Words args, const Words& ids) -> absl::Status {
    if (ids.empty()) return absl::OkStatus();
    args.insert(args.end(), ids.begin(), ids.end());
    return Call(std::move(args), kRemoveTimeout, cancelled).status();
  };
  // Podman would give each container its time to stop. Before 4.0 it lacks --time, and must be told
  // to kill them first, which fails for one that has stopped.
  const auto remove_at_once = [&](Words args, Words kill, const Words& ids) -> absl::Status {
    if (ids.empty() || name_ != "podman") return remove(std::move(args), ids);
    const auto kill_first = [&] { remove(kill, ids).IgnoreError(); };
    return RemoveWithNewFlag(std::move(args), "--time=0", ids, kill_first, cancelled);
  };
  if (name_ == "podman") {
    ASSIGN_OR_RETURN(const Words pods, ListIds({"pod", "ps", filter}, cancelled));
    RETURN_IF_ERROR(remove_at_once({"pod", "rm", "--force"}, {"pod", "kill"}, pods));
  }
  ASSIGN_OR_RETURN(Words containers, ListIds({"ps", "--all", filter}, cancelled));
  if (!containers.empty()) {
    ASSIGN_OR_RETURN(const Words heirs, ListHeirs(label, cancelled));
    for (const std::string& heir : heirs) std::erase(containers, heir);
  }
  RETURN_IF_ERROR(remove_at_once({"rm", "--force", "--volumes"}, {"kill"}, containers));
  for (const char* kind : {"network", "volume"}) {
    // Errors are ignored: a network or volume that somebody else's container now uses cannot be
    // removed, and holds no process of the job.
    remove({kind, "rm"}, ListIds({kind, "ls", filter}, cancelled).value_or(Words())).IgnoreError();
  }
  return absl::OkStatus();
}

Bytes Engine::WrittenIn(const std::string& container, const Cancelled& cancelled) const {
  return SizeIn(Call({"container", "inspect", "--size", "--format", "{{json .SizeRw}}", container},
                     timeout_, cancelled));
}

bool Engine::WasKilledForMemory(const std::string& container) const {
  return Call({"container", "inspect", "--format", "{{.State.OOMKilled}}", container}, timeout_, {})
             .value_or("") == "true\n";
}

absl::Status Engine::Remove(const std::string& container, const Cancelled& cancelled) const {
  const absl::Status status =
      Call({"rm", "--force", "--volumes", container}, kRemoveTimeout, cancelled).status();
  return Mentions(status.message(), {"no such container"}) ? absl::OkStatus() : status;
}

std::string FindInstalledEngine() {
  for (const char* name : {"podman", "docker"}) {
    if (!FindProgram(name).empty()) return name;
  }
  return "";
}

bool Mentions(absl::string_view message, std::initializer_list<absl::string_view> phrases) {
  const std::string lower = absl::AsciiStrToLower(message);
  return std::any_of(phrases.begin(), phrases.end(), [&lower](absl::string_view phrase) {
    return absl::StrContains(lower, phrase);
  });
}

bool SaysNoSuchImage(absl::string_view message) {
  return Mentions(message, {"no such image", "image not known", "no such object"});
}

bool IsRefusal(absl::string_view message) {
  // A busy registry, or its token service, may use the words of a refusal too.
  if (Mentions(message, {"toomanyrequests", "too many requests", "internal server error",
                         "bad gateway", "service unavailable", "gateway time"})) {
    return false;
  }
  return Mentions(message, {"manifest unknown", "name unknown", ": not found", "404 not found",
                            "statuscode: 404", "unauthorized", "403 forbidden",
                            "denied:", "access denied", "is denied", "authentication required",
                            "invalid username/password", "no basic auth", "no matching manifest",
                            "no match for platform", "no image found"});
}

std::string EngineWords(absl::string_view printed) {
  const std::vector<absl::string_view> lines =
      absl::StrSplit(printed, '\n', absl::SkipWhitespace());
  std::vector<absl::string_view> kept = lines;
  std::erase_if(kept, [](absl::string_view line) {
    return Mentions(line, {"level=warning", "warning:", "--help'"});
  });
  return absl::StrJoin(kept.empty() ? lines : kept, "; ");
}

std::vector<v1::HostImage> ParseImageList(absl::string_view text) {
  struct Found {
    std::set<std::string> references;
    absl::Time created;
  };
  const auto known = [](const std::string& field) { return !field.empty() && field != "<none>"; };
  std::map<std::string, Found> found;
  for (const absl::string_view line : absl::StrSplit(text, '\n')) {
    const std::vector<std::string> fields = absl::StrSplit(Printable(line), '|');
    const absl::string_view id = absl::StripPrefix(fields[0], "sha256:");
    if (fields.size() != 5 || !IsSha256(id)) continue;
    Found& image = found[absl::StrCat("sha256:", id)];
    const std::string& name = fields[1];
    if (known(name) && known(fields[2])) image.references.insert(name + ":" + fields[2]);
    if (known(name) && known(fields[3])) image.references.insert(name + "@" + fields[3]);
    // The time looks like "2025-01-31 08:00:00 +0100 CET". The zone's name adds nothing, and is cut
    // off.
    absl::ParseTime("%Y-%m-%d %H:%M:%E*S %z", fields[4].substr(0, fields[4].rfind(' ')),
                    &image.created, nullptr);
  }
  std::vector<v1::HostImage> images;
  for (const auto& [id, facts] : found) {
    v1::HostImage& image = images.emplace_back();
    image.set_id(id);
    image.mutable_references()->Add(facts.references.begin(), facts.references.end());
    *image.mutable_create_time() = ToProto(facts.created);
  }
  return images;
}

}  // namespace buildml::agent
