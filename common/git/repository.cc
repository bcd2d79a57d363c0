#include "common/git/repository.h"

#include <unistd.h>

#include <algorithm>
#include <set>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/base/digest.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/git/bounded.h"
#include "common/git/lfs_pointer.h"

namespace buildml::git {
namespace {

constexpr absl::string_view kKeptRefs = "refs/buildml/";
constexpr absl::Duration kTransferTimeout = absl::Hours(2);
// The time limit for listing a tree. The output limit is not enough, since nested trees that hold
// no file keep git busy and print nothing.
constexpr absl::Duration kListTreeTimeout = absl::Minutes(2);

template <typename Strings>
std::string Lines(const Strings& items, absl::string_view prefix = "") {
  std::string lines;
  for (const std::string& item : items) absl::StrAppend(&lines, prefix, item, "\n");
  return lines;
}

absl::Status CheckIds(const std::vector<std::string>& ids) {
  const auto bad = std::find_if_not(ids.begin(), ids.end(), IsObjectId);
  if (bad == ids.end()) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat("\"", Printable(*bad), "\" is not a git id"));
}

bool IsLooseKeptRef(const Path& git_dir, const std::string& id) {
  return Exists(git_dir / absl::StrCat(kKeptRefs, id));
}

std::vector<std::string> Parents(absl::string_view commit) {
  std::vector<std::string> parents;
  for (absl::string_view line : absl::StrSplit(commit, '\n')) {
    if (line.empty()) break;
    if (absl::ConsumePrefix(&line, "parent ")) parents.emplace_back(line);
  }
  return parents;
}

}  // namespace

bool IsObjectId(absl::string_view text) { return IsHex(text, 40); }

Repository::Repository(Path git_dir, std::map<std::string, std::string> env)
    : git_dir_(std::move(git_dir)), env_(std::move(env)) {}

absl::StatusOr<Repository> Repository::OpenMirror(const Path& git_dir) {
  if (Exists(git_dir)) return Repository(git_dir);
  // The repository is made in a temporary folder and renamed, so that a crash never leaves half of
  // one under this name.
  RETURN_IF_ERROR(MakeDirectories(git_dir.parent_path()));
  ASSIGN_OR_RETURN(const TempDir scratch, TempDir::Create(git_dir.parent_path()));
  const Repository fresh(scratch.path() / "git");
  RETURN_IF_ERROR(fresh.Git({"init", "--quiet", "--bare", "--template="}).status());
  absl::Status moved = Rename(fresh.git_dir(), git_dir);
  if (!moved.ok() && !Exists(git_dir)) return moved;
  return Repository(git_dir);
}

Command Repository::GitCommand(const std::vector<std::string>& args) const {
  // core.bigFileThreshold bounds memory: git streams a larger blob, but holds a smaller one in
  // memory to look for deltas.
  Command command = {.argv = {"git", "-c", "core.hooksPath=/dev/null", "-c", "core.fsync=all", "-c",
                              "core.bigFileThreshold=32m"},
                     .env = env_};
  command.argv.insert(command.argv.end(), args.begin(), args.end());
  command.env.insert({{"GIT_DIR", git_dir_.string()},
                      {"GIT_TERMINAL_PROMPT", "0"},
                      {"GIT_NO_REPLACE_OBJECTS", "1"},
                      {"LC_ALL", "C"}});
  return command;
}

absl::StatusOr<std::string> Repository::Git(const std::vector<std::string>& args,
                                            const RunOptions& options) const {
  return RunBounded(GitCommand(args), options);
}

absl::StatusOr<std::vector<std::string>> Repository::GitLines(const std::vector<std::string>& args,
                                                              const RunOptions& options) const {
  ASSIGN_OR_RETURN(const std::string out, Git(args, options));
  return std::vector<std::string>(absl::StrSplit(out, '\n', absl::SkipEmpty()));
}

absl::StatusOr<std::vector<std::string>> Repository::Present(
    const std::vector<std::string>& ids) const {
  if (ids.empty()) return ids;
  RETURN_IF_ERROR(CheckIds(ids));
  Command command = GitCommand({"cat-file", "--batch-check=%(objectname)"});
  // Keeps a partial clone from asking its remote for each object that it lacks.
  command.env["GIT_NO_LAZY_FETCH"] = "1";
  ASSIGN_OR_RETURN(const std::string out, RunBounded(command, {.input = Lines(ids)}));
  std::vector<std::string> lines = absl::StrSplit(out, '\n');
  std::erase_if(lines, [](const std::string& line) { return !IsObjectId(line); });
  return lines;
}

