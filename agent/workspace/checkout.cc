#include "agent/workspace/checkout.h"

#include <algorithm>
#include <future>
#include <set>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "agent/os/files.h"
#include "common/api/terms.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/git/conversions.h"
#include "common/git/scratch_index.h"

namespace buildml::agent {
namespace {

using Variables = std::map<std::string, std::string>;

constexpr absl::Duration kGitTimeout = absl::Hours(2);
constexpr absl::string_view kNul("\0", 1);

// Turns git's refusal of a file's path into kInvalidArgument, since no other mirror or host would
// do better.
absl::Status BlameTreeIfUnwritable(const absl::Status& status) {
  const bool unwritable = absl::StrContains(status.message(), "invalid path") ||
                          absl::StrContains(status.message(), "is not in the cache") ||
                          absl::StrContains(status.message(), "File name too long");
  return unwritable ? absl::InvalidArgumentError(status.message()) : status;
}

// Runs git in a work tree with nothing of the agent's environment.
class WorkTree {
 public:
  WorkTree(Path folder, Path git_dir, const Cancelled& cancelled)
      : folder_(std::move(folder)), git_dir_(std::move(git_dir)), cancelled_(cancelled) {}

  absl::Status Git(std::vector<std::string> args, const Variables& env = {},
                   const std::string& input = "") const {
    // Turns off fsync, because a workspace is not used again after a crash.
    args.insert(args.begin(), {"-c", "core.fsync=none", "-c", "checkout.workers=0"});
    Command command = git::Repository(git_dir_, env).GitCommand(args);
    command.env.insert({{"GIT_WORK_TREE", folder_.string()},
                        {"GIT_CONFIG_NOSYSTEM", "1"},
                        {"GIT_ATTR_NOSYSTEM", "1"}});
    command.inherit_env = false;
    command.directory = folder_;
    return BlameTreeIfUnwritable(
        RunChecked(command, {.input = input, .timeout = kGitTimeout, .cancelled = cancelled_})
            .status());
  }

