// A stream of commits to one branch, made up or read from a file.

#ifndef TESTS_SIM_COMMITS_H_
#define TESTS_SIM_COMMITS_H_

#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/time/time.h"

namespace buildml::sim {

// When it was pushed, from the start of the stream, and what it touches.
struct Commit {
  absl::Duration time;
  bool native = false;
  bool rust = false;
  bool base_image = false;
  bool python = false;
  bool tests = false;
};

// Shaped like vLLM's main branch: at a `load` of 1, 37 commits a day, in bursts and fewer at
// weekends, of which about 12% touch the native code or the base image.
std::vector<Commit> GenerateCommits(int seed, absl::Duration length, double load);

// A header, then rows in order of time. The columns, in any order, are "seconds" and a 0 or 1 for
// each of "native", "rust", "base_image", "python" and "tests". `load` speeds the stream up.
absl::StatusOr<std::vector<Commit>> ParseCommits(absl::string_view csv, double load);

}  // namespace buildml::sim

#endif  // TESTS_SIM_COMMITS_H_
