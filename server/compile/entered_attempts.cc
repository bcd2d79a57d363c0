#include "server/compile/entered_attempts.h"

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "common/base/status.h"
#include "server/storage/db/executions.h"

namespace buildml::server::compile {

absl::Status EnteredAttempts::Init(Readers& readers) {
  RETURN_IF_ERROR(MakeDirectories(folder_));
  std::error_code error;
  for (std::filesystem::directory_iterator file(folder_, error), end; !error && file != end;
       file.increment(error)) {
    const std::string name = file->path().filename();
    const std::pair<std::string, std::string> ids = absl::StrSplit(name, absl::MaxSplits('.', 1));
    int64_t execution_id = 0;
    if (!absl::SimpleAtoi(ids.first, &execution_id)) continue;
    const absl::StatusOr<records::ExecutionRecord> execution =
        readers.Get(ReadExecution, ExecutionId{execution_id});
    if (execution.ok() ? execution->has_outcome() : absl::IsNotFound(execution.status())) {
      RemoveTree(file->path()).IgnoreError();
    } else {
      const absl::MutexLock lock(&mutex_);
      ids_.insert(ids.second);
    }
  }
  if (!error) return absl::OkStatus();
  return absl::InternalError(absl::StrCat("cannot list ", folder_.string(), ": ", error.message()));
}

absl::Status EnteredAttempts::Add(int64_t execution_id, const std::string& attempt_id) {
  RETURN_IF_ERROR(MakeDirectories(folder_));
  RETURN_IF_ERROR(WriteFileDurably(folder_ / absl::StrCat(execution_id, ".", attempt_id), ""));
  const absl::MutexLock lock(&mutex_);
  ids_.insert(attempt_id);
  return absl::OkStatus();
}

absl::Status EnteredAttempts::CheckNotEntered(const std::string& attempt_id) const {
  const absl::MutexLock lock(&mutex_);
  if (!ids_.contains(attempt_id)) return absl::OkStatus();
  return absl::FailedPreconditionError(
      "a shell was opened in this attempt, so it only reads the compiler cache");
}

}  // namespace buildml::server::compile
