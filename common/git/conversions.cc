#include "common/git/conversions.h"

#include <algorithm>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/base/status.h"
#include "common/git/blobs.h"
#include "common/git/scratch_index.h"

namespace buildml::git {
namespace {

bool HasValue(const Attributes& attributes, const std::string& name, absl::string_view value) {
  const auto found = attributes.find(name);
  return found != attributes.end() && found->second == value;
}

// Whether git changes a file with these attributes on checkout. On Linux with no git settings, no
// other attributes do.
bool ConvertsOnCheckout(const Attributes& attributes) {
  return HasValue(attributes, "eol", "crlf") || HasValue(attributes, "ident", "set") ||
         attributes.contains("working-tree-encoding");
}

// The `entries` that are Git LFS pointers. A file that was committed without git-lfs is not one.
absl::StatusOr<std::vector<LfsFile>> ReadPointers(const Repository& repository,
                                                  const std::vector<TreeEntry>& entries) {
  std::vector<std::string> ids;
  ids.reserve(entries.size());
  for (const TreeEntry& entry : entries) ids.push_back(entry.id);
  ASSIGN_OR_RETURN(const std::vector<int64_t> sizes, BlobSizes(repository, ids));
  std::vector<const TreeEntry*> small;
  ids.clear();
  for (size_t i = 0; i < entries.size(); ++i) {
    if (sizes.at(i) > kLongestLfsPointer) continue;
    small.push_back(&entries[i]);
    ids.push_back(entries[i].id);
  }
  std::vector<std::string> texts(ids.size());
  RETURN_IF_ERROR(ReadBlobs(repository, ids, [&texts](size_t i, absl::string_view piece) {
    absl::StrAppend(&texts.at(i), piece);
  }));
  std::vector<LfsFile> files;
  for (size_t i = 0; i < small.size(); ++i) {
    if (const auto pointer = ParseLfsPointer(texts[i])) files.push_back({*small[i], *pointer});
  }
  return files;
}

// The paths in the index that match a list of patterns, as lfs.fetchexclude holds.
absl::StatusOr<std::set<std::string>> MatchingPaths(const ScratchIndex& index,
                                                    const std::string& list) {
  std::vector<std::string> args = {"ls-files", "-z", "--cached", "--ignored"};
  for (const absl::string_view pattern : absl::StrSplit(list, ',')) {
    args.push_back(
        absl::StrCat("--exclude=", absl::StripSuffix(absl::StripAsciiWhitespace(pattern), "/")));
  }
  ASSIGN_OR_RETURN(const std::string paths, index.Git(args));
  return std::set<std::string>(absl::StrSplit(paths, '\0', absl::SkipEmpty()));
}

absl::Status DropUnfetched(std::map<std::string, std::string> config, const ScratchIndex& index,
                           std::vector<TreeEntry>& entries) {
  for (const bool excludes : {false, true}) {
    const std::string& list = config[excludes ? "lfs.fetchexclude" : "lfs.fetchinclude"];
    if (list.empty()) continue;
    ASSIGN_OR_RETURN(const std::set<std::string> matched, MatchingPaths(index, list));
    std::erase_if(entries,
                  [&](const TreeEntry& entry) { return matched.contains(entry.path) == excludes; });
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Conversions> FindConversions(const Repository& repository, const Path& objects,
                                            const std::vector<TreeEntry>& entries,
                                            const Path& scratch) {
  Conversions conversions;
  std::vector<std::string> paths;
  std::vector<std::string> attribute_blobs;
  for (const TreeEntry& entry : entries) {
    if (entry.is_file()) paths.push_back(entry.path);
    if (IsAttributesFile(entry)) attribute_blobs.push_back(entry.id);
  }
  if (attribute_blobs.empty()) return conversions;
  // Checks that the .gitattributes blobs are here, since git would take a missing one for empty.
  // Asking also makes a partial clone fetch them.
  RETURN_IF_ERROR(BlobSizes(repository, attribute_blobs).status());
  ASSIGN_OR_RETURN(const ScratchIndex index, ScratchIndex::Create(objects, scratch, entries));
  ASSIGN_OR_RETURN(
      const std::string printed,
      index.Git({"check-attr", "--cached", "--all", "-z", "--stdin"}, NulTerminated(paths)));
  const std::map<std::string, Attributes> by_path = ParseAttributes(printed);
  std::vector<TreeEntry> in_lfs;
  for (const TreeEntry& entry : entries) {
    const auto found = by_path.find(entry.path);
    if (found == by_path.end()) continue;
    if (HasValue(found->second, "filter", "lfs")) in_lfs.push_back(entry);
    if (!ConvertsOnCheckout(found->second)) continue;
    conversions.attributes[entry.path] =
        absl::StrJoin(found->second, " ", absl::PairFormatter("="));
  }
  if (in_lfs.empty()) return conversions;
  ASSIGN_OR_RETURN(auto config, ReadLfsConfig(repository, entries));
  RETURN_IF_ERROR(DropUnfetched(std::move(config), index, in_lfs));
  ASSIGN_OR_RETURN(conversions.lfs_files, ReadPointers(repository, in_lfs));
  return conversions;
}

absl::StatusOr<std::map<std::string, std::string>> ReadLfsConfig(
    const Repository& repository, const std::vector<TreeEntry>& entries) {
  const auto file = std::ranges::find(entries, ".lfsconfig", &TreeEntry::path);
  if (file == entries.end()) return std::map<std::string, std::string>();
  auto config = ReadConfigBlob(repository, file->id);
  RETURN_IF_ERROR(Annotate(config.status(), ".lfsconfig"));
  return config;
}

bool IsAttributesFile(const TreeEntry& entry) {
  return !entry.is_submodule() &&
         (entry.path == ".gitattributes" || entry.path.ends_with("/.gitattributes"));
}

std::map<std::string, Attributes> ParseAttributes(absl::string_view printed) {
  const std::vector<absl::string_view> words = absl::StrSplit(printed, '\0');
  std::map<std::string, Attributes> by_path;
  for (size_t i = 0; i + 2 < words.size(); i += 3) {  // "PATH\0NAME\0VALUE\0"
    const absl::string_view name = words[i + 1];
    if (name == "text" || name == "crlf" || name == "eol" || name == "ident" || name == "filter" ||
        name == "working-tree-encoding") {
      by_path[std::string(words[i])][std::string(name)] = std::string(words[i + 2]);
    }
  }
  return by_path;
}

}  // namespace buildml::git
