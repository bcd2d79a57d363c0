// Pipelines for tests, from text.

#ifndef TESTS_COMMON_PIPELINE_FIXTURE_H_
#define TESTS_COMMON_PIPELINE_FIXTURE_H_

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/pipeline/pipeline.h"

namespace buildml::pipeline {

using Names = std::vector<std::string>;
using Texts = std::map<std::string, std::string>;

FileReader ReaderOf(const Texts& files);

// A repository whose submitted file is "p.yml", at a commit on the branch "fix/a".
struct Fixture {
  // Puts "version: 1" on the line above `body`.
  explicit Fixture(const std::string& body);
  // A pipeline whose one job, "a", has these keys in flow style. They start at line 3, column 1.
  static Fixture OfJob(const std::string& keys);

  Fixture& With(const std::string& path, const std::string& body);

  absl::StatusOr<Graph> Load() const;
  absl::StatusOr<Names> Validate() const;
  Names CellNames() const;
  Cell CellNamed(const std::string& name) const;
  Names NeedsOf(const std::string& name) const;
  // The only cells with results are those in `ended`.
  absl::StatusOr<std::optional<Job>> Bind(const std::string& name) const;
  Job JobNamed(const std::string& name) const;
  // What is wrong, or nothing. Load and Validate must agree on it.
  std::string Errors() const;

  Texts files;
  Submission submission;
  Limits limits;
  std::map<std::string, Upstream> ended;
};

}  // namespace buildml::pipeline

#endif  // TESTS_COMMON_PIPELINE_FIXTURE_H_
