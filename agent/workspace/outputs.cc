#include "agent/workspace/outputs.h"

#include <algorithm>
#include <map>
#include <set>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "agent/os/files.h"
#include "common/base/text.h"

namespace buildml::agent {
namespace {

// The most entries to visit through symlinks to folders, which can multiply a small tree without
// bound.
constexpr int64_t kMaxLinkedEntries = 1'000'000;
constexpr size_t kListedEntries = 20;

std::string Join(const std::string& folder, const std::string& name) {
  return folder.empty() ? name : absl::StrCat(folder, "/", name);
}

// The pattern's cleaned path, with a "/" added at each end.
std::string Slashed(const PathPattern& pattern) {
  return absl::StrCat("/", CleanRelativePath(pattern.text()).value_or(""), "/");
}

// Walks a workspace for outputs. Each entry has a `path`, as patterns see it and as it is kept, and
// a `real` one with symlinks resolved.
class Finder {
 public:
  Finder(const WorkspaceView& workspace, const PathFilter& filter, Bytes max_size,
         const std::set<std::string>& secret)
      : workspace_(workspace), filter_(filter), max_size_(max_size), secret_(secret) {}

  FoundOutputs Find(const std::set<std::string>& optional) && {
    Patterns including;
    for (const PathPattern& pattern : filter_.patterns()) {
      if (!pattern.excludes()) including.push_back(&pattern);
    }
    if (!including.empty()) Visit("", "", including);
    for (const PathPattern* pattern : including) {
      if (matched_.contains(pattern) || optional.contains(pattern->text())) continue;
      Refuse(ExplainNoMatch(*pattern));
    }
    if (overflowed_) found_.files.clear();
    std::sort(found_.files.begin(), found_.files.end(),
              [](const auto& a, const auto& b) { return a.file.path() < b.file.path(); });
    return std::move(found_);
  }

 private:
  using Patterns = std::vector<const PathPattern*>;

  void Visit(const std::string& path, std::string real, const Patterns& patterns) {
    std::optional<FileInfo> info = InspectFile(workspace_.OnHost(real));
    if (!info) return;
    if (info->kind == FileInfo::Kind::kSymlink) {
      const absl::StatusOr<std::string> target = workspace_.Resolve(real);
      if (!target.ok()) return TakeBadLink(path, target.status(), patterns);
      real = *target;
      info = InspectFile(workspace_.OnHost(real));
      if (!info) return;
    }
    if (info->kind == FileInfo::Kind::kFolder) {
      VisitFolder(path, real, patterns);
    } else if (!secret_.contains(real) && Selects(path, patterns)) {
      TakeFile(path, real, *info);
    }
  }

  void VisitFolder(const std::string& path, const std::string& real, const Patterns& patterns) {
    // A symlink back to a folder above adds nothing.
    if (!open_folders_.insert(real).second) return;
    const absl::StatusOr<std::vector<std::string>> names = ListFolder(workspace_.OnHost(real));
    if (!names.ok() && filter_.Selects(path)) {
      Refuse("cannot read the folder " + Quote(path, kWholeText));
    }
    for (const std::string& name : names.value_or(std::vector<std::string>())) {
      if (path != real && ++linked_entries_ > kMaxLinkedEntries) {
        Overflow("symlinks among the outputs lead to too many files");
      }
      if (overflowed_) break;
      const std::string child = Join(path, name);
      const Patterns reaching = Reaching(child, name, patterns);
      if (!reaching.empty()) Visit(child, Join(real, name), reaching);
    }
    open_folders_.erase(real);
  }

  // Returns the `patterns` that can match `path` or something under it.
  Patterns Reaching(const std::string& path, const std::string& name, Patterns patterns) const {
    std::erase_if(patterns, [&](const PathPattern* pattern) {
      if (!pattern->MayMatchUnder(path)) return true;
      if (name == ".git") return !absl::StrContains(Slashed(*pattern), "/.git/");
      return workspace_.caches.contains(path) &&
             !absl::StartsWith(Slashed(*pattern), absl::StrCat("/", path, "/"));
    });
    return patterns;
  }

  bool Selects(const std::string& path, const Patterns& patterns) {
    bool any = false;
    for (const PathPattern* pattern : patterns) {
      if (!pattern->Matches(path)) continue;
      matched_.insert(pattern);
      any = true;
    }
    return any && filter_.Selects(path);
  }

