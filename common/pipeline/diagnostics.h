// Collects what is wrong with a pipeline, so that all of it is reported at once.

#ifndef COMMON_PIPELINE_DIAGNOSTICS_H_
#define COMMON_PIPELINE_DIAGNOSTICS_H_

#include <cstdint>
#include <map>
#include <string>
#include <tuple>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"

namespace buildml::pipeline {

struct Location {
  // The location as "file:line:column".
  std::string ToString() const;

  const std::string* file = nullptr;  // Not owned. Null for a value that no file holds.
  int line = 1;
  int column = 1;
};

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

  // Charges `work`, roughly in bytes handled, to a budget, since a small file can ask for a great
  // deal through matrices, calls and functions. Over the budget, it reports an error and returns
  // false.
  bool Spend(size_t work, const Location& at);
  size_t spent() const { return work_; }
  bool exhausted() const;

  // The number of errors added, repeats included, so comparing it before and after a step tells
  // whether the step failed.
  int64_t reported() const { return reported_; }
  absl::Status ToStatus() const;

 private:
  std::map<std::tuple<std::string, int, int>, std::vector<std::string>> messages_;
  absl::Status aborted_;
  int64_t reported_ = 0;
  size_t work_ = 0;
  size_t compared_ = 0;  // The pairs of bytes that Suggest has compared.
};

}  // namespace buildml::pipeline

#endif  // COMMON_PIPELINE_DIAGNOSTICS_H_
