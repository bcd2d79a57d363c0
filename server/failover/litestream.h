// Litestream as a child of the server: its settings, its keys and its messages.

#ifndef SERVER_FAILOVER_LITESTREAM_H_
#define SERVER_FAILOVER_LITESTREAM_H_

#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "common/base/containment.h"
#include "common/base/subprocess.h"
#include "common/http/client.h"
#include "server/failover/settings.h"

namespace buildml::server::failover {

// kFailedPrecondition unless `program` is a Litestream that has all that failover uses.
absl::Status CheckLitestream(const std::string& program);

// One process, which is killed when this object goes or the server ends. For one thread at a time.
class Litestream {
 public:
  // Runs the program with `arguments` in `folder`, which is emptied first. It knows one database,
  // `database`, whose copy is under the key `copy`. It reads that database only when Sync is
  // called.
  static absl::StatusOr<std::unique_ptr<Litestream>> Start(const Settings& settings,
                                                           const Path& folder, const Path& database,
                                                           const std::string& copy,
                                                           std::vector<std::string> arguments);
  ~Litestream();

  bool HasEnded() { return process_.Wait(absl::ZeroDuration()).has_value(); }

  // Has `litestream replicate` read the database's log, checkpoint it if it is long and, with
  // `upload`, send the bucket what that lacks. kUnavailable: it says that it has failed. After any
  // other error it has been killed, since it might otherwise go on.
  absl::Status Sync(bool upload, absl::Duration timeout, const std::function<bool()>& cancelled);
  // Whether it is writing a snapshot, during which the log must not start over.
  bool IsTakingSnapshot() const;

 private:
  class Keys;

  Litestream(Path database, Fd folder, std::unique_ptr<Keys> keys, Process process, Tether tether,
             Fd output);
  absl::StatusOr<http::Reply> PostSync(const std::string& body, absl::Duration timeout,
                                       const std::function<bool()>& cancelled);
  void Kill();

  const Path database_;
  const Fd folder_;
  const std::unique_ptr<Keys> keys_;
  Process process_;
  const Tether tether_;
  // Passes the program's output on to the server's log.
  std::thread relay_;
};

}  // namespace buildml::server::failover

#endif  // SERVER_FAILOVER_LITESTREAM_H_