  // Handles a symlink that leads nowhere or out of the workspace. One that no pattern selects, such
  // as a virtual environment's python, is harmless, and is only remembered in case it is why a
  // pattern matches nothing.
  void TakeBadLink(const std::string& path, const absl::Status& why, const Patterns& patterns) {
    const std::string fault =
        absl::StrCat(Quote(path, kWholeText), " is a symlink that ", why.message());
    if (Selects(path, patterns)) Refuse("the output " + fault);
    for (const PathPattern* pattern : patterns) {
      if (!absl::StartsWith(Slashed(*pattern), "/**/")) bad_links_.emplace(pattern, fault);
    }
  }

  void TakeFile(const std::string& path, const std::string& real, const FileInfo& info) {
    const std::string output = "the output " + Quote(path, kWholeText);
    if (info.kind != FileInfo::Kind::kRegular)
      return Refuse(output + " is a pipe, socket or device");
    if (!IsUtf8(path)) return Refuse(output + " has a name that is not UTF-8");
    if (max_size_ > Bytes(0) && info.size > max_size_) {
      return Refuse(absl::StrCat(output, " is ", FormatBytes(info.size),
                                 ", past the artifact limit of ", FormatBytes(max_size_)));
    }
    if (found_.files.size() == kMaxOutputFiles) {
      return Overflow(absl::StrCat("the outputs are past the limit of ", kMaxOutputFiles,
                                   " files; put them in an archive"));
    }
    OutputFile& found = found_.files.emplace_back();
    found.file.set_path(path);
    found.file.set_size(info.size.count());
    found.file.set_executable(info.executable);
    found.source = workspace_.OnHost(real);
    found.disposable = info.has_one_name && !workspace_.InCache(real);
  }

  std::string ExplainNoMatch(const PathPattern& pattern) const {
    std::string start =
        "the output pattern " + Quote(pattern.text(), kWholeText) + " matched nothing";
    if (const auto link = bad_links_.find(&pattern); link != bad_links_.end()) {
      return absl::StrCat(start, ": ", link->second);
    }
    // The deepest folder that the pattern spells out and that exists.
    Path folder = Path(CleanRelativePath(pattern.text()).value_or(""));
    while (true) {
      const absl::StatusOr<std::string> real = workspace_.Resolve(folder);
      const auto entries = real.ok() ? Describe(*real) : real.status();
      if (entries.ok() && (!entries->empty() || folder.empty())) {
        return absl::StrCat(
            start, "; ", folder.empty() ? "the workspace" : Quote(folder.native(), kWholeText),
            entries->empty() ? " is empty" : " holds ", ListSome(*entries, kListedEntries));
      }
      if (folder.empty()) return start;
      folder = folder.parent_path();
    }
  }

  // Lists some of the files under the folder `real` for an error message, the shallowest first. A
  // folder that is not looked into is listed as "NAME/".
  absl::StatusOr<std::vector<std::string>> Describe(const std::string& real) const {
    std::vector<std::string> entries;
    std::vector<std::string> folders = {""};
    for (size_t next = 0; next < folders.size(); ++next) {
      const std::string folder = folders[next];
      const auto names = ListFolder(workspace_.OnHost(folder.empty() ? real : Join(real, folder)));
      if (!names.ok() && folder.empty()) return names.status();
      const bool listed = names.ok() && !names->empty() &&
                          (folder.empty() || entries.size() + names->size() <= kListedEntries);
      if (!listed && !folder.empty()) entries.push_back(Printable(folder) + "/");
      for (const std::string& name : listed ? *names : std::vector<std::string>()) {
        if (name == ".git") continue;
        const std::string child = Join(folder, name);
        std::error_code error;
        const auto type = symlink_status(workspace_.OnHost(Join(real, child)), error);
        is_directory(type) ? folders.push_back(child) : entries.push_back(Printable(child));
      }
    }
    return entries;
  }

  void Refuse(const std::string& why) { found_.problem.Update(absl::InvalidArgumentError(why)); }

  void Overflow(const std::string& why) {
    Refuse(why);
    overflowed_ = true;
  }

  const WorkspaceView& workspace_;
  const PathFilter& filter_;
  const Bytes max_size_;
  const std::set<std::string>& secret_;

  FoundOutputs found_;
  std::set<const PathPattern*> matched_;
  std::map<const PathPattern*, std::string> bad_links_;
  std::set<std::string> open_folders_;
  int64_t linked_entries_ = 0;
  bool overflowed_ = false;
};

}  // namespace

FoundOutputs FindOutputs(const WorkspaceView& workspace, const PathFilter& patterns, Bytes max_size,
                         const std::set<std::string>& secret,
                         const std::set<std::string>& optional) {
  return Finder(workspace, patterns, max_size, secret).Find(optional);
}

}  // namespace buildml::agent
