#include "common/base/parallel.h"

#include <algorithm>
#include <mutex>
#include <thread>
#include <vector>

namespace buildml {

absl::Status InParallel(size_t count, size_t threads,
                        const std::function<absl::Status(size_t)>& work) {
  std::mutex mutex;
  size_t next = 0;
  absl::Status first_error;
  const auto take_turns = [&] {
    std::unique_lock lock(mutex);
    while (next < count && first_error.ok()) {
      const size_t index = next++;
      lock.unlock();
      const absl::Status status = work(index);
      lock.lock();
      first_error.Update(status);
    }
  };
  std::vector<std::thread> helpers;
  for (size_t i = 1; i < std::min(count, threads); ++i) helpers.emplace_back(take_turns);
  take_turns();
  for (std::thread& helper : helpers) helper.join();
  return first_error;
}

}  // namespace buildml
