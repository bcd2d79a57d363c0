#include "agent/workspace/mirrors.h"

#include "absl/cleanup/cleanup.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "agent/os/files.h"
#include "common/api/terms.h"
#include "common/base/log.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/git/kept_history.h"

namespace buildml::agent {
namespace {

// Sets a mirror apart from the temporary folders that are made beside it.
constexpr absl::string_view kSuffix = ".git";

std::vector<std::string> Wants(const v1::Checkout& checkout) {
  std::set<std::string> ids = {checkout.commit(), checkout.snapshot(), checkout.verbatim_tree()};
  for (const v1::Tag& tag : checkout.tags()) ids.insert(tag.object_id());
  ids.erase("");
  return {ids.begin(), ids.end()};
}

// Deletes what a git that was killed had written of a pack. Git itself would keep it for weeks.
void RemovePartialPacks(const git::Repository& mirror) {
  const Path packs = mirror.git_dir() / "objects/pack";
  for (const std::string& name : ListFolder(packs).value_or(std::vector<std::string>())) {
    if (name.starts_with("tmp_")) RemoveFile(packs / name);
  }
}

// Folds at most once an hour, since a job that wants all tags makes their refs again.
absl::Status FoldOlderRefs(const git::Repository& mirror, const std::vector<std::string>& wants) {
  const absl::Time now = absl::Now();
  ASSIGN_OR_RETURN(const std::vector<git::KeptLink> last, git::ReadKeptLinks(mirror, 1));
  if (!last.empty() && absl::AbsDuration(now - last.front().time) < absl::Hours(1)) {
    return absl::OkStatus();
  }
  const std::set<std::string> wanted(wants.begin(), wants.end());
  const auto is_wanted = [&wanted](const std::string&, const std::string& id) {
    return wanted.contains(id);
  };
  return git::FoldRefs(mirror, {.is_in_use = is_wanted}, now).status();
}

}  // namespace

absl::Status Mirrors::Use(const v1::Checkout& checkout, const Fetch& fetch,
                          const Cancelled& cancelled, const Reader& reader) {
  if (!IsPlainName(checkout.mirror(), 200) || !git::IsObjectId(FilesCommit(checkout))) {
    return absl::InvalidArgumentError("a checkout has a malformed mirror name or commit");
  }
  absl::Status status = UseOnce(checkout, fetch, cancelled, reader);
  if (!absl::IsUnknown(status) || !Drop(checkout.mirror())) return status;
  LogWarning("fetching the mirror ", checkout.mirror(), " anew: ", status.message());
  return UseOnce(checkout, fetch, cancelled, reader);
}

absl::Status Mirrors::UseOnce(const v1::Checkout& checkout, const Fetch& fetch,
                              const Cancelled& cancelled, const Reader& reader) {
  absl::ReleasableMutexLock lock(&mutex_);
  const auto use = in_use_.insert(checkout.mirror());
  lock.Release();
  const absl::Cleanup release = [&] {
    const absl::MutexLock releasing(&mutex_);
    in_use_.erase(use);
  };
  const Path path = root_ / absl::StrCat(checkout.mirror(), kSuffix);
  RETURN_IF_ERROR(git::Repository::OpenMirror(path).status());
  MarkUsed(path);
  // Git before 2.32 ignores GIT_CONFIG_GLOBAL, and finds the user's settings by the two folders.
  const git::Repository mirror(path, {{"GIT_CONFIG_GLOBAL", "/dev/null"},
                                      {"GIT_CONFIG_NOSYSTEM", "1"},
                                      {"HOME", "/dev/null"},
                                      {"XDG_CONFIG_HOME", "/dev/null"}});
  // A job whose source is here does not wait for another job's fetch.
  ASSIGN_OR_RETURN(const bool kept, mirror.Keeps(Wants(checkout)));
  if (!kept) {
    RETURN_IF_ERROR(fetching_.With(checkout.mirror(), cancelled,
                                   [&] { return Complete(mirror, checkout, fetch, cancelled); }));
  }
  return reader(mirror);
}

absl::Status Mirrors::Complete(const git::Repository& mirror, const v1::Checkout& checkout,
                               const Fetch& fetch, const Cancelled& cancelled) const {
  const std::vector<std::string> wants = Wants(checkout);
  ASSIGN_OR_RETURN(const bool kept, mirror.Keeps(wants));
  if (kept) return absl::OkStatus();
  ASSIGN_OR_RETURN(const git::Inventory held, mirror.ListInventory());
  v1::FetchSourceRequest request;
  request.set_mirror(checkout.mirror());
  request.mutable_wants()->Add(wants.begin(), wants.end());
  request.mutable_holdings()->mutable_commits()->Add(held.commits.begin(), held.commits.end());
  request.mutable_holdings()->mutable_shallow()->Add(held.shallow.begin(), held.shallow.end());
  ASSIGN_OR_RETURN(const TempDir scratch, TempDir::Create(scratch_));
  ASSIGN_OR_RETURN(const std::vector<std::string> shallow, fetch(request, scratch.path() / "pack"));
  ASSIGN_OR_RETURN(const Fd pack, OpenToRead(scratch.path() / "pack"));
  absl::Status imported = mirror.Import(pack.get(), wants, shallow, cancelled);
  if (absl::IsCancelled(imported)) RemovePartialPacks(mirror);
  RETURN_IF_ERROR(imported);
  // A failure costs only speed.
  if (held.commits.size() > wants.size() + git::kRefsWorthFolding) {
    FoldOlderRefs(mirror, wants).IgnoreError();
  }
  return absl::OkStatus();
}

std::vector<std::string> Mirrors::List() const {
  std::vector<std::string> names;
  for (const std::string& entry : ListFolder(root_).value_or(std::vector<std::string>())) {
    if (!absl::EndsWith(entry, kSuffix) || !IsUtf8(entry)) continue;
    names.push_back(entry.substr(0, entry.size() - kSuffix.size()));
  }
  return names;
}

std::vector<Evictable> Mirrors::ListEvictable() {
  std::vector<Evictable> evictable;
  for (const std::string& name : List()) {
    const Path path = root_ / absl::StrCat(name, kSuffix);
    const absl::MutexLock lock(&mutex_);
    evictable.push_back({path, LastUse(path), in_use_.contains(name),
                         std::bind_front(DiskUse, path),
                         std::bind_front(&Mirrors::Drop, this, name)});
  }
  return evictable;
}

void Mirrors::DropUnusedSince(absl::Time time) {
  for (const std::string& name : List()) {
    if (LastUse(root_ / absl::StrCat(name, kSuffix)) < time) Drop(name);
  }
}

bool Mirrors::Drop(const std::string& name) {
  absl::ReleasableMutexLock lock(&mutex_);
  if (in_use_.contains(name)) return false;
  const std::optional<Path> moved = trash_.MoveAside(root_ / absl::StrCat(name, kSuffix));
  lock.Release();
  return moved && trash_.Discard(*moved);
}

}  // namespace buildml::agent
