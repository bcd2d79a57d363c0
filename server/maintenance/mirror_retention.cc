#include "server/maintenance/mirror_retention.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "common/git/kept_history.h"
#include "server/maintenance/history_retention.h"
#include "server/storage/db/repos.h"
#include "server/storage/db/runs.h"
#include "server/storage/git/mirror_upkeep.h"

namespace buildml::server {
namespace {

// Adds the start of each long run of hex digits in `bytes`. That finds every mirror and id in a
// record or a pin, whatever its form, and the rest only keeps a little more.
void AddMentioned(absl::string_view bytes, NeededSource& needed) {
  static const size_t kNameLength = Mirrors::MirrorOf("").size();
  constexpr size_t kIdLength = 40;
  const auto is_digit = [](char c) { return absl::ascii_isdigit(c) || (c >= 'a' && c <= 'f'); };
  for (const auto* start = bytes.begin(); start != bytes.end();) {
    start = std::find_if(start, bytes.end(), is_digit);
    const auto* const end = std::find_if_not(start, bytes.end(), is_digit);
    const auto length = static_cast<size_t>(end - start);
    if (length >= kIdLength) {
      needed.ids.emplace(start, kIdLength);
    } else if (length >= kNameLength) {
      needed.mirrors.emplace(start, kNameLength);
    }
    start = end;
  }
}

}  // namespace

absl::Status NeededSource::AddRepositories(Readers& readers) {
  ASSIGN_OR_RETURN(const std::vector<v1::Repo> repos, readers.Get(ListRepos, "", -1));
  for (const v1::Repo& repo : repos) mirrors.insert(Mirrors::MirrorOf(repo.name()));
  return absl::OkStatus();
}

absl::Status NeededSource::AddRun(Readers& readers, RunId id) {
  absl::StatusOr<records::RunPlan> plan = readers.Get(ReadRunPlan, id);
  if (absl::IsNotFound(plan.status())) return absl::OkStatus();
  RETURN_IF_ERROR(plan.status());
  plan->clear_files();
  AddMentioned(plan->SerializeAsString(), *this);
  ASSIGN_OR_RETURN(const Pins pins, readers.Get(ReadPins, id));
  for (const auto& [name, value] : pins) {
    AddMentioned(name, *this);
    AddMentioned(value, *this);
  }
  return absl::OkStatus();
}

absl::Status FoldMirrors(Mirrors& mirrors, const std::vector<std::string>& names, absl::Time now,
                         const std::function<bool()>& cancelled) {
  MirrorUpkeep upkeep(mirrors, cancelled);
  absl::Status status;
  for (const std::string& name : names) {
    if (cancelled()) return absl::CancelledError("cancelled");
    // Half the number that makes a mirror due, since some of those refs are still in use.
    status.Update(Annotate(upkeep.Fold(name, git::kRefsWorthFolding / 2, now), "git/" + name));
  }
  return status;
}

absl::StatusOr<int64_t> PruneMirrors(Readers& readers, Mirrors& mirrors, absl::Time limit,
                                     absl::Time now, const std::function<bool()>& cancelled) {
  NeededSource needed;
  RETURN_IF_ERROR(needed.AddRepositories(readers));
  RETURN_IF_ERROR(ForEachRunBefore(
      readers, RunId{}, limit, now, [&](const records::RunRecord& record) -> absl::StatusOr<bool> {
        if (cancelled()) return absl::CancelledError("cancelled");
        RETURN_IF_ERROR(needed.AddRun(readers, RunId{record.run().id()}));
        return true;
      }));
  ASSIGN_OR_RETURN(const std::vector<std::string> names, mirrors.use().List());
  MirrorUpkeep upkeep(mirrors, cancelled);
  int64_t deleted = 0;
  const auto prune = [&](const std::string& name) -> absl::Status {
    if (!needed.mirrors.contains(name)) {
      ASSIGN_OR_RETURN(const bool gone, upkeep.DeleteIfUnused(name, limit));
      deleted += gone ? 1 : 0;
      if (gone) return absl::OkStatus();
    }
    // Even a few refs are folded, since an object's age counts from its fold.
    RETURN_IF_ERROR(upkeep.Fold(name, 1, now));
    return upkeep.DeleteOldObjects(name, limit, needed.ids, now);
  };
  absl::Status status;
  for (const std::string& name : names) {
    if (cancelled()) return absl::CancelledError("cancelled");
    status.Update(Annotate(prune(name), "git/" + name));
  }
  RETURN_IF_ERROR(status);
  return deleted;
}

}  // namespace buildml::server
