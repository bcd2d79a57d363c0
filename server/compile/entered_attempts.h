// The attempts in which a debug shell was opened, and which therefore write nothing to the cache.

#ifndef SERVER_COMPILE_ENTERED_ATTEMPTS_H_
#define SERVER_COMPILE_ENTERED_ATTEMPTS_H_

#include <set>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "common/base/file.h"
#include "server/storage/db/readers.h"

namespace buildml::server::compile {

// Thread-safe. Each attempt has an empty file, so that a restart forgets none.
class EnteredAttempts {
 public:
  explicit EnteredAttempts(Path folder) : folder_(std::move(folder)) {}

  // Reads the files, and removes those of executions that have ended. Call it before any other
  // call.
  absl::Status Init(Readers& readers);
  // After an error, the shell must not be opened.
  absl::Status Add(int64_t execution_id, const std::string& attempt_id);
  // kFailedPrecondition if the attempt was added. It does no I/O.
  absl::Status CheckNotEntered(const std::string& attempt_id) const;

 private:
  const Path folder_;
  mutable absl::Mutex mutex_;
  std::set<std::string> ids_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace buildml::server::compile

#endif  // SERVER_COMPILE_ENTERED_ATTEMPTS_H_
