// Naming jobs by a part of their name.

#ifndef COMMON_PIPELINE_SELECTOR_H_
#define COMMON_PIPELINE_SELECTOR_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace buildml::pipeline {

// A cell's name without its matrix values: "build" for "build[python=3.10]".
std::string PlainName(absl::string_view name);

// The indices of the names that `selector` matches, by the first of these rules that matches any:
// the whole name; a job's plain name or its caller's; whole words of the name in any order
// ("build[cu128]", "cu128,3.10", "python=3.10"); pieces of the name. No match is kNotFound, with
// some of the names. An empty name matches nothing.
absl::StatusOr<std::vector<int>> SelectJobs(const std::vector<std::string>& names,
                                            absl::string_view selector);

// As SelectJobs, but several matches are kInvalidArgument and are listed.
absl::StatusOr<int> SelectJob(const std::vector<std::string>& names, absl::string_view selector);

}  // namespace buildml::pipeline

#endif  // COMMON_PIPELINE_SELECTOR_H_
