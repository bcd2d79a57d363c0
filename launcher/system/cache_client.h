// The launcher's side of the agent's socket.

#ifndef LAUNCHER_SYSTEM_CACHE_CLIENT_H_
#define LAUNCHER_SYSTEM_CACHE_CLIENT_H_

#include <google/protobuf/message_lite.h>

#include <atomic>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "common/base/file.h"

namespace buildml::launcher {

// The right to do one piece of work while others wait for its result. It lasts as long as this.
struct Lease {
  Fd connection;
  // Another launcher has the lease, so this is none.
  bool is_taken = false;
};

// After one request that the cache cannot serve, it makes no more: every entry is then absent and
// every lease granted. Thread-safe.
class CacheClient {
 public:
  explicit CacheClient(Path folder) : folder_(std::move(folder)) {}

  // Whether `entry` was found. A damaged one is not.
  bool Get(const std::string& key, google::protobuf::MessageLite& entry);
  void Put(const std::string& key, const google::protobuf::MessageLite& entry);

  Lease TryLease(const std::string& key);
  // Waits for the lease, but no longer than `patience`, in case its holder is stuck.
  Lease AwaitLease(const std::string& key, absl::Duration patience);

  bool down() const { return down_; }

 private:
  struct Reply {
    unsigned status = 0;
    std::string body;
    Fd connection;
  };

  absl::StatusOr<Reply> Exchange(absl::string_view method, const std::string& target,
                                 absl::string_view body, absl::Duration patience) const;
  // Exchange, with a status of 0 for any failure.
  Reply Ask(absl::string_view method, const std::string& target, absl::string_view body = "");

  const Path folder_;
  std::atomic<bool> down_ = false;
};

}  // namespace buildml::launcher

#endif  // LAUNCHER_SYSTEM_CACHE_CLIENT_H_
