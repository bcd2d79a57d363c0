// Metric labels, with a bound on how many distinct ones users' names can create.

#ifndef SERVER_API_METRICS_LABELS_H_
#define SERVER_API_METRICS_LABELS_H_

#include <map>
#include <set>
#include <string>

#include "absl/synchronization/mutex.h"
#include "buildml/v1/work.pb.h"

namespace buildml::server {

using Labels = std::map<std::string, std::string>;

// Admits the first `most` different sets of labels. Thread-safe.
class LabelBudget {
 public:
  explicit LabelBudget(size_t most) : most_(most) {}

  // The labels, made printable and short; past the budget, each value is "other".
  Labels Admit(Labels labels);

 private:
  const size_t most_;
  absl::Mutex mutex_;
  std::set<Labels> admitted_ ABSL_GUARDED_BY(mutex_);
};

// The kind of host that a job needs: `arch`, `accelerator` and `pool`.
Labels HostKind(const v1::Requirements& requirements);

Labels WithLabel(Labels labels, const std::string& name, const std::string& value);

}  // namespace buildml::server

#endif  // SERVER_API_METRICS_LABELS_H_
