// Taking marks out of a job's output.

#ifndef AGENT_RUNNERS_SUPERVISOR_MARK_FILTER_H_
#define AGENT_RUNNERS_SUPERVISOR_MARK_FILTER_H_

#include <string>
#include <utility>

#include "absl/strings/string_view.h"

namespace buildml::agent {

// Removes and counts each `mark` in a stream, however the stream is cut. A container's output comes
// by another way than its events, and later, so only a mark in the output itself can show that all
// of a script's has arrived. The mark's first byte must occur nowhere else in it.
class MarkFilter {
 public:
  explicit MarkFilter(std::string mark) : mark_(std::move(mark)) {}

  // Returns the bytes that are known to be no part of a mark.
  std::string Write(absl::string_view bytes);
  // Returns the bytes that were held back as the possible start of one.
  std::string Finish() { return std::exchange(held_, {}); }
  int count() const { return count_; }

 private:
  std::string mark_;
  std::string held_;
  int count_ = 0;
};

}  // namespace buildml::agent

#endif  // AGENT_RUNNERS_SUPERVISOR_MARK_FILTER_H_
