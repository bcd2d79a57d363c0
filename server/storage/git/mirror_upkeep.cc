#include "server/storage/git/mirror_upkeep.h"

#include <algorithm>
#include <map>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "common/base/status.h"
#include "common/git/blobs.h"
#include "common/git/kept_history.h"

namespace buildml::server {
namespace {

constexpr absl::Duration kRepackTimeLimit = absl::Hours(6);
// An object that nothing leads to stays this long, since it may be on its way to being kept.
constexpr absl::Duration kNewObjectGrace = absl::Hours(24);

}  // namespace

absl::Status MirrorUpkeep::Fold(const std::string& mirror, size_t at_least, absl::Time now) {
  ASSIGN_OR_RETURN(const git::Repository repository, mirrors_.Open(mirror));
  return mirrors_.WithLock(mirror, cancelled_, [&] {
    const std::set<std::string> in_use = mirrors_.use().TakeInUse(mirror, now);
    const auto is_in_use = [&in_use](const std::string& ref, const std::string& id) {
      return in_use.contains(ref) || in_use.contains(id);
    };
    // A link must be no older than the last use of anything in it.
    return git::FoldRefs(repository, {at_least, is_in_use}, std::max(now, absl::Now())).status();
  });
}

absl::Status MirrorUpkeep::DeleteOldObjects(const std::string& mirror, absl::Time limit,
                                            const std::set<std::string>& needed, absl::Time now) {
  ASSIGN_OR_RETURN(const git::Repository repository, mirrors_.Open(mirror));
  ASSIGN_OR_RETURN(std::vector<git::KeptLink> links, git::ReadKeptLinks(repository));
  if (std::erase_if(links, [limit](const git::KeptLink& link) { return link.time < limit; }) == 0) {
    return absl::OkStatus();
  }
  RETURN_IF_ERROR(KeepAgain(mirror, repository, needed));
  ASSIGN_OR_RETURN(const std::string tip, git::WriteKeptChain(repository, links));
  RETURN_IF_ERROR(mirrors_.WithLock(mirror, cancelled_, [&]() -> absl::Status {
    RETURN_IF_ERROR(git::SetKeptChain(repository, tip));
    return TrimLfsStores(repository);
  }));
  return CollectGarbage(mirror, repository, now);
}

absl::Status MirrorUpkeep::KeepAgain(const std::string& mirror, const git::Repository& repository,
                                     const std::set<std::string>& needed) {
  ASSIGN_OR_RETURN(std::vector<std::string> ids,
                   repository.Present({needed.begin(), needed.end()}));
  // An id that is here without its history was never kept, and is only named by chance.
  if (!ids.empty() && !repository.CheckWhole(ids).ok()) {
    std::vector<std::string> whole;
    for (const std::string& id : ids) {
      if (cancelled_()) return absl::CancelledError("cancelled");
      const absl::Status checked = repository.CheckWhole({id});
      if (!absl::IsUnknown(checked)) RETURN_IF_ERROR(checked);
      if (checked.ok()) whole.push_back(id);
    }
    ids = std::move(whole);
  }
  return mirrors_.WithLock(mirror, cancelled_, [&] { return repository.Keep(ids); });
}

// Each checkout with Git LFS files keeps a tree of their content, so a store needs no other.
absl::Status MirrorUpkeep::TrimLfsStores(const git::Repository& repository) const {
  ASSIGN_OR_RETURN(
      const std::vector<std::string> stores,
      repository.GitLines({"for-each-ref", "--format=%(objectname) %(refname)", "refs/lfs/"}));
  if (stores.empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const std::vector<std::string> trees, git::ListKeptTrees(repository));
  std::set<std::string> used;
  if (!trees.empty()) {
    ASSIGN_OR_RETURN(const std::vector<std::string> objects,
                     repository.GitLines({"rev-list", "--objects", "--stdin"},
                                         {.input = absl::StrJoin(trees, "\n") + "\n"}));
    for (const std::string& line : objects) used.insert(line.substr(0, line.find(' ')));
  }
  for (const std::string& store : stores) {
    const std::pair<std::string, std::string> words = absl::StrSplit(store, ' ');
    ASSIGN_OR_RETURN(const std::vector<git::TreeEntry> entries, repository.ListTree(words.first));
    std::map<std::string, std::string> blobs;
    for (const git::TreeEntry& entry : entries) {
      if (used.contains(entry.id)) blobs[entry.path] = entry.id;
    }
    if (blobs.size() == entries.size()) continue;
    ASSIGN_OR_RETURN(const std::string tree, git::StoreFlatTree(repository, blobs));
    RETURN_IF_ERROR(repository.Git({"update-ref", words.second, tree}).status());
  }
  return absl::OkStatus();
}

// `git gc` would need the mirror's lock throughout, or could delete an object as it is being kept.
// Repacking takes the time but deletes none, so only the pruning holds the lock.
absl::Status MirrorUpkeep::CollectGarbage(const std::string& mirror,
                                          const git::Repository& repository, absl::Time now) {
  const RunOptions patient = {.timeout = kRepackTimeLimit, .cancelled = cancelled_};
  RETURN_IF_ERROR(repository
                      .Git({"-c", "pack.threads=1", "-c", "pack.windowMemory=64m", "-c",
                            "pack.deltaCacheSize=32m", "repack", "-A", "-d", "-n", "-q"},
                           patient)
                      .status());
  return mirrors_.WithLock(mirror, cancelled_, [&]() -> absl::Status {
    // The commit graph could name a pruned commit. The next fetch writes it again.
    for (const char* const graph : {"objects/info/commit-graph", "objects/info/commit-graphs"}) {
      RETURN_IF_ERROR(RemoveTree(repository.git_dir() / graph));
    }
    const std::string expire = absl::FormatTime("--expire=%Y-%m-%d %H:%M:%S +0000",
                                                now - kNewObjectGrace, absl::UTCTimeZone());
    // It is not cancelled, since a killed git could leave a lock file.
    return repository.Git({"prune", expire}, {.timeout = kRepackTimeLimit}).status();
  });
}

absl::StatusOr<bool> MirrorUpkeep::DeleteIfUnused(const std::string& mirror, absl::Time limit) {
  if (mirrors_.use().LastUse(mirror) >= limit) return false;
  ASSIGN_OR_RETURN(const TempDir trash, mirrors_.Scratch());
  bool moved = false;
  RETURN_IF_ERROR(mirrors_.WithLock(mirror, cancelled_, [&]() -> absl::Status {
    ASSIGN_OR_RETURN(moved, mirrors_.use().MoveIfUnused(mirror, limit, trash.path()));
    return absl::OkStatus();
  }));
  return moved;
}

}  // namespace buildml::server
