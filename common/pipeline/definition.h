// A pipeline file as written: its structure checked, its expressions not yet evaluated.

#ifndef COMMON_PIPELINE_DEFINITION_H_
#define COMMON_PIPELINE_DEFINITION_H_

#include <deque>
#include <map>
#include <string>
#include <vector>

#include "common/pipeline/diagnostics.h"
#include "common/pipeline/params.h"
#include "common/pipeline/step_definition.h"
#include "common/pipeline/value.h"

namespace buildml::pipeline {

struct PipelineFile;

// One job's mention of another in the same file.
struct Link {
  static constexpr int kBroken = -1;

  std::string name;
  Location at;
  // An index into PipelineFile::jobs; kBroken if there is no such job, or the link closes a cycle.
  int job = kBroken;
};

struct Need {
  Link link;
  Value files;
  bool optional = false;
  // False: a cell needs every cell of the job, whatever axes they share.
  bool pair = true;
};

struct JobDefinition {
  bool is_call() const { return !uses.is_null(); }
  // Whether `settings` has the key, and not as null.
  bool Has(absl::string_view key) const;
  bool makes_images() const { return Has("bake") || Has("commit_image") || Has("mirror"); }
  // The part of `publish` that is settled before the run starts: its index, or the whole if that is
  // one expression.
  Value EarlyPublish() const;
  // The values, other than `condition`, that are evaluated once the job's needs have ended.
  std::vector<Value> LateValues() const;
  std::vector<Value> LateValuesBesideSteps() const;

  std::string name;
  Location at;
  std::vector<Need> needs;
  std::map<std::string, size_t> need_index;
  Value matrix;  // With the content of its `file`.
  bool has_matrix_file = false;
  Link matrix_from;  // The job that `matrix.from` names; its name is empty without one.
  Value condition;
  Value fail_fast;
  Value allow_failure;
  Value max_parallel;
  Value concurrency;
  Value approval;
  // The job has `approval` and nothing to do, so it only makes the jobs after it wait.
  bool is_gate = false;

  Value script;
  std::vector<StepDefinition> steps;
  Value finally_script;
  Value settings;  // A map of all other keys.

  Value uses;
  Value with;
  const PipelineFile* callee = nullptr;  // The file that `uses` names; null if it cannot be loaded.
};

// A parsed pipeline file. Its values point to `path`, so it must not be moved.
struct PipelineFile {
  std::string path;
  std::string name;
  Params params;
  Location params_at;
  Value env;
  Value concurrency;
  Value returns;
  std::vector<JobDefinition> jobs;
  std::map<std::string, int> job_index;
  // Indices into `jobs`, with each job after those it links to, and otherwise in the file's order.
  std::vector<int> order;
  // The paths of the matrix files that the jobs' values point to.
  std::deque<std::string> matrix_files;
};

// Whether a file's YAML is a map. Reports it if not.
bool CheckIsPipeline(const Value& root, const std::string& path, Diagnostics& diagnostics);
// A pipeline's `name`, or else that of its file.
std::string ReadName(const Field& field, const std::string& path);

// Fills in `file`, whose path is set, from its YAML. What is wrong is reported and left out.
void Define(const Value& root, PipelineFile& file, Diagnostics& diagnostics);

}  // namespace buildml::pipeline

#endif  // COMMON_PIPELINE_DEFINITION_H_
