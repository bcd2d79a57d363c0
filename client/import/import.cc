#include "client/import/import.h"

#include <re2/re2.h>

#include <algorithm>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "client/import/buildkite.h"
#include "client/import/github.h"
#include "client/import/helper_script.h"
#include "client/import/runner.h"
#include "client/import/step.h"
#include "client/import/translation.h"
#include "common/base/status.h"

namespace buildml::importer {
namespace {

std::string TextOf(const Draft& draft) {
  Node root = draft.root;
  root.comment = absl::StrCat("Imported from ", *draft.at.file, " by buildctl-ml import.");
  return WriteYaml(root);
}

// The top-level key that holds a line of a pipeline's text and, under `jobs`, the job.
std::pair<std::string, std::string> OwnerOfLine(const std::string& text, int line) {
  static const LazyRE2 kKey = {R"re(^(  )?"?([\w.-]+)"?:)re"};
  std::pair<std::string, std::string> owner;
  for (const absl::string_view own : absl::StrSplit(text, '\n')) {
    std::string indent;
    std::string key;
    if (RE2::PartialMatch(std::string(own), *kKey, &indent, &key)) {
      owner = indent.empty() ? std::pair(key, std::string()) : std::pair(owner.first, key);
    }
    if (--line <= 0) break;
  }
  return owner;
}

// Makes a job fail with `problems`, and keeps its translation as a comment for the user to mend.
void Disable(Node& job, const Problems& problems, Translation& translation) {
  Node stub{.key = job.key, .comment = job.comment};
  if (const Node* needs = job.Find("needs")) {
    Node names;
    for (Node need : needs->children) names.Add(need.Find("job") ? *need.Find("job") : need);
    stub.Set("needs", std::move(names));
  }
  // Later jobs may tell a skipped job from one that failed.
  if (const Node* condition = job.Find("if")) stub.Set("if", *condition);
  Host().AddTo(stub, PlainImage(translation.request()), translation);
  Step todo = TodoStep(problems, translation);
  job.comment.clear();
  todo.comment = WriteYaml(job);
  todo.comment.pop_back();
  job = stub.Set("steps", StepsNode({todo}, translation));
}

// Marks each job that `errors` lie in, and leaves out each trigger. Returns whether it changed any.
bool MarkRefused(const absl::Status& errors, const std::map<std::string, std::string>& files,
                 std::set<std::pair<std::string, std::string>>& disabled,
                 Translation& translation) {
  static const LazyRE2 kError = {R"((.*?):(\d+):\d+: (.*))"};
  std::map<std::pair<std::string, std::string>, Problems> by_job;
  bool changed = false;
  for (const absl::string_view error : absl::StrSplit(errors.message(), '\n')) {
    std::string path;
    int line = 0;
    std::string message;
    if (!RE2::FullMatch(std::string(error), *kError, &path, &line, &message) ||
        !translation.drafts.contains(path)) {
      continue;
    }
    Draft& draft = translation.drafts[path];
    const std::pair<std::string, std::string> owner = OwnerOfLine(files.at(path), line);
    message.insert(0, "buildml refuses the translation: ");
    if (owner.first == "jobs" && draft.sources.contains(owner.second)) {
      by_job[{path, owner.second}].push_back(Problem(draft.sources[owner.second], message));
    } else if (Node* on = draft.root.Find("on"); on != nullptr && owner.first == "on") {
      translation.LeaveOut(draft.at, absl::StrCat("on.", owner.second, ": ", message));
      changed |= std::erase_if(on->children,
                               [&](const Node& event) { return event.key == owner.second; }) > 0;
      std::erase_if(draft.root.children, [](const Node& section) {
        return section.key == "on" && section.children.empty();
      });
    }
  }
  for (const auto& [place, problems] : by_job) {
    Node& job = *translation.drafts[place.first].root.Find("jobs")->Find(place.second);
    if (disabled.insert(place).second) {
      Disable(job, problems, translation);
      changed = true;
    } else {
      changed |= std::erase_if(job.children, [](const Node& key) { return key.key == "if"; }) > 0;
    }
  }
  return changed;
}

int CountTodos(const Node& node) {
  int count = node.key == "name" && node.text.starts_with(kTodoMark) ? 1 : 0;
  for (const Node& child : node.children) count += CountTodos(child);
  return count;
}

}  // namespace

absl::StatusOr<Result> Import(const Request& request) {
  Translation translation(request);
  ASSIGN_OR_RETURN(const Value root, translation.Load(request.file));
  if (root.Find("version") != nullptr && root.Find("jobs") != nullptr) {
    return absl::InvalidArgumentError(absl::StrCat(
        request.file, " has \"version\" and \"jobs\", so it is not GitHub's or Buildkite's"));
  }
  if (Get(root, "jobs").is_map()) {
    RETURN_IF_ERROR(TranslateWorkflow(root, translation));
  } else if (root.is_list() || Get(root, "steps").is_list()) {
    RETURN_IF_ERROR(TranslateBuildkite(root, translation));
  } else {
    return absl::InvalidArgumentError(absl::StrCat(
        request.file, " is neither a GitHub Actions workflow, which has a map of \"jobs\", nor a ",
        "Buildkite pipeline, which has a list of \"steps\""));
  }
  Result result;
  result.files[translation.HelperPath()] = std::string(HelperScript());
  const pipeline::FileReader read =
      [&result](const std::string& path) -> absl::StatusOr<std::string> {
    const auto found = result.files.find(path);
    if (found == result.files.end()) return absl::NotFoundError(path + " is not imported");
    return found->second;
  };
  // One error can hide others, so the check is repeated until nothing more can be marked.
  std::set<std::pair<std::string, std::string>> disabled;
  do {
    for (const auto& [path, draft] : translation.drafts) result.files[path] = TextOf(draft);
    result.validity = pipeline::Validate(request.output, read, {}).status();
  } while (MarkRefused(result.validity, result.files, disabled, translation));
  for (const auto& [path, draft] : translation.drafts)
    result.failing_steps += CountTodos(draft.root);
  result.findings.assign(translation.findings.begin(), translation.findings.end());
  result.secrets = std::move(translation.secrets);
  result.grants = std::move(translation.grants);
  return result;
}

std::string RepositoryOfRemote(absl::string_view url) {
  static const LazyRE2 kRemote = {
      R"((?:(?:https?|ssh|git)://[^/]+/|[^/:]+:)([\w.-]+/[\w.-]+?)(?:\.git)?/?\s*)"};
  std::string repository;
  RE2::FullMatch(std::string(url), *kRemote, &repository);
  return repository;
}

}  // namespace buildml::importer
