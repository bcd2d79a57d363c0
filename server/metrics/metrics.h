// The server's Prometheus metrics.

#ifndef SERVER_METRICS_METRICS_H_
#define SERVER_METRICS_METRICS_H_

#include <memory>
#include <string>

#include "server/scheduler/scheduler.h"

namespace buildml::server {

// Thread-safe. No label's value comes from a user.
class Metrics {
 public:
  Metrics();
  ~Metrics();

  // Counts what has ended in committed changes.
  void Count(const Changes& changes);
  void ObserveCommit(absl::Duration time);
  void CountUpload(Bytes size);
  void CountDownload(Bytes size);
  // Sets the gauges. Call it on the scheduler's thread.
  void Sample(const Scheduler& scheduler);

  // In Prometheus's text format.
  std::string Render() const;

 private:
  struct Families;
  std::unique_ptr<Families> families_;
};

}  // namespace buildml::server

#endif  // SERVER_METRICS_METRICS_H_
