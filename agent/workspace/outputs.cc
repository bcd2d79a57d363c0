#include "agent/workspace/outputs.h"

#include <algorithm>
#include <climits>
#include <map>
#include <optional>
#include <set>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "agent/os/files.h"
#include "agent/os/open_folder.h"
#include "common/base/text.h"

namespace buildml::agent {
namespace {

// The most entries to visit through symlinks to folders, which can multiply a small tree without
// bound.
constexpr int64_t kMaxLinkedEntries = 1'000'000;
constexpr size_t kListedEntries = 20;
constexpr size_t kListedFolders = 100;

std::string Join(const std::string& folder, const std::string& name) {
  return folder.empty() ? name : absl::StrCat(folder, "/", name);
}

// Quotes a path for a message. Of a very long one it keeps the parts at each end, and cuts only
// between parts, so that a secret in a name can still be masked.
std::string QuotePath(const std::string& path) {
  constexpr size_t kEnd = 100;
  const size_t head = path.find('/', kEnd);
  const size_t tail = path.size() > kMaxOutputPath ? path.rfind('/', path.size() - kEnd) : 0;
  if (tail == std::string::npos || head >= tail) return Quote(path, kWholeText);
  return Quote(absl::StrCat(path.substr(0, head), "/...", path.substr(tail)), kWholeText);
}

// The pattern's cleaned path, with a "/" added at each end.
std::string Slashed(const PathPattern& pattern) {
  return absl::StrCat("/", CleanRelativePath(pattern.text()).value_or(""), "/");
}

// Walks a workspace for outputs, with no recursion and one folder open. Each entry has a `path`, as
// patterns see it and as it is kept, and a `real` one with symlinks resolved. Either may be too
// long for the system to open.
class Finder {
 public:
  Finder(const WorkspaceView& workspace, const PathFilter& filter, Bytes max_size,
         const std::set<std::string>& secret, const Cancelled& cancelled)
      : workspace_(workspace),
        filter_(filter),
        max_size_(max_size),
        secret_(secret),
        cancelled_(cancelled) {}

  FoundOutputs Find(const std::set<std::string>& optional) && {
    Patterns including;
    for (const PathPattern& pattern : filter_.patterns()) {
      if (!pattern.excludes()) including.push_back(&pattern);
    }
    if (!including.empty()) Walk(including);
    if (cancelled_()) return {.problem = absl::CancelledError("cancelled")};
    for (const PathPattern* pattern : including) {
      if (matched_.contains(pattern) || optional.contains(pattern->text())) continue;
      if (found_.problem.ok()) Refuse(ExplainNoMatch(*pattern));
    }
    if (overflowed_) found_.files.clear();
    std::sort(found_.files.begin(), found_.files.end(),
              [](const auto& a, const auto& b) { return a.file.path() < b.file.path(); });
    return std::move(found_);
  }

 private:
  using Patterns = std::vector<const PathPattern*>;

  // A folder between the workspace and the current one.
  struct Level {
    OpenFolder::Id id;
    Patterns patterns;
    std::vector<std::string> names;
    size_t next = 0;
    // The lengths of the folder's own `path_` and `real_`.
    size_t path_size = 0;
    size_t real_size = 0;
    // Whether a symlink led to this folder or to one above it.
    bool linked = false;
    // The `real_` of the level above, if that is not this folder's "..".
    std::optional<std::string> came_from;
  };

  void Walk(const Patterns& patterns) {
    Enter(OpenFolder::Open(workspace_.folder), {.patterns = patterns});
    while (!levels_.empty() && !overflowed_ && !cancelled_()) {
      Level& level = levels_.back();
      if (level.next == level.names.size()) {
        Leave();
      } else if (level.linked && ++linked_entries_ > kMaxLinkedEntries) {
        Overflow("symlinks among the outputs lead to too many files");
      } else {
        Visit(std::string(level.names[level.next++]));
      }
    }
  }

  void Visit(const std::string& name) {
    const Level& level = levels_.back();
    path_.resize(level.path_size);
    real_.resize(level.real_size);
    absl::StrAppend(&path_, path_.empty() ? "" : "/", name);
    Patterns patterns = Reaching(path_, name, level.patterns);
    if (patterns.empty()) return;
    absl::StrAppend(&real_, real_.empty() ? "" : "/", name);
    const bool is_cache = workspace_.caches.contains(real_);
    const std::optional<FileInfo> info =
        is_cache ? InspectFile(workspace_.OnHost(real_)) : folder_->Inspect(name);
    if (!info) {
      if (Selects(path_, patterns)) Refuse("cannot read the output " + QuotePath(path_));
    } else if (is_cache || info->kind == FileInfo::Kind::kSymlink) {
      VisitElsewhere(std::move(patterns), level.linked || !is_cache);
    } else if (info->kind == FileInfo::Kind::kFolder) {
      Enter(folder_->Enter(name), {.patterns = std::move(patterns), .linked = level.linked});
    } else {
      VisitFile(real_, *info, patterns);
    }
  }

  // Visits what the symlink or the cache at `real_` stands for.
  void VisitElsewhere(Patterns patterns, bool linked) {
    const absl::StatusOr<std::string> target = workspace_.Resolve(real_);
    if (!target.ok()) return TakeBadLink(path_, target.status(), patterns);
    const std::optional<FileInfo> info = InspectFile(workspace_.OnHost(*target));
    if (!info) return TakeBadLink(path_, absl::NotFoundError("leads to nothing"), patterns);
    if (info->kind != FileInfo::Kind::kFolder) return VisitFile(*target, *info, patterns);
    const std::string above = std::exchange(real_, *target).substr(0, levels_.back().real_size);
    if (!Enter(workspace_.Open(*target),
               {.patterns = std::move(patterns), .linked = linked, .came_from = above})) {
      real_ = above;
    }
  }

