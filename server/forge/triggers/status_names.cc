#include "server/forge/triggers/status_names.h"

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "common/api/terms.h"
#include "common/base/text.h"
#include "server/forge/statuses/reports.h"

namespace buildml::server {
namespace {

// The name that `path` has among `files`: the default if it is not there, or is broken.
StatusName NameAmong(const TriggersByFile& files, const std::string& path) {
  using Kind = pipeline::Event::Kind;
  StatusName name = {.base = DefaultStatusName(path)};
  const auto found = files.find(path);
  if (found == files.end() || !found->second.ok()) return name;
  const pipeline::Triggers& triggers = *found->second;
  const bool is_written = !triggers.status_name.empty();
  if (is_written) name.base = triggers.status_name;
  name.runs_in_queue = triggers.filters.contains(Kind::kMergeGroup);
  name.is_chosen = is_written || name.runs_in_queue;
  name.is_shared =
      name.runs_in_queue || (is_written && triggers.filters.contains(Kind::kPullRequest));
  return name;
}

// A text that is equal for names that could come to the same on a forge. GitHub ignores case, and a
// file can be named "ci (push).yml".
std::string ClaimOf(const StatusName& name) {
  return absl::AsciiStrToLower(name.base.substr(0, name.base.find(" (")));
}

}  // namespace

std::string StatusName::For(v1::EventKind kind) const {
  if (!is_chosen) return "";
  const bool is_merge = kind == v1::EVENT_KIND_PULL_REQUEST || kind == v1::EVENT_KIND_MERGE_GROUP;
  return is_shared && is_merge ? base : absl::StrCat(base, " (", EnumWord(kind), ")");
}

StatusNames NameStatuses(const TriggersByFile& trusted, const TriggersByFile& built, bool is_fork) {
  struct Owner {
    std::string path;
    bool is_chosen = false;
  };
  std::map<std::string, Owner> owners;
  for (const auto& [path, triggers] : trusted) {
    // A file that has been removed gives up its name, so that it can be renamed, but not to a fork.
    if (!is_fork && !built.contains(path)) continue;
    const StatusName name = NameAmong(trusted, path);
    owners.try_emplace(ClaimOf(name), Owner{path, name.is_chosen});
  }
  StatusNames names;
  for (const auto& [path, triggers] : built) {
    StatusName name = NameAmong(trusted, path);
    if (!name.is_chosen && !is_fork) name = NameAmong(built, path);
    const Owner& owner =
        owners.try_emplace(ClaimOf(name), Owner{path, name.is_chosen}).first->second;
    if (owner.path == path || (!owner.is_chosen && !name.is_chosen)) {
      names.emplace(path, std::move(name));
    } else {
      names.emplace(path, absl::InvalidArgumentError(absl::StrCat(
                              "the status name ", Quote(name.base), " belongs to ", owner.path)));
    }
  }
  return names;
}

}  // namespace buildml::server
