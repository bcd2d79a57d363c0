#include "server/maintenance/retention_preview.h"

#include "server/maintenance/history_retention.h"
#include "server/maintenance/mirror_retention.h"
#include "server/storage/db/old_runs.h"
#include "server/storage/db/retention_state.h"

namespace buildml::server {
namespace {

int64_t BytesUnder(const Path& folder) {
  int64_t size = 0;
  std::error_code error;
  for (std::filesystem::recursive_directory_iterator entry(folder, error), end;
       !error && entry != end; entry.increment(error)) {
    std::error_code not_a_file;
    const uintmax_t own = entry->file_size(not_a_file);
    if (!not_a_file) size += static_cast<int64_t>(own);
  }
  return size;
}

}  // namespace

absl::StatusOr<v1::PreviewRetentionResponse> PreviewDeletions(
    Readers& readers, Mirrors& mirrors, const HistoryAges& ages, absl::Time now,
    const std::function<bool()>& cancelled) {
  v1::PreviewRetentionResponse preview;
  const absl::Time limit = LimitOf(ages.history, now);
  NeededSource needed;
  RETURN_IF_ERROR(needed.AddRepositories(readers));
  const auto count = [&](const records::RunRecord& record) -> absl::StatusOr<bool> {
    if (cancelled()) return absl::CancelledError("cancelled");
    const RunId id{record.run().id()};
    if (EndedBefore(record.run(), limit)) {
      ASSIGN_OR_RETURN(const RunKeeper keeper, readers.Get(FindRunKeeper, record.run()));
      if (keeper == RunKeeper::kNone) {
        ASSIGN_OR_RETURN(const int64_t jobs, readers.Get(CountJobsOfRun, id));
        preview.set_runs(preview.runs() + 1);
        preview.set_jobs(preview.jobs() + jobs);
        return true;
      }
      if (keeper == RunKeeper::kFiles) preview.set_runs_with_files(preview.runs_with_files() + 1);
      if (keeper == RunKeeper::kBaseline) preview.set_baseline_runs(preview.baseline_runs() + 1);
    }
    RETURN_IF_ERROR(needed.AddRun(readers, id));
    needed.ids.clear();
    return true;
  };
  RETURN_IF_ERROR(ForEachRunBefore(readers, RunId{}, limit, now, count));
  ASSIGN_OR_RETURN(const int64_t runs, readers.Get(CountRuns));
  preview.set_kept_runs(std::max<int64_t>(runs - preview.runs(), 0));

  ASSIGN_OR_RETURN(const std::vector<std::string> names, mirrors.use().List());
  for (const std::string& name : names) {
    if (needed.mirrors.contains(name) || mirrors.use().LastUse(name) >= limit) continue;
    const absl::StatusOr<git::Repository> mirror = mirrors.Open(name);
    if (!mirror.ok()) continue;
    preview.set_mirrors(preview.mirrors() + 1);
    preview.set_mirror_bytes(preview.mirror_bytes() + BytesUnder(mirror->git_dir()));
  }
  ASSIGN_OR_RETURN(const int64_t entries,
                   readers.Get(CountOldAuditEntries, LimitOf(ages.audit, now)));
  preview.set_audit_entries(entries);
  ASSIGN_OR_RETURN(const DatabaseSize size, readers.Get(ReadDatabaseSize));
  preview.set_database_bytes(size.file.count());
  preview.set_reusable_bytes(size.reusable.count());
  return preview;
}

}  // namespace buildml::server
