#include "common/pipeline/references.h"

#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "common/base/text.h"

namespace buildml::pipeline {
namespace {

// The names that the expressions in one part of a file may refer to.
struct Place {
  absl::string_view name;
  const JobDefinition* job = nullptr;  // The job whose matrix and needs may be read, if any.
  bool late = false;
  bool job_name = false;
  bool every_job = false;  // Whether `needs` may name any job of the file.
  bool is_matrix = false;  // Of the job's contexts, only `needs` may be read, though it is late.
  bool status = false;     // Whether the status functions may be called.
  bool steps = false;      // Whether `steps` and `env` may be read.
  bool secrets = false;
};

class ReferenceChecker {
 public:
  ReferenceChecker(const PipelineFile& file, Diagnostics& diagnostics)
      : file_(file), diagnostics_(diagnostics) {
    for (const JobDefinition& job : file.jobs) job_names_.push_back(job.name);
  }

  void Check(const Value& value, const Place& place) {
    ForEachExpression(value, [&](const Expression& expression, const Location& at) {
      const std::string problem = Problem(expression, place);
      if (!problem.empty()) diagnostics_.Add(at, problem);
    });
  }

 private:
  std::string Problem(const Expression& expression, const Place& place) {
    const Reference& reference = expression.reference;
    const bool is_reference = Reads(expression, reference.context);
    if (Reads(expression, Context::kSteps) && !place.steps) {
      return "steps is only for the \"if\", \"env\" and \"run\" of a later step; another job reads "
             "needs.JOB.outputs";
    }
    if (Reads(expression, Context::kEnv) && !place.steps) {
      return "env is only for the \"if\", \"env\" and \"run\" of a step; a script reads a variable "
             "as $NAME";
    }
    if (Reads(expression, Context::kSecrets) && !place.secrets) {
      return "secrets is only for the \"env\" of a step; a whole job lists its own under "
             "\"secrets\"";
    }
    if (IsStatusFunction(expression.operation) && !place.status) {
      return "always(), success(), failure() and cancelled() are only for the \"if\" of a job or a "
             "step; elsewhere, read needs.JOB.result";
    }
    if (place.is_matrix && IsLate(expression) && !Reads(expression, Context::kNeeds)) {
      return absl::StrCat(is_reference ? reference.Spelling(1) : "hashFiles()",
                          " is not available in matrix");
    }
    if (!place.late && !place.is_matrix && IsLate(expression)) {
      return absl::StrCat(is_reference ? reference.Spelling(1) : "hashFiles()",
                          " is not available in ", place.name,
                          ", which is settled before the run starts");
    }
    if (!is_reference) return "";
    const Context context = reference.context;
    if ((context == Context::kMatrix && (place.job == nullptr || place.is_matrix)) ||
        (context == Context::kNeeds && place.job == nullptr && !place.every_job) ||
        (context == Context::kJob && !place.job_name)) {
      return absl::StrCat(reference.Spelling(1), " is not available in ", place.name);
    }
    if (reference.path.empty()) return "";
    if (context == Context::kParams && !file_.params.contains(reference.path[0])) {
      return UnknownParam(reference.path[0], file_.params, diagnostics_);
    }
    return context == Context::kNeeds ? NeedProblem(reference, place) : "";
  }

  std::string NeedProblem(const Reference& reference, const Place& place) {
    const std::string& name = reference.path[0];
    const bool listed = place.job != nullptr && place.job->need_index.contains(name);
    const auto found = file_.job_index.find(name);
    if (found == file_.job_index.end()) {
      if (listed) return "";  // ResolveLinks has reported the unknown job in `needs`.
      return absl::StrCat("unknown job ", Quote(name), diagnostics_.Suggest(name, job_names_));
    }
    if (!listed && !place.every_job)
      return absl::StrCat(Quote(name), " is not in this job's needs");
    if (reference.is_partial()) return "";
    const JobDefinition& needed = file_.jobs[found->second];
    if (reference.path[1].starts_with("image") && !needed.is_call() && !needed.makes_images()) {
      return absl::StrCat(Quote(name), " makes no image: it has no bake, commit_image or mirror");
    }
    const PipelineFile* callee = needed.callee;
    if (callee == nullptr || callee->returns.is_unknown() || reference.path[1] != "outputs") {
      return "";
    }
    const std::string& output = reference.path[2];
    if (callee->returns.Find(output) != nullptr) return "";
    std::vector<std::string> returned;
    for (const Value::Member& member : callee->returns.members()) returned.push_back(member.key);
    return absl::StrCat(callee->path, " has no ", Quote(output), " under \"returns\"",
                        diagnostics_.Suggest(output, returned));
  }

