#include "agent/workspace/workspace_view.h"

#include <algorithm>
#include <climits>
#include <deque>
#include <optional>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "common/base/paths.h"

namespace buildml::agent {
namespace {

namespace fs = std::filesystem;
using Parts = std::vector<std::string>;

// The most symlinks that Linux follows in one path.
constexpr int kMaxLinks = 40;

Parts Split(const std::string& path) { return absl::StrSplit(path, '/', absl::SkipEmpty()); }

// `path` relative to `top`, if it is at or under it.
std::optional<std::string> Below(const Parts& top, const Parts& path) {
  const auto [rest_of_top, rest] = std::mismatch(top.begin(), top.end(), path.begin(), path.end());
  if (rest_of_top != top.end()) return std::nullopt;
  return absl::StrJoin(rest, path.end(), "/");
}

}  // namespace

Path WorkspaceView::OnHost(const std::string& path) const {
  // Goes in reverse order, so that a cache inside another comes first.
  for (auto cache = caches.rbegin(); cache != caches.rend(); ++cache) {
    if (!IsAtOrUnder(path, cache->first)) continue;
    return cache->second.string() + path.substr(cache->first.size());
  }
  return path.empty() ? folder : folder / path;
}

Path WorkspaceView::RootOf(const std::string& path) const {
  for (auto cache = caches.rbegin(); cache != caches.rend(); ++cache) {
    if (IsAtOrUnder(path, cache->first)) return cache->second;
  }
  return folder;
}

bool WorkspaceView::InCache(const std::string& path) const {
  return std::any_of(caches.begin(), caches.end(),
                     [&path](const auto& cache) { return IsAtOrUnder(path, cache.first); });
}

// Walks the job's own absolute paths, and looks at the host only for those inside the workspace.
absl::StatusOr<std::string> WorkspaceView::Resolve(const std::string& path) const {
  absl::Status outside = absl::OutOfRangeError("leads out of the workspace");
  absl::Status too_long =
      absl::InvalidArgumentError("has or leads to a path that is too long to follow");
  if (path.size() >= PATH_MAX) return too_long;
  const Parts top = Split(workdir);
  const Parts first = Split(path);
  std::deque<std::string> ahead(first.begin(), first.end());
  Parts here = top;
  for (int links = 0; !ahead.empty();) {
    const std::string part = std::move(ahead.front());
    ahead.pop_front();
    if (part == ".." && !here.empty()) here.pop_back();
    if (part == "." || part == "..") continue;
    here.push_back(part);
    const std::optional<std::string> inside = Below(top, here);
    if (!inside && !Below(here, top)) return outside;
    if (!inside) continue;
    std::error_code error;
    const fs::file_status found = fs::symlink_status(OnHost(*inside), error);
    if (error == std::errc::filename_too_long && part.size() <= NAME_MAX) return too_long;
    if (!fs::exists(found)) return absl::NotFoundError("leads to nothing");
    if (!fs::is_symlink(found)) continue;
    if (++links > kMaxLinks) return absl::NotFoundError("leads round in a circle");
    const Path target = fs::read_symlink(OnHost(*inside), error);
    here.resize(target.is_absolute() ? 0 : here.size() - 1);
    const Parts parts = Split(target);
    ahead.insert(ahead.begin(), parts.begin(), parts.end());
  }
  const std::optional<std::string> inside = Below(top, here);
  if (!inside) return outside;
  return *inside;
}

}  // namespace buildml::agent