 private:
  Path folder_;
  Path git_dir_;
  const Cancelled& cancelled_;
};

// Makes the checkout's folder, calls `write`, and leaves the folder empty if that fails.
absl::Status FillFolder(const Path& workspace, const std::string& path,
                        const std::function<absl::Status()>& write) {
  const std::string context = absl::StrCat("cannot check out into \"", Printable(path), "\"");
  if (absl::StrContains(absl::StrCat("/", path, "/"), "/.git/")) {
    return absl::InvalidArgumentError(context + ": .git is git's own folder");
  }
  RETURN_IF_ERROR(Annotate(MakeFolderInside(workspace, path), context));
  ASSIGN_OR_RETURN(const std::vector<std::string> present, ListFolder(workspace / path));
  if (!present.empty()) return absl::InvalidArgumentError(context + ": it already holds files");
  absl::Status status = write();
  // A cancelled job's files go with its workspace, once its end has been reported.
  if (!status.ok() && !absl::IsCancelled(status)) {
    RETURN_IF_ERROR(RemoveTree(workspace / path));
    RETURN_IF_ERROR(MakeDirectories(workspace / path));
  }
  return status;
}

// Overwrites files in `folder` with those of the checkout's `verbatim_tree`, byte for byte, and
// returns their paths.
absl::StatusOr<std::vector<std::string>> WriteVerbatim(const git::Repository& mirror,
                                                       const v1::Checkout& checkout,
                                                       const Path& folder, const Path& scratch,
                                                       const Cancelled& cancelled) {
  std::vector<std::string> paths;
  if (checkout.verbatim_tree().empty()) return paths;
  ASSIGN_OR_RETURN(const std::vector<git::TreeEntry> entries,
                   mirror.ListTree(checkout.verbatim_tree(), cancelled));
  for (const git::TreeEntry& entry : entries) paths.push_back(entry.path);
  ASSIGN_OR_RETURN(const git::ScratchIndex index,
                   git::ScratchIndex::Create(mirror.git_dir() / "objects", scratch, entries));
  RETURN_IF_ERROR(index.DisableConversions());
  RETURN_IF_ERROR(BlameTreeIfUnwritable(index.CheckOut(paths, folder, cancelled)));
  return paths;
}

// Writes only the files that `sources` selects, with no repository. Every .gitattributes file is in
// the index, selected or not, so that a file has the bytes that it has in a whole checkout.
absl::Status WriteSelected(const git::Repository& mirror, const v1::Checkout& checkout,
                           const PathFilter& sources, const Path& workspace, const Path& scratch,
                           const Cancelled& cancelled) {
  ASSIGN_OR_RETURN(const std::vector<git::TreeEntry> entries,
                   mirror.ListTree(FilesCommit(checkout), cancelled));
  const std::string prefix = checkout.path().empty() ? "" : checkout.path() + "/";
  std::vector<git::TreeEntry> indexed;
  std::vector<std::string> selected;
  for (const git::TreeEntry& entry : entries) {
    if (cancelled()) return absl::CancelledError("cancelled");
    const bool is_selected = sources.Selects(prefix + entry.path);
    if (is_selected) selected.push_back(entry.path);
    if (is_selected || git::IsAttributesFile(entry)) indexed.push_back(entry);
  }
  if (selected.empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const git::ScratchIndex index,
                   git::ScratchIndex::Create(mirror.git_dir() / "objects", scratch, indexed));
  const Path folder = workspace / checkout.path();
  return FillFolder(workspace, checkout.path(), [&] {
    RETURN_IF_ERROR(BlameTreeIfUnwritable(index.CheckOut(selected, folder, cancelled)));
    return WriteVerbatim(mirror, checkout, folder, scratch, cancelled).status();
  });
}

// Marks the verbatim files `paths` as skip-worktree, except those that are uncommitted changes. A
// job's git has no filter that turns such a file back into its blob. It would call the file
// modified, which makes `git describe --dirty` wrong, and `git reset --hard` would put an LFS
// pointer in its place.
absl::Status MarkUnchanged(const git::Repository& mirror, const v1::Checkout& checkout,
                           const Path& folder, std::vector<std::string> paths,
                           const Cancelled& cancelled) {
  if (paths.empty() || checkout.commit().empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const std::string listed,
                   mirror.Git({"diff-tree", "-r", "-z", "--name-only", "--no-renames",
                               checkout.commit(), FilesCommit(checkout)},
                              {.cancelled = cancelled}));
  const std::set<std::string> changed = absl::StrSplit(listed, '\0');
  std::erase_if(paths, [&changed](const std::string& path) { return changed.contains(path); });
  return WorkTree(folder, folder / ".git", cancelled)
      .Git({"update-index", "--skip-worktree", "-z", "--stdin"}, {}, git::NulTerminated(paths));
}

absl::Status WriteShallow(const Path& git_dir, const std::vector<std::string>& commits) {
  if (commits.empty()) return RemoveTree(git_dir / "shallow");
  // Replaces the file atomically, because another git may be reading it.
  RETURN_IF_ERROR(WriteFile(git_dir / "shallow.new", absl::StrJoin(commits, "\n") + "\n"));
  return Rename(git_dir / "shallow.new", git_dir / "shallow");
}

absl::Status CopyHistory(const git::Repository& mirror, const v1::Checkout& checkout,
                         const WorkTree& tree, const Path& git_dir, const Variables& borrowing) {
  std::string tips = checkout.commit() + "\n";
  std::string refs;
  for (const v1::Tag& tag : checkout.tags()) {
    absl::StrAppend(&tips, tag.object_id(), "\n");
    absl::StrAppend(&refs, "create refs/tags/", tag.name(), kNul, tag.object_id(), kNul);
  }
  ASSIGN_OR_RETURN(std::vector<std::string> shallow, mirror.Shallow());
  RETURN_IF_ERROR(WriteShallow(git_dir, shallow));
  // With --window=0, git copies the deltas it has and looks for no new ones.
  RETURN_IF_ERROR(tree.Git({"pack-objects", "--revs", "--quiet", "--delta-base-offset",
                            "--window=0", git_dir / "objects/pack/pack"},
                           borrowing, tips));
  // Keeps only the shallow commits that were copied. The mirror's list also covers other histories.
  ASSIGN_OR_RETURN(shallow, git::Repository(git_dir).Present(shallow));
  RETURN_IF_ERROR(WriteShallow(git_dir, shallow));
  return refs.empty() ? absl::OkStatus() : tree.Git({"update-ref", "-z", "--stdin"}, {}, refs);
}

absl::Status WriteRepository(const git::Repository& mirror, const v1::Checkout& checkout,
                             const Path& folder, const Cancelled& cancelled) {
  const Path git_dir = folder / ".git";
  for (const char* part : {"objects/pack", "objects/info", "refs/heads", "refs/tags", "info"}) {
    RETURN_IF_ERROR(MakeDirectories(git_dir / part));
  }
  RETURN_IF_ERROR(WriteFile(git_dir / "HEAD", "ref: refs/heads/main\n"));
  // The config makes all submodules active, or they show as missing even when they are checked out.
  RETURN_IF_ERROR(WriteFile(git_dir / "config",
                            "[core]\n\trepositoryformatversion = 0\n\tfilemode = true\n"
                            "\tbare = false\n[submodule]\n\tactive = .\n"));
  const WorkTree tree(folder, git_dir, cancelled);
  const Variables borrowing = {{"GIT_ALTERNATE_OBJECT_DIRECTORIES", mirror.git_dir() / "objects"}};
  const std::string& head = checkout.commit();
  // Copies the history in parallel with writing the files, which come from the mirror's objects.
  auto copied = std::async(std::launch::async, [&] {
    return head.empty() ? absl::OkStatus()
                        : CopyHistory(mirror, checkout, tree, git_dir, borrowing);
  });
  RETURN_IF_ERROR(tree.Git({"read-tree", "--reset", "-u", FilesCommit(checkout)}, borrowing));
  RETURN_IF_ERROR(copied.get());
  if (!head.empty()) RETURN_IF_ERROR(WriteFile(git_dir / "HEAD", head + "\n"));
  if (checkout.snapshot().empty()) return absl::OkStatus();
  // Resets the index to HEAD, so that the snapshot's files show as uncommitted changes.
  if (head.empty()) return RemoveTree(git_dir / "index");
  return tree.Git({"read-tree", "--reset", head}, borrowing);
}

}  // namespace

absl::Status WriteCheckout(const git::Repository& mirror, const v1::Checkout& checkout,
                           const PathFilter& sources, const Path& workspace, const Path& scratch,
                           const Cancelled& cancelled) {
  if (!checkout.path().empty() && !IsContainedPath(checkout.path())) {
    return absl::InvalidArgumentError(absl::StrCat(
        "the checkout path \"", Printable(checkout.path()), "\" is not inside the workspace"));
  }
  if (checkout.filtered()) {
    return WriteSelected(mirror, checkout, sources, workspace, scratch, cancelled);
  }
  const Path folder = workspace / checkout.path();
  return FillFolder(workspace, checkout.path(), [&]() -> absl::Status {
    RETURN_IF_ERROR(WriteRepository(mirror, checkout, folder, cancelled));
    ASSIGN_OR_RETURN(std::vector<std::string> verbatim,
                     WriteVerbatim(mirror, checkout, folder, scratch, cancelled));
    return MarkUnchanged(mirror, checkout, folder, std::move(verbatim), cancelled);
  });
}

}  // namespace buildml::agent
