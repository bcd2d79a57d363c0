#include "server/storage/git/trees.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "common/api/terms.h"
#include "common/base/status.h"
#include "common/base/work_budget.h"
#include "common/git/blobs.h"

namespace buildml::server {
namespace {

constexpr int kEntriesPerCheckpoint = 64;
// What the thread's WorkBudget is raised by for each file that is listed: enough to match it with a
// few hundred lists of patterns.
constexpr absl::Duration kTimePerFile = absl::Microseconds(200);

// About what a list takes in memory for one file.
Bytes ListedSize(const std::string& path) { return Bytes(std::ssize(path) + 128); }

Bytes ListedSize(const std::vector<git::TreeEntry>& entries) {
  Bytes size;
  for (const git::TreeEntry& entry : entries) size += ListedSize(entry.path);
  return size;
}

absl::Status TooManyFiles(Bytes room) {
  return absl::OutOfRangeError(
      absl::StrCat("the run's source has too many files: their list takes more than the limit of ",
                   FormatBytes(room)));
}

// Every path that `filter` selects starts with one of these. Most patterns name a folder, and
// comparing a path with that is many times quicker than matching it.
std::vector<std::string> StartsOfSelected(const PathFilter& filter) {
  std::vector<std::string> starts;
  for (const PathPattern& pattern : filter.patterns()) {
    if (pattern.excludes()) continue;
    std::string text = CleanRelativePath(pattern.text()).value_or("");
    text.resize(std::min(text.size(), text.find_first_of("*?[\\")));
    // "a/**" matches "a" too.
    starts.emplace_back(absl::StripSuffix(text, "/"));
  }
  return starts;
}

}  // namespace

std::string WorkspacePath(const v1::Checkout& checkout, const std::string& path) {
  return checkout.path().empty() ? path : absl::StrCat(checkout.path(), "/", path);
}

void Trees::Forget() {
  listed_.clear();
  conversions_.clear();
  listed_size_ = Bytes();
}

absl::StatusOr<const std::vector<git::TreeEntry>*> Trees::List(const v1::Checkout& checkout) {
  const std::pair key(checkout.mirror(), FilesCommit(checkout));
  if (const auto found = listed_.find(key); found != listed_.end()) return &found->second;
  ASSIGN_OR_RETURN(const git::Repository repository, mirrors_.Open(key.first));
  // Git is stopped in time, since its listing takes about twice as much once it is parsed.
  absl::StatusOr<std::vector<git::TreeEntry>> entries =
      repository.ListTree(key.second, {}, Bytes((room_ - listed_size_).count() / 2));
  if (absl::IsOutOfRange(entries.status())) return TooManyFiles(room_);
  RETURN_IF_ERROR(entries.status());
  const Bytes size = listed_size_ + ListedSize(*entries);
  if (size > room_) return TooManyFiles(room_);
  listed_size_ = size;
  WorkBudget::Allow(kTimePerFile * std::ssize(*entries));
  return &listed_.emplace(key, *std::move(entries)).first->second;
}

absl::StatusOr<std::map<std::string, const git::TreeEntry*>> Trees::Select(
    const std::vector<v1::Checkout>& checkouts, const PathFilter& filter) {
  std::map<std::string, const git::TreeEntry*> selected;
  const std::vector<std::string> starts = StartsOfSelected(filter);
  Bytes size;
  for (const v1::Checkout& checkout : checkouts) {
    if (!checkout.filtered()) continue;
    ASSIGN_OR_RETURN(const std::vector<git::TreeEntry>* const entries, List(checkout));
    std::string path = WorkspacePath(checkout, "");
    const size_t start = path.size();
    for (const git::TreeEntry& entry : *entries) {
      path.resize(start);
      path += entry.path;
      size += ListedSize(path);
      if (size > room_) return TooManyFiles(room_);
      if ((&entry - entries->data()) % kEntriesPerCheckpoint == 0) WorkBudget::Checkpoint();
      const auto is_start = [&path](const std::string& text) { return path.starts_with(text); };
      if (std::ranges::none_of(starts, is_start)) continue;
      if (filter.Selects(path)) selected.emplace_hint(selected.end(), path, &entry);
    }
  }
  return selected;
}

absl::StatusOr<const git::Conversions*> Trees::ConversionsOf(const v1::Checkout& checkout) {
  const std::pair key(checkout.mirror(), FilesCommit(checkout));
  if (const auto found = conversions_.find(key); found != conversions_.end()) return &found->second;
  ASSIGN_OR_RETURN(const std::vector<git::TreeEntry>* const entries, List(checkout));
  ASSIGN_OR_RETURN(const git::Repository repository, mirrors_.Open(key.first));
  ASSIGN_OR_RETURN(const TempDir scratch, mirrors_.Scratch());
  ASSIGN_OR_RETURN(
      git::Conversions conversions,
      git::FindConversions(repository, repository.git_dir() / "objects", *entries, scratch.path()));
  return &conversions_.emplace(key, std::move(conversions)).first->second;
}

absl::StatusOr<std::vector<Submodule>> Trees::Submodules(const v1::Checkout& checkout) {
  ASSIGN_OR_RETURN(const std::vector<git::TreeEntry>* const entries, List(checkout));
  std::vector<Submodule> submodules;
  bool has_list = false;
  for (const git::TreeEntry& entry : *entries) {
    if (entry.is_submodule()) submodules.push_back({.path = entry.path, .commit = entry.id});
    has_list = has_list || entry.path == ".gitmodules";
  }
  if (submodules.empty() || !has_list) return submodules;

  ASSIGN_OR_RETURN(const git::Repository repository, mirrors_.Open(checkout.mirror()));
  auto config = git::ReadConfigBlob(repository, FilesCommit(checkout) + ":.gitmodules");
  RETURN_IF_ERROR(Annotate(config.status(), WorkspacePath(checkout, ".gitmodules")));
  std::map<std::string, std::string> section_by_path;
  for (const auto& [key, value] : *config) {
    if (key.ends_with(".path")) section_by_path[value] = key.substr(0, key.rfind('.'));
  }
  for (Submodule& submodule : submodules) {
    const std::string& section = section_by_path[submodule.path];
    submodule.url = (*config)[section + ".url"];
    submodule.is_skipped = (*config)[section + ".update"] == "none";
  }
  return submodules;
}

}  // namespace buildml::server
