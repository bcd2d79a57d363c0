#include "common/pipeline/expression_names.h"

#include <algorithm>
#include <string>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "common/base/text.h"

namespace buildml::pipeline {
namespace {

struct ContextSyntax {
  absl::string_view name;
  absl::string_view properties;  // Separated by spaces; empty if the pipeline chooses the names.
};

// The syntax of each context, in the order of the enum Context.
constexpr std::array<ContextSyntax, 10> kContexts = {{
    {"matrix", ""},
    {"params", ""},
    {"needs", ""},
    {"event",
     "name number fork actor labels action base_ref head_ref title before cron type pipeline state "
     "url head_sha base_sha prerelease release_id upload_url values"},
    {"job", "name"},
    {"run", "id number attempt url date"},
    {"git", "commit commit_time ref branch tag parent merge_base branch_slug describe"},
    {"steps", ""},
    {"env", ""},
    {"secrets", ""},
}};

constexpr std::array<FunctionSyntax, 12> kFunctions = {{
    {"format", Operation::kFormat, 1, kMostTerms, "format('{0}-{1}', A, B)"},
    {"contains", Operation::kContains, 2, 2, "contains(TEXT_OR_LIST, PART)"},
    {"startsWith", Operation::kStartsWith, 2, 2, "startsWith(TEXT, PREFIX)"},
    {"endsWith", Operation::kEndsWith, 2, 2, "endsWith(TEXT, SUFFIX)"},
    {"date", Operation::kDate, 1, 2, "date('%Y%m%d') or date('%Y%m%d', TIME)"},
    {"digest", Operation::kDigest, 1, kMostTerms, "digest(TEXT, ...)"},
    {"hashFiles", Operation::kHashFiles, 1, kMostTerms, "hashFiles(PATTERN, ...)"},
    {"join", Operation::kJoin, 1, 2, "join(LIST) or join(LIST, SEPARATOR)"},
    {"replace", Operation::kReplace, 3, 3, "replace(TEXT, PART, REPLACEMENT)"},
    {"fromJSON", Operation::kFromJson, 1, 1, "fromJSON(TEXT)"},
    {"toJSON", Operation::kToJson, 1, 1, "toJSON(VALUE)"},
    {"case", Operation::kCase, 3, kMostTerms, "case(CONDITION, VALUE, ..., DEFAULT)"},
}};

constexpr std::array<FunctionSyntax, 4> kStatusFunctions = {{
    {"always", Operation::kAlways, 0, 0, "always()"},
    {"success", Operation::kSuccess, 0, 0, "success()"},
    {"failure", Operation::kFailure, 0, 0, "failure()"},
    {"cancelled", Operation::kCancelled, 0, 0, "cancelled()"},
}};

// The function or status function that `matches`, or null.
template <typename Predicate>
const FunctionSyntax* FindFunction(Predicate matches) {
  const auto* found = std::ranges::find_if(kFunctions, matches);
  if (found != kFunctions.end()) return found;
  found = std::ranges::find_if(kStatusFunctions, matches);
  return found == kStatusFunctions.end() ? nullptr : found;
}

template <typename Table>
std::vector<std::string> Names(const Table& table) {
  std::vector<std::string> names;
  names.reserve(table.size());
  for (const auto& row : table) names.emplace_back(row.name);
  return names;
}

std::string SuggestOrList(absl::string_view word, const std::vector<std::string>& names) {
  const std::string suggestion = DidYouMean(word, names);
  return suggestion.empty() ? absl::StrCat("; use one of ", absl::StrJoin(names, ", "))
                            : suggestion;
}

std::string ContextHint(absl::string_view name) {
  if (name == "github") return "; use git, run or event";
  if (name == "inputs") return "; use params";
  if (name == "jobs") return "; use needs";
  return SuggestOrList(name, Names(kContexts));
}

absl::Status CheckPath(const Reference& reference) {
  const std::vector<std::string>& path = reference.path;
  const ContextSyntax& context = kContexts[static_cast<size_t>(reference.context)];
  if (reference.context == Context::kMatrix || reference.is_partial()) return absl::OkStatus();
  if (reference.context == Context::kSteps) {
    if ((path.size() == 2 && (path[1] == "outcome" || path[1] == "conclusion")) ||
        (path.size() == 3 && path[1] == "outputs")) {
      return absl::OkStatus();
    }
    return Wrong(Quote(reference.Spelling()),
                 " is not a value; write steps.ID.outputs.NAME, steps.ID.outcome or "
                 "steps.ID.conclusion");
  }
  if (path.empty())
    return Wrong("\"", context.name, "\" needs a property: ", context.name, ".NAME");
  if (reference.context == Context::kNeeds) {
    if ((path.size() == 2 && (path[1] == "result" || path[1] == "image" || path[1] == "images")) ||
        (path.size() == 3 && (path[1] == "outputs" || path[1] == "images"))) {
      return absl::OkStatus();
    }
    return Wrong(Quote(reference.Spelling()),
                 " is not a value; write needs.JOB.outputs.NAME, needs.JOB.images.NAME, "
                 "needs.JOB.image or needs.JOB.result");
  }
  if (reference.context == Context::kEvent && path[0] == "values") {
    if (path.size() == 2) return absl::OkStatus();
    return Wrong(Quote(reference.Spelling()), " is not a value; write event.values.NAME");
  }
  if (!context.properties.empty()) {
    const std::vector<std::string> known = absl::StrSplit(context.properties, ' ');
    if (std::ranges::find(known, path[0]) == known.end()) {
      return Wrong(context.name, " has no property ", Quote(path[0]),
                   SuggestOrList(path[0], known));
    }
  }
  if (path.size() > 1) return Wrong(reference.Spelling(1), " has no property ", Quote(path[1]));
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<const FunctionSyntax*> FunctionNamed(absl::string_view name) {
  const FunctionSyntax* function = FindFunction(
      [name](const FunctionSyntax& row) { return absl::EqualsIgnoreCase(row.name, name); });
  if (function != nullptr) return function;
  std::vector<std::string> names = Names(kFunctions);
  for (const FunctionSyntax& status : kStatusFunctions) names.emplace_back(status.name);
  return Wrong("unknown function ", Quote(name), SuggestOrList(name, names));
}

absl::StatusOr<Context> ContextNamed(absl::string_view name) {
  const auto* context = std::ranges::find(kContexts, name, &ContextSyntax::name);
  if (context == kContexts.end()) return Wrong("unknown context ", Quote(name), ContextHint(name));
  return static_cast<Context>(context - kContexts.begin());
}

std::string Reference::Spelling(size_t length) const {
  std::string spelling(kContexts[static_cast<size_t>(context)].name);
  for (size_t i = 0; i < std::min(length, path.size()); ++i) {
    absl::StrAppend(&spelling, ".", path[i]);
  }
  return spelling;
}

bool Reference::is_partial() const {
  if (context == Context::kParams) return path.empty();
  if (context == Context::kEvent) return path.size() == 1 && path[0] == "values";
  return context == Context::kNeeds &&
         (path.size() < 2 || (path.size() == 2 && path[1] == "outputs"));
}

absl::Status Reference::Check() const { return CheckPath(*this); }

absl::string_view NameOf(Operation operation) {
  if (operation == Operation::kAnd) return "&&";
  if (operation == Operation::kOr) return "||";
  if (operation == Operation::kEqual) return "==";
  for (const auto& [sign, ordering] : kOrderings) {
    if (ordering == operation) return sign;
  }
  const FunctionSyntax* function =
      FindFunction([operation](const FunctionSyntax& row) { return row.operation == operation; });
  return function == nullptr ? "" : function->name;
}

bool IsStatusFunction(Operation operation) {
  return std::ranges::count(kStatusFunctions, operation, &FunctionSyntax::operation) > 0;
}

}  // namespace buildml::pipeline
