#include "client/tree/disk_files.h"

#include <set>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/base/paths.h"
#include "common/base/status.h"
#include "common/git/blobs.h"
#include "common/git/conversions.h"
#include "common/git/scratch_index.h"

namespace buildml::client {
namespace {

using Paths = std::vector<std::string>;

std::filesystem::file_type TypeOnDisk(const Path& path) {
  std::error_code error;
  return std::filesystem::symlink_status(path, error).type();
}

absl::Status UpdateIndex(const WorkTree& work, WorkTree::Strings args, const Paths& paths) {
  if (paths.empty()) return absl::OkStatus();
  args.insert(args.begin(), "update-index");
  args.insert(args.end(), {"-z", "--stdin"});
  return work.Git(args, git::NulTerminated(paths)).status();
}

// Clears the flags that keep git from looking at a file. A file that a sparse checkout leaves off
// the disk was not deleted, so it keeps its flag, and with it its committed content.
absl::Status ClearIndexFlags(const WorkTree& work) {
  ASSIGN_OR_RETURN(const Paths lines, work.List({"ls-files", "-z", "-v"}, '\0'));
  Paths assumed;
  Paths skipped;
  for (const std::string& line : lines) {  // "FLAG PATH"
    if (absl::ascii_islower(line[0])) assumed.push_back(line.substr(2));
    if (absl::ascii_toupper(line[0]) == 'S') skipped.push_back(line.substr(2));
  }
  RETURN_IF_ERROR(UpdateIndex(work, {"--no-assume-unchanged"}, assumed));
  if (skipped.empty()) return absl::OkStatus();
  // Reads the user's core.sparseCheckout without going through `work`, which forces it to false.
  ASSIGN_OR_RETURN(const std::string sparse,
                   git::Repository(work.git_dir())
                       .Git({"config", "--type=bool", "--default=false", "core.sparseCheckout"}));
  if (sparse == "true\n") {
    std::erase_if(skipped, [&work](const std::string& path) {
      return TypeOnDisk(work.top() / path) == std::filesystem::file_type::not_found;
    });
  }
  return UpdateIndex(work, {"--no-skip-worktree"}, skipped);
}

// Adds to `files` what git does not ignore in the untracked repository at `folder`, which ends
// with a "/".
absl::Status ListNestedRepository(const Path& top, const std::string& folder, Paths& files) {
  Command list = git::Repository(top / folder / ".git", {{"GIT_WORK_TREE", top / folder}})
                     .GitCommand({"-c", "core.fsmonitor=false", "ls-files", "-z", "--cached",
                                  "--others", "--exclude-standard"});
  list.directory = top / folder;
  const absl::StatusOr<std::string> listed = RunChecked(list);
  RETURN_IF_ERROR(Annotate(listed.status(), folder));
  for (const absl::string_view name : absl::StrSplit(*listed, '\0', absl::SkipEmpty())) {
    const std::string path = absl::StrCat(folder, absl::StripSuffix(name, "/"));
    if (TypeOnDisk(top / path) != std::filesystem::file_type::directory) {
      files.push_back(path);
    } else if (Exists(top / path / ".git")) {
      RETURN_IF_ERROR(ListNestedRepository(top, path + "/", files));
    }
  }
  return absl::OkStatus();
}

absl::Status AddUntracked(const WorkTree& work, const std::string& wanted) {
  ASSIGN_OR_RETURN(const Paths untracked,
                   work.List({"ls-files", "-z", "--others", "--exclude-standard"}, '\0'));
  std::error_code error;
  const Path scratch = std::filesystem::canonical(work.scratch(), error);
  Paths added;
  if (!wanted.empty()) added.push_back(wanted);
  for (const std::string& path : untracked) {
    if (!error && IsAtOrUnder((work.top() / path).string(), scratch.string())) continue;
    if (path.back() == '/') {
      RETURN_IF_ERROR(ListNestedRepository(work.top(), path, added));
    } else {
      added.push_back(path);
    }
  }
  // --remove is for a file that has gone since it was listed.
  return UpdateIndex(work, {"--add", "--remove", "--replace"}, added);
}

// The entries whose blobs may differ from their files on disk, going by the repository's attributes
// and by the user's own attributes and settings. Git LFS files are left out.
absl::StatusOr<std::vector<git::TreeEntry>> ConvertedEntries(const WorkTree& work,
                                                             std::vector<git::TreeEntry> entries,
                                                             const git::Conversions& conversions) {
  std::set<std::string> in_lfs;
  for (const git::LfsFile& file : conversions.lfs_files) in_lfs.insert(file.entry.path);
  Paths paths;
  paths.reserve(entries.size());
  for (const git::TreeEntry& entry : entries) paths.push_back(entry.path);
  ASSIGN_OR_RETURN(const std::string printed,
                   work.Git({"check-attr", "--all", "-z", "--stdin"}, git::NulTerminated(paths)));
  const std::map<std::string, git::Attributes> attributes = git::ParseAttributes(printed);
  ASSIGN_OR_RETURN(const std::string autocrlf, work.Find({"config", "core.autocrlf"}));
  const bool converts_all = !autocrlf.empty() && autocrlf != "false";
  std::erase_if(entries, [&](const git::TreeEntry& entry) {
    const bool converted = converts_all || attributes.contains(entry.path) ||
                           conversions.attributes.contains(entry.path);
    return !converted || !entry.is_file() || in_lfs.contains(entry.path) ||
           TypeOnDisk(work.top() / entry.path) != std::filesystem::file_type::regular;
  });
  return entries;
}

std::vector<Path> Under(const Path& folder, const std::vector<git::TreeEntry>& entries) {
  std::vector<Path> files;
  files.reserve(entries.size());
  for (const git::TreeEntry& entry : entries) files.push_back(folder / entry.path);
  return files;
}

// For each of `paths`, the blob id of the bytes that a checkout on an agent would write.
absl::StatusOr<std::map<std::string, std::string>> IdsAfterCheckout(
    const WorkTree& work, const git::Repository& objects,
    const std::vector<git::TreeEntry>& entries, const Paths& paths) {
  std::map<std::string, std::string> by_path;
  if (paths.empty()) return by_path;
  ASSIGN_OR_RETURN(const git::ScratchIndex index,
                   git::ScratchIndex::Create(work.scratch() / "objects", work.scratch(), entries));
  ASSIGN_OR_RETURN(const TempDir folder, TempDir::Create(work.scratch()));
  RETURN_IF_ERROR(index.CheckOut(paths, folder.path()));
  std::vector<Path> files;
  for (const std::string& path : paths) files.push_back(folder.path() / path);
  ASSIGN_OR_RETURN(const std::vector<std::string> ids, git::HashFiles(objects, files));
  for (size_t i = 0; i < paths.size(); ++i) by_path[paths[i]] = ids.at(i);
  return by_path;
}

absl::StatusOr<std::string> StoreVerbatimTree(const WorkTree& work, const git::Repository& objects,
                                              const std::vector<git::TreeEntry>& entries,
                                              const git::Conversions& conversions) {
  ASSIGN_OR_RETURN(const std::vector<git::TreeEntry> converted,
                   ConvertedEntries(work, entries, conversions));
  Paths on_checkout;
  for (const git::TreeEntry& entry : converted) {
    if (conversions.attributes.contains(entry.path)) on_checkout.push_back(entry.path);
  }
  ASSIGN_OR_RETURN(auto expected, IdsAfterCheckout(work, objects, entries, on_checkout));
  ASSIGN_OR_RETURN(const std::vector<std::string> on_disk,
                   git::HashFiles(objects, Under(work.top(), converted)));
  std::vector<git::TreeEntry> differing;
  for (size_t i = 0; i < converted.size(); ++i) {
    expected.try_emplace(converted[i].path, converted[i].id);
    if (on_disk.at(i) != expected[converted[i].path]) differing.push_back(converted[i]);
  }
  if (differing.empty()) return "";
  ASSIGN_OR_RETURN(const std::vector<std::string> stored,
                   git::StoreFiles(objects, Under(work.top(), differing)));
  for (size_t i = 0; i < differing.size(); ++i) differing[i].id = stored.at(i);
  ASSIGN_OR_RETURN(
      const git::ScratchIndex index,
      git::ScratchIndex::Create(work.scratch() / "objects", work.scratch(), differing));
  return index.WriteTree();
}

// Finds each LFS file's content, by its size, in git-lfs's store or else in the work tree. The work
// tree alone would not do: its file may still be a pointer, or be left out of a sparse checkout.
std::map<std::string, Path> FindLfsContent(const Path& top, const Path& git_dir,
                                           const std::vector<git::LfsFile>& files) {
  std::map<std::string, Path> content;
  for (const auto& [entry, pointer] : files) {
    for (const Path& path : {git::LfsObjectPath(git_dir, pointer.oid), top / entry.path}) {
      std::error_code error;
      if (!std::cmp_equal(std::filesystem::file_size(path, error), pointer.size)) continue;
      content.try_emplace(pointer.oid, path);
    }
  }
  return content;
}

}  // namespace

absl::StatusOr<DiskFiles> ReadDiskFiles(const WorkTree& work, const git::Repository& objects,
                                        const std::string& wanted) {
  RETURN_IF_ERROR(ClearIndexFlags(work));
  RETURN_IF_ERROR(work.Git({"add", "--update"}).status());
  RETURN_IF_ERROR(AddUntracked(work, wanted));
  DiskFiles files;
  ASSIGN_OR_RETURN(files.tree, work.Git({"write-tree", "--missing-ok"}));
  ASSIGN_OR_RETURN(const std::vector<git::TreeEntry> entries, objects.ListTree(files.tree));
  for (const git::TreeEntry& entry : entries) {
    if (entry.is_submodule() && Exists(work.top() / entry.path / ".git")) {
      files.submodules.push_back(entry.path);
    }
  }
  ASSIGN_OR_RETURN(
      const git::Conversions conversions,
      git::FindConversions(objects, work.scratch() / "objects", entries, work.scratch()));
  ASSIGN_OR_RETURN(files.verbatim_tree, StoreVerbatimTree(work, objects, entries, conversions));
  files.lfs_content = FindLfsContent(work.top(), objects.git_dir(), conversions.lfs_files);
  return files;
}

}  // namespace buildml::client
