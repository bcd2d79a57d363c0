#include "common/pipeline/job_reader.h"

#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "common/base/image_reference.h"
#include "common/base/paths.h"
#include "common/base/status.h"
#include "common/pipeline/resources.h"

namespace buildml::pipeline {
namespace {

constexpr int kMostRetries = 100;
constexpr int kHighestPriority = 1000;
constexpr absl::string_view kDefaultWorkdir = "/workspace";

// Folders of which none may be, or be inside, another.
class Folders {
 public:
  // Reports a collision at `field`.
  void Claim(const std::string& path, const std::string& name, const Field& field) {
    const std::string folder = path + "/";
    // No claimed folder holds another, so only its neighbours in order can collide with it.
    auto other = names_.lower_bound(folder);
    bool collides = other != names_.end() && absl::StartsWith(other->first, folder);
    if (!collides && other != names_.begin()) collides = absl::StartsWith(folder, (--other)->first);
    if (collides) {
      field.Fail(absl::StrCat(Quote(path), " collides with the path of ", Quote(other->second)));
    } else {
      names_[folder] = name;
    }
  }

 private:
  std::map<std::string, std::string> names_;
};

std::string ReadScript(const Field& field, bool required) {
  if (field.value().is_list()) {
    field.Fail("expected one script, found a list; write \"|\" and then a command on each line");
    return "";
  }
  const std::optional<std::string> script = field.Text();
  const bool blank = script ? absl::StripAsciiWhitespace(*script).empty() : !field.present();
  if (required && blank) field.Fail("the script is empty");
  return script.value_or("");
}

absl::StatusOr<std::string> ParseImage(const std::string& text) {
  if (text.empty()) {
    return absl::InvalidArgumentError("it is empty; to run on the host, leave the key out");
  }
  RETURN_IF_ERROR(ImageReference::Parse(text).status());
  return text;
}

bool CheckVariableName(const Field::Entry& entry) {
  const std::string& name = entry.key;
  const auto in_name = [](char c) { return absl::ascii_isalnum(c) || c == '_'; };
  absl::string_view problem;
  if (name.empty() || absl::ascii_isdigit(name[0]) || !std::ranges::all_of(name, in_name)) {
    problem = " is not a variable name; use letters, digits and \"_\", and start with no digit";
  } else if (absl::StartsWith(name, "BUILDML_")) {
    problem = " is reserved: buildml sets the BUILDML_ variables";
  }
  if (!problem.empty()) {
    entry.field.diagnostics().Add(entry.at, absl::StrCat("env: ", Quote(name), problem));
  }
  return problem.empty();
}

void ReadEnvironment(const Field& shared, const Record& record, Job& job) {
  std::set<std::string> declared;
  bool all_known = true;
  for (const Field& env : {shared, record["env"]}) {
    all_known = all_known && (!env.present() || env.value().is_map());
    for (const Field::Entry& entry : env.Entries()) {
      declared.insert(entry.key);
      if (!CheckVariableName(entry)) continue;
      if (auto text = entry.field.Text()) job.env[entry.key] = *std::move(text);
    }
  }
  std::vector<std::string> candidates;
  for (const Field& item : record["unkeyed"].Items()) {
    const std::optional<std::string> name = item.Text();
    if (!name || !all_known) continue;
    if (job.env.contains(*name)) job.unkeyed.insert(*name);
    if (!declared.contains(*name)) {
      if (candidates.empty()) candidates.assign(declared.begin(), declared.end());
      item.Fail(absl::StrCat(Quote(*name), " is not a variable in env",
                             item.diagnostics().Suggest(*name, candidates)));
    }
  }
}

absl::StatusOr<absl::Duration> ParseTimeout(absl::string_view text) {
  ASSIGN_OR_RETURN(const absl::Duration timeout, ParseDuration(text));
  if (timeout > absl::ZeroDuration()) return timeout;
  return absl::InvalidArgumentError("it must be longer than 0");
}

Retry ReadRetry(const Field& field) {
  const Record record = field.As(kRetryKeys);
  Retry retry;
  for (const auto& [key, count] :
       {std::pair("script", &retry.script), std::pair("out_of_memory", &retry.out_of_memory),
        std::pair("agent_lost", &retry.agent_lost), std::pair("host_fault", &retry.host_fault),
        std::pair("time_limit", &retry.time_limit)}) {
    *count = record[key].Int(0, kMostRetries).value_or(*count);
  }
  return retry;
}

absl::StatusOr<bool> ParseSubmodules(absl::string_view text) {
  if (text == "recursive") return true;
  if (absl::StatusOr<bool> truth = ParseBool(text); truth.ok()) return truth;
  return absl::InvalidArgumentError(absl::StrCat(Quote(text), " is not recursive or false"));
}

absl::StatusOr<std::string> ParseCheckoutPath(absl::string_view text) {
  ASSIGN_OR_RETURN(std::string path, CleanRelativePath(text));
  if (path.empty()) return absl::InvalidArgumentError("name a folder inside the workspace");
  if (absl::StrContains(absl::StrCat("/", absl::AsciiStrToLower(path), "/"), "/.git/")) {
    return absl::InvalidArgumentError(absl::StrCat(Quote(text), " is inside a .git folder"));
  }
  return path;
}

std::vector<ExtraCheckout> ReadCheckouts(const Field& field) {
  std::vector<ExtraCheckout> checkouts;
  Folders folders;
  for (const Field::Entry& entry : field.Entries()) {
    const Record record = entry.field.As(kCheckoutKeys);
    const Value* condition = entry.field.value().Find("if");
    if (!entry.CheckName() || !entry.field.value().is_map()) continue;
    if (condition != nullptr && !condition->truthy()) continue;
    const Field path = record["path"];
    const Field ref = record["ref"];
    const bool empty_ref = ref.value().is_text() && ref.value().text().empty();
    const ExtraCheckout& checkout = checkouts.emplace_back(ExtraCheckout{
        .name = entry.key,
        .repo = record.Required("repo").Parse(ParseArgument).value_or(""),
        .ref = empty_ref ? "" : ref.Parse(ParseArgument).value_or(""),
        .path = path.present() ? path.Parse(ParseCheckoutPath).value_or("") : entry.key});
    // Two checkouts may share a path under conditions that exclude each other.
    if (!checkout.path.empty() && (condition == nullptr || !condition->is_unknown())) {
      folders.Claim(checkout.path, entry.key, entry.field);
    }
  }
  return checkouts;
}

std::map<std::string, std::string> ReadCaches(const Field& field, bool on_host,
                                              const Container& container) {
  const std::string workdir =
      container.workdir.empty() ? std::string(kDefaultWorkdir) : container.workdir;
  std::map<std::string, std::string> caches;
  Folders folders;
  for (const Field::Entry& entry : field.Entries()) {
    const std::optional<std::string> path = entry.field.Parse(ParseMountPoint);
    if (!entry.CheckName() || !path) continue;
    const bool absolute = absl::StartsWith(*path, "/");
    if (absolute && on_host) {
      entry.field.Fail("a job without an image keeps caches in its workspace; use a relative path");
    } else if (absolute && absl::StartsWith(workdir + "/", *path + "/")) {
      entry.field.Fail(absl::StrCat(Quote(*path), " would cover the workspace, ", workdir));
    } else {
      folders.Claim(absolute ? *path : absl::StrCat(workdir, "/", *path), entry.key, entry.field);
      caches[entry.key] = *path;
    }
  }
  return caches;
}

Bytes ReadMemoryPerJob(const Field& parallelism, Bytes memory) {
  const Field field = parallelism.As(kParallelismKeys).Required("memory_per_job");
  const std::optional<Bytes> each = field.Parse(ParseBytes);
  if (!each) return {};
  if (*each == Bytes()) {
    field.Fail("it must be more than 0");
  } else if (memory != Bytes() && *each > memory) {
    field.Fail(
        absl::StrCat(FormatBytes(*each), " is more than runs_on.memory, ", FormatBytes(memory)));
  }
  return *each;
}

}  // namespace

Job ReadJob(const JobValues& values, Diagnostics& diagnostics) {
  const Record record(Field(values.settings, "", diagnostics), kJobKeys);
  const bool on_host = !record["image"].present();
  Job job;
  job.script = ReadScript(Field(values.script, "run", diagnostics), /*required=*/true);
  job.finally_script =
      ReadScript(Field(values.finally_script, "finally", diagnostics), /*required=*/false);
  job.image = record["image"].Parse(ParseImage);
  const Field container = record["container"];
  job.container = ReadContainer(container);
  if (on_host && container.value().is_map()) container.Fail("it needs \"image\" beside it");
  job.runs_on = ReadRunsOn(record["runs_on"]);
  ReadEnvironment(Field(values.pipeline_env, "env", diagnostics), record, job);
  job.timeout = record["timeout"].Parse(ParseTimeout).value_or(job.timeout);
  job.priority = record["priority"].Int(-kHighestPriority, kHighestPriority).value_or(0);
  job.retry = ReadRetry(record["retry"]);
  if (const Field sources = record["sources"]; sources.present()) {
    job.sources = ReadPatterns(sources, &job.source_locations);
  }
  job.submodules = record["submodules"].Parse(ParseSubmodules).value_or(false);
  job.checkouts = ReadCheckouts(record["checkouts"]);
  job.cache = record["cache"].Bool().value_or(!on_host);
  job.caches = ReadCaches(record["caches"], on_host, job.container);
  job.outputs = ReadPatterns(record["outputs"]);
  job.memory_per_job = ReadMemoryPerJob(record["parallelism"], job.runs_on.memory);
  return job;
}

std::vector<std::string> ReadPatterns(const Field& field, std::vector<std::string>* locations) {
  std::vector<std::string> patterns;
  const std::vector<Field> items = field.Items();
  size_t exclusions = 0;
  for (const Field& item : items) {
    const std::optional<PathPattern> pattern = item.Parse(PathPattern::Parse);
    if (!pattern) continue;
    if (absl::StrContains(pattern->text(), '\n')) {
      item.Fail("a pattern cannot span lines; write a list, with a pattern in each item");
    }
    if (pattern->excludes()) ++exclusions;
    patterns.push_back(pattern->text());
    if (locations != nullptr) locations->push_back(item.value().at().ToString());
  }
  if (!items.empty() && exclusions == items.size()) {
    field.Fail("exclusions alone select nothing; put a pattern such as \"**\" before them");
  }
  return patterns;
}

}  // namespace buildml::pipeline
