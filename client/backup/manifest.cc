#include "client/backup/manifest.h"

#include <fcntl.h>
#include <unistd.h>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/base/digest.h"
#include "common/base/paths.h"
#include "common/base/status.h"

namespace buildml::client {
namespace {

constexpr char kFolderMark[] = "folder";

bool ParseLine(absl::string_view line, ManifestEntry& entry) {
  const std::vector<std::string> words = absl::StrSplit(line, absl::MaxSplits(' ', 2));
  if (words.size() != 3 || words[1].size() != 3 ||
      words[1].find_first_not_of("01234567") != std::string::npos) {
    return false;
  }
  if (words[0] != kFolderMark) entry.sha256 = words[0];
  entry.mode = std::stoul(words[1], nullptr, 8);
  return (words[0] == kFolderMark || IsSha256(words[0])) &&
         absl::CUnescape(words[2], &entry.path) && IsContainedPath(entry.path);
}

// Lists `folder` without lost+found, which the top folder of a mounted volume has even when empty.
absl::StatusOr<std::vector<Path>> ContentsOf(const Path& folder) {
  std::vector<Path> paths;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    if (entry->path().filename() != "lost+found") paths.push_back(entry->path());
  }
  if (!error) return paths;
  return absl::InvalidArgumentError(
      absl::StrCat("cannot list ", folder.string(), ": ", error.message()));
}

}  // namespace

std::string ManifestLine(const ManifestEntry& entry) {
  return absl::StrFormat("%s %03o %s\n", entry.sha256.empty() ? kFolderMark : entry.sha256,
                         entry.mode, absl::CEscape(entry.path));
}

absl::StatusOr<std::vector<ManifestEntry>> ReadManifest(const Path& backup) {
  const Path file = backup / kBackupManifest;
  if (!Exists(file)) {
    return absl::InvalidArgumentError(
        absl::StrCat(backup.string(), " is not a finished backup: it has no manifest"));
  }
  ASSIGN_OR_RETURN(const std::string text, ReadFile(file, GiB(4)));
  absl::string_view lines = text;
  if (!absl::ConsumePrefix(&lines, kManifestHeading) ||
      !absl::ConsumeSuffix(&lines, absl::StrCat("\n", kManifestEnding))) {
    return absl::InvalidArgumentError(
        absl::StrCat(file.string(), " is damaged, or was written by a newer version"));
  }
  std::vector<ManifestEntry> entries;
  for (const absl::string_view line : absl::StrSplit(lines, '\n')) {
    if (ParseLine(line, entries.emplace_back())) continue;
    return absl::InvalidArgumentError(
        absl::StrCat(file.string(), " is damaged at line ", entries.size() + 1));
  }
  return entries;
}

absl::Status ClaimEmptyFolder(const Path& folder) {
  RETURN_IF_ERROR(MakeDirectories(folder, 0700));
  ASSIGN_OR_RETURN(const std::vector<Path> contents, ContentsOf(folder));
  if (contents.empty()) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat(folder.string(), " is not empty; name a new folder"));
}

void EmptyFolder(const Path& folder) {
  for (const Path& path : ContentsOf(folder).value_or(std::vector<Path>())) {
    RemoveTree(path).IgnoreError();
  }
}

absl::Status SyncFileSystem(const Path& folder) {
  ASSIGN_OR_RETURN(const Fd fd, OpenFile(folder, O_RDONLY | O_DIRECTORY));
  if (syncfs(fd.get()) == 0) return absl::OkStatus();
  return ErrnoError(absl::StrCat("cannot write ", folder.string(), " to disk"));
}

}  // namespace buildml::client