  void VisitFile(const std::string& real, const FileInfo& info, const Patterns& patterns) {
    if (!secret_.contains(real) && Selects(path_, patterns)) TakeFile(path_, real, info);
  }

  // Makes `folder`, which is at `path_`, the current one. False if it is skipped.
  bool Enter(absl::StatusOr<OpenFolder> folder, Level level) {
    // A symlink back to a folder above adds nothing.
    if (folder.ok() && open_folders_.contains(folder->id())) return false;
    auto names = folder.ok() ? folder->List(cancelled_) : folder.status();
    if (!names.ok()) {
      if (filter_.Selects(path_)) Refuse("cannot read the folder " + QuotePath(path_));
      return false;
    }
    level.id = folder->id();
    level.names = *std::move(names);
    level.path_size = path_.size();
    level.real_size = real_.size();
    open_folders_.insert(level.id);
    levels_.push_back(std::move(level));
    folder_ = *std::move(folder);
    return true;
  }

  void Leave() {
    const Level left = std::move(levels_.back());
    levels_.pop_back();
    open_folders_.erase(left.id);
    if (levels_.empty()) return;
    if (left.came_from) real_ = *left.came_from;
    absl::StatusOr<OpenFolder> above =
        left.came_from ? workspace_.Open(real_) : folder_->Enter("..");
    if (!above.ok() || above->id() != levels_.back().id) {
      return Overflow("the workspace changed while it was searched for outputs");
    }
    folder_ = *std::move(above);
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
    const std::string fault = absl::StrCat(QuotePath(path), " is a symlink that ", why.message());
    if (Selects(path, patterns)) Refuse("the output " + fault);
    // A symlink that cannot be followed may lead to a folder of outputs, unless it is excluded.
    const auto excludes = [&path](const PathPattern& it) {
      return it.excludes() && it.Matches(path);
    };
    if (absl::IsInvalidArgument(why) && std::ranges::none_of(filter_.patterns(), excludes)) {
      Refuse("cannot search for outputs: " + fault);
    }
    for (const PathPattern* pattern : patterns) {
      if (!absl::StartsWith(Slashed(*pattern), "/**/")) bad_links_.emplace(pattern, fault);
    }
  }

  void TakeFile(const std::string& path, const std::string& real, const FileInfo& info) {
    const std::string output = "the output " + QuotePath(path);
    if (info.kind != FileInfo::Kind::kRegular)
      return Refuse(output + " is a pipe, socket or device");
    if (!IsUtf8(path)) return Refuse(output + " has a name that is not UTF-8");
    if (path.size() > kMaxOutputPath) {
      return Refuse(absl::StrCat(output, " has a path of ", path.size(),
                                 " bytes, past the limit of ", kMaxOutputPath,
                                 "; put it in an archive"));
    }
    Path source = workspace_.OnHost(real);
    if (source.native().size() >= PATH_MAX) {
      return Refuse(output + " lies at a path that is too long to open on this host");
    }
    if (max_size_ > Bytes(0) && info.size > max_size_) {
      return Refuse(absl::StrCat(output, " is ", FormatBytes(info.size),
                                 ", past the artifact limit of ", FormatBytes(max_size_)));
    }
    if (found_.files.size() == kMaxOutputFiles) {
      return Overflow(absl::StrCat("the outputs are past the limit of ", kMaxOutputFiles,
                                   " files; put them in an archive"));
    }
    path_bytes_ += Bytes(std::ssize(path));
    if (path_bytes_ > kMaxOutputPaths) {
      return Overflow(absl::StrCat("the outputs' paths are past the limit of ",
                                   FormatBytes(kMaxOutputPaths),
                                   " in all; put them in an archive"));
    }
    OutputFile& found = found_.files.emplace_back();
    found.file.set_path(path);
    found.file.set_size(info.size.count());
    found.file.set_executable(info.executable);
    found.source = std::move(source);
    found.root = workspace_.RootOf(real);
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
      if (next > kListedFolders) {
        entries.push_back(Printable(folder) + "/");
        continue;
      }
      const auto opened = workspace_.Open(folder.empty() ? real : Join(real, folder));
      const auto names = opened.ok() ? opened->List(cancelled_) : opened.status();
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
  const Cancelled& cancelled_;

  std::vector<Level> levels_;
  // The folder of the last level.
  std::optional<OpenFolder> folder_;
  // The entry that is being visited.
  std::string path_;
  std::string real_;

  FoundOutputs found_;
  Bytes path_bytes_;
  std::set<const PathPattern*> matched_;
  std::map<const PathPattern*, std::string> bad_links_;
  std::set<OpenFolder::Id> open_folders_;
  int64_t linked_entries_ = 0;
  bool overflowed_ = false;
};

}  // namespace

FoundOutputs FindOutputs(const WorkspaceView& workspace, const PathFilter& patterns, Bytes max_size,
                         const std::set<std::string>& secret, const std::set<std::string>& optional,
                         const Cancelled& cancelled) {
  return Finder(workspace, patterns, max_size, secret, cancelled).Find(optional);
}

}  // namespace buildml::agent
