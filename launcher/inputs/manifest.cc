#include "launcher/inputs/manifest.h"

#include <algorithm>
#include <set>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "common/base/file.h"
#include "launcher/parse/source_scan.h"

namespace buildml::launcher {
namespace {

constexpr int kMostCandidates = 8;

std::string FolderOf(const std::string& file) {
  const size_t slash = file.rfind('/');
  return slash == std::string::npos ? "." : file.substr(0, slash);
}

// The name by which each file could have been found through the search path. These stand in for
// the names that no #include spells out.
std::set<std::string> NamesOfFiles(const HeaderSearch& search) {
  std::set<std::string> prefixes;
  for (const std::string& folder : *search.search_path) {
    // Compilers drop a leading "./", and gcc resolves the links in a system header's path.
    std::error_code error;
    const std::string given = absl::StrCat(absl::StripSuffix(folder, "/"), "/");
    prefixes.insert({given, std::string(absl::StripPrefix(given, "./")),
                     std::filesystem::canonical(folder, error).string() + "/"});
  }
  prefixes.erase("/");
  std::set<std::string> names;
  for (const std::string& file : search.files) {
    for (const std::string& prefix : prefixes) {
      if (absl::StartsWith(file, prefix)) names.insert(file.substr(prefix.size()));
    }
  }
  return names;
}

class InputList {
 public:
  InputList(const MovingFolders& folders, FileStates& states)
      : folders_(folders), states_(states) {}

  // False if what the search depends on cannot be known.
  bool Add(const HeaderSearch& search) {
    const SourceScan in_flags = ScanSource(absl::StrJoin(search.argv, "\n"));
    if (!search.search_path || in_flags.is_opaque || !in_flags.headers.empty()) return false;
    absl::flat_hash_set<absl::string_view> base_names;
    for (const std::string& file : search.files) {
      Record(file);
      base_names.insert(BaseName(file));
    }
    std::set<std::string> names = NamesOfFiles(search);
    std::set<std::string> folders(search.search_path->begin(), search.search_path->end());
    for (size_t i = 1; i < search.argv.size(); ++i) {
      if (!IsAnyOf(search.argv[i - 1], {"-include", "-imacros"})) continue;
      Seek(".", search.argv[i]);
      names.insert(search.argv[i]);
    }
    for (const std::string& file : search.files) {
      const SourceScan& scan = ScanOf(file);
      if (scan.is_opaque) return false;
      if (scan.has_computed_include) folders.insert(FolderOf(file));
      for (const SoughtHeader& header : scan.headers) {
        // An #include of a file that was not read is in a branch that was not taken. gcc may list a
        // link under the name of its target, though.
        if (!header.tested && !base_names.contains(BaseName(header.name)) &&
            !IsLink(FolderOf(file), header.name) && !IsLinkOnPath(search, header.name)) {
          continue;
        }
        if (header.quoted) Seek(FolderOf(file), header.name);
        names.insert(header.name);
      }
    }
    for (const std::string& folder : folders) {
      for (const std::string& name : names) Seek(folder, name);
    }
    return true;
  }

  entries::Manifest::Candidate Take() { return std::move(candidate_); }

 private:
  bool IsLink(const std::string& folder, const std::string& name) {
    const auto [known, is_new] = links_.try_emplace(absl::StrCat(folder, "/", name));
    struct stat info = {};
    if (is_new) known->second = lstat(known->first.c_str(), &info) == 0 && S_ISLNK(info.st_mode);
    return known->second;
  }

  bool IsLinkOnPath(const HeaderSearch& search, const std::string& name) {
    return std::ranges::any_of(*search.search_path,
                               [&](const std::string& folder) { return IsLink(folder, name); });
  }

  const SourceScan& ScanOf(const std::string& file) {
    const auto [known, is_new] = scans_.try_emplace(file);
    if (!is_new) return known->second;
    const absl::StatusOr<std::string> text = ReadFile(file);
    return known->second = text.ok() ? ScanSource(*text) : SourceScan{.is_opaque = true};
  }

  // Records the header's path in `folder`, or else the first part of that path which is missing.
  // One missing folder so stands for all the headers that would be in it.
  void Seek(const std::string& folder, const std::string& name) {
    const bool is_absolute = absl::StartsWith(name, "/");
    const std::string path = is_absolute ? name : absl::StrCat(folder, "/", name);
    for (size_t end = is_absolute ? path.size() : folder.size(); end < path.size();
         end = path.find('/', end + 1)) {
      const std::string part = path.substr(0, end);
      if (states_.StateOf(part).empty()) return Record(part);
    }
    Record(path);
  }

  void Record(const std::string& path) {
    if (!recorded_.insert(path).second) return;
    entries::PathState& entry = *candidate_.add_paths();
    entry.set_path(folders_.Hide(path));
    entry.set_state(states_.StateOf(path));
  }

  const MovingFolders& folders_;
  FileStates& states_;
  std::map<std::string, SourceScan> scans_;
  absl::flat_hash_map<std::string, bool> links_;
  absl::flat_hash_set<std::string> recorded_;
  entries::Manifest::Candidate candidate_;
};

}  // namespace

std::optional<entries::Manifest::Candidate> DescribeInputs(
    const std::vector<HeaderSearch>& searches, const MovingFolders& folders, FileStates& states) {
  InputList list(folders, states);
  for (const HeaderSearch& search : searches) {
    if (!list.Add(search)) return std::nullopt;
  }
  return list.Take();
}

const entries::PathState* FindDifference(const PathStates& paths, const MovingFolders& folders,
                                         FileStates& states) {
  for (const entries::PathState& entry : paths) {
    const bool is_hidden = absl::StrContains(entry.path(), '\x01');
    if (states.StateOf(is_hidden ? folders.Reveal(entry.path()) : entry.path()) != entry.state()) {
      return &entry;
    }
  }
  return nullptr;
}

entries::Manifest WithCandidate(entries::Manifest::Candidate candidate,
                                const entries::Manifest& manifest) {
  const std::string twin = candidate.SerializeAsString();
  entries::Manifest next;
  *next.add_candidates() = std::move(candidate);
  for (const entries::Manifest::Candidate& old : manifest.candidates()) {
    if (next.candidates_size() < kMostCandidates && old.SerializeAsString() != twin) {
      *next.add_candidates() = old;
    }
  }
  return next;
}

}  // namespace buildml::launcher
