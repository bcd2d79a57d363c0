// The calls of the server's CompileCacheService, as an attempt uses them.

#ifndef AGENT_COMPILE_CACHE_SERVER_H_
#define AGENT_COMPILE_CACHE_SERVER_H_

#include <functional>
#include <memory>
#include <stop_token>
#include <string>

#include "absl/status/statusor.h"
#include "buildml/v1/compile_cache.pb.h"

namespace buildml::agent {

// Each call is one try, and fails as the API says. A request to `stop` ends it early. Thread-safe.
class CacheServer {
 public:
  // A lease that is held until this object is destroyed.
  class Lease {
   public:
    virtual ~Lease() = default;
  };

  // Takes the next message of an entry. An error ends the call, and is its result.
  using EntrySink = std::function<absl::Status(const v1::ReadEntryResponse&)>;
  // Gives the next bytes of an entry, 1 MiB at most, and none at its end. Errors are as above.
  using EntrySource = std::function<absl::StatusOr<std::string>()>;

  virtual ~CacheServer() = default;

  virtual absl::Status ReadEntry(const v1::ReadEntryRequest& request, const EntrySink& sink,
                                 const std::stop_token& stop) = 0;
  // `first` has no data.
  virtual absl::Status WriteEntry(v1::WriteEntryRequest first, const EntrySource& source,
                                  const std::stop_token& stop) = 0;
  // kResourceExhausted: this agent holds or awaits too many.
  virtual absl::StatusOr<std::unique_ptr<Lease>> HoldLease(const v1::HoldLeaseRequest& request,
                                                           const std::stop_token& stop) = 0;
  // Gives up after some seconds.
  virtual absl::Status WriteProfile(const std::string& attempt_id,
                                    const v1::CompileProfile& profile) = 0;
};

}  // namespace buildml::agent

#endif  // AGENT_COMPILE_CACHE_SERVER_H_
