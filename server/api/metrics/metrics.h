// The counters and histograms of what happens in the server.

#ifndef SERVER_API_METRICS_METRICS_H_
#define SERVER_API_METRICS_METRICS_H_

#include <memory>
#include <string>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "common/base/units.h"
#include "server/scheduler/changes.h"

namespace buildml::server {

// Thread-safe.
class Metrics {
 public:
  Metrics();
  ~Metrics();

  // Counts what has started or ended in committed changes.
  void Count(const Changes& changes);
  // Counts the time of a build that a job did not have to repeat.
  void CountSaved(const records::ExecutionRecord& build);
  void CountUpload(Bytes size);
  void CountDownload(Bytes size);
  void ObserveCommit(absl::Duration time);
  // `method` and `route` must come from the server's own code, since they become labels unchecked.
  void ObserveRpc(const std::string& method, absl::StatusCode code, absl::Duration time);
  void ObserveHttp(const std::string& route, unsigned status, absl::Duration time);

  // In Prometheus's text format.
  std::string Render() const;

 private:
  struct Families;
  std::unique_ptr<Families> families_;
};

}  // namespace buildml::server

#endif  // SERVER_API_METRICS_METRICS_H_
