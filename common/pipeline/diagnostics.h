// Collects what is wrong with a pipeline, so that all of it is reported at once.

#ifndef COMMON_PIPELINE_DIAGNOSTICS_H_
#define COMMON_PIPELINE_DIAGNOSTICS_H_

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "common/base/work_budget.h"

namespace buildml::pipeline {

struct Location {
  // The location as "file:line:column".
  std::string ToString() const;

  const std::string* file = nullptr;  // Not owned. Null for a value that no file holds.
  int line = 1;
  int column = 1;
};

// Puts the thread's CPU time down to `at`, and to `job` unless that is empty.
WorkLabel LabelAt(const Location& at, absl::string_view job = "");

// kInvalidArgument: `text` in quotes, a space, and `why`.
absl::Status Refuse(absl::string_view text, absl::string_view why);

// Collects the errors found in a pipeline. Not thread-safe.
class Diagnostics {
 public:
  // Records an error. Repeats are dropped, as are all but the first few messages for one place,
  // since the cells of a matrix tend to fail alike.
  void Add(const Location& at, absl::string_view message);
  // Makes ToStatus return `status`, in place of any errors in the files.
  void Abort(const absl::Status& status);

  // As DidYouMean, but gives no suggestion once there are more errors than are shown, or once its
  // searches have used up their budget. YAML aliases can repeat one mistake 100,000 times in one
  // place.
  std::string Suggest(absl::string_view word, const std::vector<std::string>& candidates);

  // Counts `work`, roughly in bytes made or handled, since a small file can ask for a great deal
  // of memory through matrices, calls and functions. Over the limit, it reports an error and
  // returns false. CPU time has its own limit, in WorkBudget; this and Add are checkpoints of that.
  bool Spend(size_t work, const Location& at);
  size_t spent() const { return work_; }
  bool exhausted() const;

  // Between StartJob and EndJob, FitsInJob adds up the bytes that expressions put into one job, and
  // is false once they pass kLargestJob. EndJob returns their sum. None of them reports an error.
  static constexpr size_t kLargestJob = size_t{32} << 20;
  void StartJob() { job_size_ = 0; }
  bool FitsInJob(size_t size);
  size_t EndJob();

  // The number of errors added, repeats included, so comparing it before and after a step tells
  // whether the step failed.
  int64_t reported() const { return reported_; }
  absl::Status ToStatus() const;

 private:
  std::map<std::tuple<std::string, int, int>, std::vector<std::string>> messages_;
  absl::Status aborted_;
  int64_t reported_ = 0;
  size_t work_ = 0;
  std::shared_ptr<LargeWork> large_work_;  // Held once `work_` is large.
  std::optional<size_t> job_size_;
  size_t compared_ = 0;  // The pairs of bytes that Suggest has compared.
};

}  // namespace buildml::pipeline

#endif  // COMMON_PIPELINE_DIAGNOSTICS_H_