absl::StatusOr<std::vector<TreeEntry>> Repository::ListTree(const std::string& commit,
                                                            const std::function<bool()>& cancelled,
                                                            Bytes limit) const {
  RETURN_IF_ERROR(CheckIds({commit}));
  const absl::StatusOr<std::string> out =
      RunBounded(GitCommand({"ls-tree", "-r", "-z", "--full-tree", commit}),
                 {.timeout = kListTreeTimeout, .cancelled = cancelled}, limit);
  if (absl::IsOutOfRange(out.status())) {
    return Annotate(out.status(), absl::StrCat("commit ", commit, " has too many files to list"));
  }
  RETURN_IF_ERROR(out.status());
  std::vector<TreeEntry> entries;
  entries.reserve(std::ranges::count(*out, '\0'));
  for (const absl::string_view line : absl::StrSplit(*out, '\0', absl::SkipEmpty())) {
    const size_t tab = line.find('\t');  // "MODE TYPE ID\tPATH"
    entries.push_back({.mode = std::string(line.substr(0, 6)),
                       .id = std::string(line.substr(tab - 40, 40)),
                       .path = std::string(line.substr(tab + 1))});
  }
  return entries;
}

absl::StatusOr<std::string> Repository::ReadBlob(const std::string& commit, const std::string& path,
                                                 Bytes limit) const {
  RETURN_IF_ERROR(CheckIds({commit}));
  absl::Status missing = absl::NotFoundError(absl::StrCat("no file ", Printable(path)));
  if (absl::StrContains(path, '\n')) return missing;
  std::string out;  // "TYPE\nCONTENT\n"
  const ByteSink keep = [&](absl::string_view bytes) {
    absl::StrAppend(&out, bytes);
    if (std::ssize(out) <= limit.count() + std::ssize("blob\n")) return absl::OkStatus();
    if (!absl::StartsWith(out, "blob\n")) return absl::Status(missing);
    return absl::OutOfRangeError(
        absl::StrCat(Printable(path), " is larger than the limit of ", FormatBytes(limit)));
  };
  RETURN_IF_ERROR(Git({"cat-file", "--batch=%(objecttype)", "--follow-symlinks"},
                      {.input = absl::StrCat(commit, ":", path, "\n"), .on_output = keep})
                      .status());
  absl::string_view content = out;
  if (!absl::ConsumePrefix(&content, "blob\n")) return missing;
  return std::string(absl::StripSuffix(content, "\n"));
}

absl::StatusOr<std::string> Repository::ReadFile(const std::string& commit, const std::string& path,
                                                 Bytes limit) const {
  ASSIGN_OR_RETURN(std::string text, ReadBlob(commit, path, limit));
  if (!ParseLfsPointer(text)) return text;
  return absl::FailedPreconditionError(
      absl::StrCat(Printable(path),
                   " is in Git LFS, but is needed before any LFS file is fetched; commit it as an "
                   "ordinary file"));
}

absl::StatusOr<Inventory> Repository::ListInventory() const {
  Inventory inventory;
  // The count is enough for every tag of a large project. A tag that is left out is sent again each
  // time, after a walk through the history down to it.
  ASSIGN_OR_RETURN(inventory.commits, GitLines({"for-each-ref", "--count=10000",
                                                "--sort=-creatordate", "--format=%(objectname)"}));
  std::set<std::string> seen;
  std::erase_if(inventory.commits,
                [&seen](const std::string& id) { return !seen.insert(id).second; });
  ASSIGN_OR_RETURN(inventory.shallow, Shallow());
  return inventory;
}

absl::StatusOr<std::vector<std::string>> Repository::Shallow() const {
  if (!Exists(git_dir_ / "shallow")) return std::vector<std::string>();
  ASSIGN_OR_RETURN(const std::string text, buildml::ReadFile(git_dir_ / "shallow"));
  return std::vector<std::string>(absl::StrSplit(text, '\n', absl::SkipEmpty()));
}

absl::Status Repository::WritePack(const std::vector<std::string>& wants, const Inventory& receiver,
                                   const ByteSink& sink) const {
  RETURN_IF_ERROR(CheckIds(wants));
  // If the receiver is shallow at a commit whose parents are here, its tips do not show what it
  // has. It is then sent everything, which also deepens it as far as this side can.
  ASSIGN_OR_RETURN(const std::vector<std::string> cut, Present(receiver.shallow));
  ASSIGN_OR_RETURN(const std::vector<std::string> own_cut, Shallow());
  const bool knows_more = std::any_of(cut.begin(), cut.end(), [&own_cut](const std::string& id) {
    return std::find(own_cut.begin(), own_cut.end(), id) == own_cut.end();
  });
  std::vector<std::string> common;
  if (!knows_more) {
    ASSIGN_OR_RETURN(common, Present(receiver.commits));
  }
  return Git({"pack-objects", "--revs", "--thin", "--delta-base-offset", "--stdout", "--quiet"},
             {.input = Lines(wants) + Lines(common, "^"),
              .on_output = sink,
              .timeout = absl::InfiniteDuration(),  // A slow receiver sets the pace.
              .silence_limit = kTransferTimeout})
      .status();
}