  const PipelineFile& file_;
  Diagnostics& diagnostics_;
  std::vector<std::string> job_names_;
};

void CheckStepReferences(const JobDefinition& job, ReferenceChecker& checker) {
  const Place before_job = {.job = &job, .late = true, .job_name = true};
  Place script = before_job;
  script.steps = true;
  Place condition = script;
  condition.status = true;
  Place env = script;
  env.secrets = true;
  for (const StepDefinition& step : job.steps) {
    checker.Check(step.settings, before_job);
    checker.Check(step.script, script);
    checker.Check(step.condition, condition);
    checker.Check(step.env, env);
  }
}

// The error for a `matrix` reference that no row has a value for; nullopt if some row has one.
std::optional<std::string> Dangling(const Reference& reference, const Matrix& matrix,
                                    Diagnostics& diagnostics) {
  const absl::Span<const std::string> path = reference.path;
  for (size_t length = 1; length <= path.size(); ++length) {
    std::set<std::string> keys;
    const auto leads_on = [&](const Row& row) {
      const Value all = row.ToValue();
      const Value* parent = all.Follow(path.first(length - 1));
      if (parent == nullptr) return false;
      for (const Value::Member& member : parent->members()) keys.insert(member.key);
      return parent->is_unknown() || parent->Find(path[length - 1]) != nullptr;
    };
    if (std::ranges::any_of(matrix.rows, leads_on)) continue;
    if (std::ranges::any_of(matrix.excluded, leads_on)) continue;
    if (length == 1 && keys.empty()) return "this job has no matrix";
    return absl::StrCat(reference.Spelling(length - 1), " has no ", Quote(path[length - 1]),
                        diagnostics.Suggest(path[length - 1], {keys.begin(), keys.end()}));
  }
  return std::nullopt;
}

// The expressions in `values` whose truth or equality the job tests, so that null is an answer that
// its author has allowed for.
std::set<const Expression*> TestedExpressions(const JobDefinition& job,
                                              const std::vector<Value>& values) {
  std::set<const Expression*> tested;
  for (const Value& flag : {job.condition, job.fail_fast, job.allow_failure}) {
    ForEachExpression(
        flag, [&](const Expression& part, const Location& /*at*/) { tested.insert(&part); });
  }
  for (const Value& value : values) {
    ForEachExpression(value, [&](const Expression& part, const Location& /*at*/) {
      const Operation operation = part.operation;
      if (operation == Operation::kAnd || operation == Operation::kOr ||
          operation == Operation::kNot || operation == Operation::kEqual) {
        for (const Expression& operand : part.operands) tested.insert(&operand);
      }
    });
  }
  return tested;
}

}  // namespace

bool IsLate(const Expression& expression) {
  return expression.operation == Operation::kHashFiles || Reads(expression, Context::kNeeds) ||
         (Reads(expression, Context::kRun) && expression.reference.path[0] != "date") ||
         (Reads(expression, Context::kGit) && expression.reference.path[0] == "describe");
}

void CheckReferences(const PipelineFile& file, Diagnostics& diagnostics) {
  ReferenceChecker checker(file, diagnostics);
  checker.Check(file.env, {.name = "the pipeline's env", .late = true, .job_name = true});
  checker.Check(file.concurrency, {.name = "concurrency"});
  checker.Check(file.returns, {.name = "returns", .late = true, .every_job = true});
  for (const JobDefinition& job : file.jobs) {
    checker.Check(job.matrix, {.name = "matrix", .job = &job, .is_matrix = true});
    checker.Check(job.fail_fast, {.name = "fail_fast", .job = &job, .job_name = true});
    checker.Check(job.allow_failure, {.name = "allow_failure", .job = &job, .job_name = true});
    checker.Check(job.max_parallel, {.name = "max_parallel"});
    checker.Check(job.concurrency, {.name = "concurrency", .job = &job, .job_name = true});
    checker.Check(job.EarlyPublish(), {.name = "publish.index", .job = &job, .job_name = true});
    checker.Check(job.condition, {.job = &job, .late = true, .job_name = true, .status = true});
    for (const Value& value : job.LateValuesBesideSteps()) {
      checker.Check(value, {.job = &job, .late = true, .job_name = true});
    }
    CheckStepReferences(job, checker);
    if (job.callee == nullptr) continue;
    for (const Value::Member& given : job.with.members()) {
      if (!job.callee->params.contains(given.key)) {
        diagnostics.Add(given.at, absl::StrCat("with: ", UnknownParam(given.key, job.callee->params,
                                                                      diagnostics)));
      }
    }
  }
}

void CheckMatrixReferences(const JobDefinition& job, const Matrix& matrix, bool is_computed,
                           Diagnostics& diagnostics) {
  if (!matrix.known) return;
  const size_t work_per_name = kWorkPerRow * (matrix.rows.size() + matrix.excluded.size());
  std::vector<Value> values = job.LateValues();
  values.insert(values.end(), {job.condition, job.fail_fast, job.allow_failure, job.concurrency});
  const std::set<const Expression*> tested =
      is_computed ? TestedExpressions(job, values) : std::set<const Expression*>();
  std::map<std::vector<std::string>, std::optional<std::string>> problems;
  for (const Value& value : values) {
    ForEachExpression(value, [&](const Expression& expression, const Location& at) {
      const Reference& reference = expression.reference;
      if (expression.operation != Operation::kReference || reference.context != Context::kMatrix) {
        return;
      }
      if (tested.contains(&expression)) return;
      const auto [problem, is_new] = problems.try_emplace(reference.path);
      if (is_new && diagnostics.Spend(work_per_name * reference.path.size(), at)) {
        problem->second = Dangling(reference, matrix, diagnostics);
      }
      if (!problem->second) return;
      const std::string cure =
          absl::StrCat("; if it may be absent, write ", reference.Spelling(), " || ''");
      diagnostics.Add(at, absl::StrCat(*problem->second, is_computed ? cure : ""));
    });
  }
}

}  // namespace buildml::pipeline
