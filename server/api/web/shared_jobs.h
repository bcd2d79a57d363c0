// The jobs of the runs whose pages were shown last.

#ifndef SERVER_API_WEB_SHARED_JOBS_H_
#define SERVER_API_WEB_SHARED_JOBS_H_

#include <list>
#include <memory>

#include "absl/synchronization/mutex.h"
#include "common/base/keyed_lock.h"
#include "server/api/web/layout.h"
#include "server/scheduler/types.h"
#include "server/storage/db/readers.h"

namespace buildml::server::web {

// Lets the browsers that watch one large run share a read of its jobs. Thread-safe.
class SharedJobs {
 public:
  explicit SharedJobs(Readers& readers) : readers_(readers) {}

  // The jobs of a large run that is under way may be as old as a page's refresh interval.
  absl::StatusOr<std::shared_ptr<const Jobs>> Of(const v1::Run& run);

 private:
  struct Entry {
    int64_t run_id = 0;
    v1::RunState state = v1::RUN_STATE_UNSPECIFIED;
    absl::Time read_time;
    std::shared_ptr<const Jobs> jobs;
  };

  std::shared_ptr<const Jobs> Find(const v1::Run& run);

  Readers& readers_;
  KeyedLock reading_;
  absl::Mutex mutex_;
  // Oldest first.
  std::list<Entry> entries_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace buildml::server::web

#endif  // SERVER_API_WEB_SHARED_JOBS_H_