absl::Status Repository::Import(int pack_fd, const std::vector<std::string>& tips,
                                const std::vector<std::string>& shallow,
                                const std::function<bool()>& cancelled) const {
  RETURN_IF_ERROR(CheckIds(tips));
  lseek(pack_fd, 0, SEEK_SET);
  RETURN_IF_ERROR(Git({"index-pack", "--stdin", "--fix-thin"},
                      {.input_fd = pack_fd, .timeout = kTransferTimeout, .cancelled = cancelled})
                      .status());
  RETURN_IF_ERROR(UpdateShallow(shallow));
  RETURN_IF_ERROR(CheckWhole(tips, cancelled));
  RETURN_IF_ERROR(Keep(tips));
  // Lets git merge the packs, since each import adds one. A failure costs only speed.
  Git({"gc", "--auto", "--quiet"}, {.timeout = kTransferTimeout}).IgnoreError();
  return absl::OkStatus();
}

absl::Status Repository::CheckWhole(const std::vector<std::string>& ids,
                                    const std::function<bool()>& cancelled) const {
  RETURN_IF_ERROR(CheckIds(ids));
  return Git({"rev-list", "--objects", "--quiet", "--stdin", "--not", "--all"},
             {.input = Lines(ids), .timeout = kTransferTimeout, .cancelled = cancelled})
      .status();
}

absl::Status Repository::Keep(const std::vector<std::string>& ids) const {
  RETURN_IF_ERROR(CheckIds(ids));
  std::string updates;
  for (const std::string& id : std::set<std::string>(ids.begin(), ids.end())) {
    if (IsLooseKeptRef(git_dir_, id)) continue;
    absl::StrAppend(&updates, "update ", kKeptRefs, id, " ", id, "\n");
  }
  return Git({"update-ref", "--stdin"}, {.input = updates}).status();
}

absl::StatusOr<bool> Repository::Keeps(const std::vector<std::string>& ids) const {
  RETURN_IF_ERROR(CheckIds(ids));
  const auto is_loose_ref = [this](const std::string& id) { return IsLooseKeptRef(git_dir_, id); };
  if (std::all_of(ids.begin(), ids.end(), is_loose_ref)) return true;
  ASSIGN_OR_RETURN(
      const std::vector<std::string> lines,
      GitLines({"cat-file", "--batch-check=%(objectname)"}, {.input = Lines(ids, kKeptRefs)}));
  return std::all_of(lines.begin(), lines.end(), IsObjectId);
}

// Rewrites the "shallow" file to list those commits, of its own and of `added`, that are here
// without the whole history of a parent.
absl::Status Repository::UpdateShallow(const std::vector<std::string>& added) const {
  ASSIGN_OR_RETURN(const std::vector<std::string> before, Shallow());
  std::vector<std::string> candidates = before;
  candidates.insert(candidates.end(), added.begin(), added.end());
  if (candidates.empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(candidates, Present(candidates));
  std::set<std::string> shallow;
  std::map<std::string, std::vector<std::string>> with_parents;
  for (const std::string& id : std::set<std::string>(candidates.begin(), candidates.end())) {
    ASSIGN_OR_RETURN(const std::string commit, Git({"cat-file", "commit", id}));
    const std::vector<std::string> parents = Parents(commit);
    ASSIGN_OR_RETURN(const std::vector<std::string> present, Present(parents));
    if (present.size() < parents.size()) {
      shallow.insert(id);
    } else {
      with_parents[id] = parents;
    }
  }
  // A parent that is here may be the remains of a refused pack, so walk it before relying on it.
  ASSIGN_OR_RETURN(const TempDir scratch, TempDir::Create(git_dir_));
  const Path cuts = scratch.path() / "shallow";
  RETURN_IF_ERROR(WriteFile(cuts, Lines(before) + Lines(shallow)));
  for (const auto& [id, parents] : with_parents) {
    ASSIGN_OR_RETURN(const Output walk,
                     Run(GitCommand({"--shallow-file", cuts, "rev-list", "--objects", "--quiet",
                                     "--stdin", "--not", "--all"}),
                         {.input = Lines(parents), .timeout = kTransferTimeout}));
    if (walk.exit_code != 0) shallow.insert(id);
  }
  if (shallow.empty()) return RemoveTree(git_dir_ / "shallow");
  return WriteFileDurably(git_dir_ / "shallow", Lines(shallow));
}

}  // namespace buildml::git
