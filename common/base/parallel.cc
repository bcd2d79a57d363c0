#include "common/base/parallel.h"

#include <algorithm>
#include <thread>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"

namespace buildml {

absl::Status InParallel(size_t count, size_t threads,
                        const std::function<absl::Status(size_t)>& work) {
  struct {
    absl::Mutex mutex;
    size_t next ABSL_GUARDED_BY(mutex) = 0;
    absl::Status first_error ABSL_GUARDED_BY(mutex);
  } shared;
  const auto run_items = [&] {
    for (absl::Status status;;) {
      absl::ReleasableMutexLock lock(&shared.mutex);
      shared.first_error.Update(status);
      if (shared.next == count || !shared.first_error.ok()) return;
      const size_t index = shared.next++;
      lock.Release();
      status = work(index);
    }
  };
  std::vector<std::thread> workers;
  for (size_t i = 1; i < std::min(count, threads); ++i) workers.emplace_back(run_items);
  run_items();
  for (std::thread& worker : workers) worker.join();
  const absl::MutexLock lock(&shared.mutex);
  return shared.first_error;
}

}  // namespace buildml
