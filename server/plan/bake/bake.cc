#include "server/plan/bake/bake.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "common/base/file.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/base/work_budget.h"
#include "common/registry/attributes.h"
#include "server/plan/bake/buildx.h"
#include "server/plan/bake/entries.h"
#include "server/plan/bake/exports.h"

namespace buildml::server {
namespace {

using Json = nlohmann::json;
using Strings = std::vector<std::string>;

constexpr size_t kMostTargets = 1000;

// Removes a member and gives it; null if there is none.
Json Take(Json& object, const char* key) {
  Json value = std::move(object[key]);
  object.erase(key);
  return value;
}

// Entries are text in older versions of buildx and objects in newer ones. Text without "=" is
// short for `type` with the text as its `key`.
std::vector<Attributes> Entries(const Json& list, const char* type = "", const char* key = "") {
  std::vector<Attributes> entries;
  for (const Json& item : list) {
    WorkBudget::Checkpoint();
    if (item.is_object()) {
      Attributes& entry = entries.emplace_back();
      for (const auto& [name, value] : item.items()) {
        entry[name] = value.is_string() ? value.get<std::string>() : value.dump();
      }
    } else if (const auto text = item.get<std::string>(); absl::StrContains(text, '=')) {
      entries.push_back(registry::ParseAttributes(text));
    } else if (!text.empty()) {
      for (const std::string& field : registry::SplitFields(text)) {
        entries.push_back({{"type", type}, {key, field}});
      }
    }
  }
  return entries;
}

Strings Texts(const Json& list) {
  Strings texts;
  for (const Json& item : list) texts.push_back(item.get<std::string>());
  std::erase(texts, "");
  return texts;
}

// Removes kProbeArgument from the targets. If its value shows that this buildx escapes "${" and
// "%{" when it prints, undoes that escaping.
void Unescape(Json& targets) {
  bool escaped = false;
  for (Json& target : targets) {
    if (target.contains("args")) escaped |= Take(target["args"], kProbeArgument) == "$${";
  }
  if (!escaped) return;
  for (Json& target : targets) {
    for (const char* key : {"annotations", "args", "dockerfile-inline", "labels"}) {
      if (!target.contains(key)) continue;
      for (Json& text : target[key]) {
        if (!text.is_string()) continue;
        text = absl::StrReplaceAll(text.get<std::string>(), {{"$${", "${"}, {"%%{", "%{"}});
      }
    }
  }
}

// The targets that are in the list only because others build on them.
std::set<std::string> OnlyLinked(const Json& targets, const Json& groups, Strings wanted) {
  std::set<std::string> linked;
  for (const Json& target : targets) {
    for (const std::string& source : Texts(target.value("contexts", Json()))) {
      if (source.starts_with("target:")) linked.insert(source.substr(source.find(':') + 1));
    }
  }
  if (wanted.empty()) wanted = {"default"};
  for (std::set<std::string> seen; !wanted.empty();) {
    WorkBudget::Checkpoint();
    const std::string name = absl::StrReplaceAll(wanted.back(), {{".", "_"}});
    wanted.pop_back();
    if (!seen.insert(name).second) continue;
    linked.erase(name);
    if (!groups.contains(name)) continue;
    for (const Json& member : groups[name].value("targets", Json())) wanted.push_back(member);
  }
  return linked;
}

absl::Status CheckAttributes(const Json& target) {
  const Strings safe = absl::StrSplit(
      "annotations args attest cache-from cache-to call context contexts description dockerfile "
      "dockerfile-inline extra-hosts labels no-cache no-cache-filter output platforms policy pull "
      "resources secret shm-size tags target ulimits",
      ' ');
  if (const std::string network = target.value("network", "");
      !network.empty() && network != "default" && network != "none") {
    return Refusal("the network ", Quote(network), " is refused: steps stay off the host's own");
  }
  for (const auto& [key, value] : target.items()) {
    if (value.empty() || key == "network") continue;
    if (key == "ssh") return Refusal(kNoSsh);
    if (key == "entitlements") {
      return Refusal("\"entitlements\" are refused: they would let steps out of their sandbox");
    }
    if (std::ranges::find(safe, key) == safe.end()) {
      return Refusal(Quote(key), " is refused: buildml does not know it to be safe");
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> ContextPath(const std::string& source) {
  if (source.starts_with("oci-layout://")) {
    return Refusal("an oci-layout context is refused; push the image and use docker-image://");
  }
  ASSIGN_OR_RETURN(std::string path, WorkspacePath(source));
  // Refuses a colon before the first slash, since buildx reads "KIND:REST" as another kind of
  // source.
  if (path.find(':') < path.find('/')) return Refusal(Quote(source), " is not a folder's path");
  return path;
}

absl::Status CleanPaths(Json& target) {
  const absl::StatusOr<std::string> context = ContextPath(target.value("context", "."));
  if (!context.ok()) return Annotate(context.status(), "context");
  target["context"] = *context;
  const absl::StatusOr<std::string> file =
      WorkspacePath(target.value("dockerfile", "Dockerfile"), *context);
  if (!file.ok()) return Annotate(file.status(), "dockerfile");
  const std::string from_context = Path(*file).lexically_relative(*context);
  // Checks the path again, since once it is relative to the context it may look like a URL or like
  // "-".
  RETURN_IF_ERROR(WorkspacePath(absl::StrReplaceAll(from_context, {{"../", ""}})).status());
  target["dockerfile"] = from_context;

  if (!target.contains("contexts")) return absl::OkStatus();
  for (const auto& [name, value] : target["contexts"].items()) {
    if (name == kInputsContext) return Refusal("the context ", Quote(name), " is buildml's own");
    const auto source = value.get<std::string>();
    if (source.starts_with("target:") || source.starts_with("docker-image://")) continue;
    const absl::StatusOr<std::string> path = ContextPath(source);
    if (!path.ok()) return Annotate(path.status(), "context " + Quote(name));
    value = *path;
  }
  return absl::OkStatus();
}

std::string Offer(const std::string& id, const pipeline::Secret& secret) {
  if (secret.file.empty()) return registry::FormatAttributes({{"id", id}, {"env", secret.name}});
  return registry::FormatAttributes({{"id", id}, {"src", secret.file}});
}

absl::StatusOr<Strings> CleanSecrets(const Json& list, const pipeline::Job& job,
                                     Strings& warnings) {
  Strings secrets;
  for (Attributes& entry : Entries(list)) {
    WorkBudget::Checkpoint();
    const std::string id = entry["id"];
    std::string source = entry.contains("source") ? entry["source"] : entry["src"];
    std::string variable = entry["env"];
    if (entry["type"] == "env" && variable.empty()) variable = std::exchange(source, "");
    if (variable.empty() && !source.empty()) {
      ASSIGN_OR_RETURN(const std::string path, SecretSource(source, job));
      secrets.push_back(Offer(id, {.file = path}));
      continue;
    }
    if (variable.empty()) variable = id;
    if (const auto secret = std::ranges::find(job.secrets, variable, &pipeline::Secret::name);
        secret != job.secrets.end()) {
      secrets.push_back(Offer(id, *secret));
    } else if (job.env.contains(variable)) {
      secrets.push_back(Offer(id, {.name = variable}));
    } else {
      warnings.push_back(absl::StrCat("the secret ", Quote(id), " is left out: ", Quote(variable),
                                      " is not among the job's \"secrets\""));
    }
  }
  return secrets;
}

// Checks each policy's files, and rewrites the policy in the text form of the --policy flag,
// because buildx cannot read back the form that it prints.
absl::StatusOr<Strings> CleanPolicies(const Json& list, const std::string& context) {
  Strings policies;
  for (Json policy : list) {
    Strings fields;
    for (const Json& file : policy.value("Files", Json())) {
      const std::string name = file.at("Filename");
      RETURN_IF_ERROR(Annotate(WorkspacePath(name, context).status(), "policy"));
      fields.push_back(registry::FormatAttributes({{"filename", name}}));
    }
    // Unless it is strict, a BuildKit that is too old for policies builds without it.
    if (!fields.empty() && policy["Strict"].is_null()) policy["Strict"] = true;
    for (const auto& [member, key] :
         {std::pair("Reset", "reset"), std::pair("Disabled", "disabled"),
          std::pair("Strict", "strict"), std::pair("LogLevel", "log-level")}) {
      const Json value = policy.value(member, Json());
      if (value.is_null()) continue;
      fields.push_back(
          absl::StrCat(key, "=", value.is_string() ? value.get<std::string>() : value.dump()));
    }
    policies.push_back(absl::StrJoin(fields, ","));
  }
  return policies;
}

Strings Platforms(const Json& list) {
  std::set<std::string> platforms;
  for (const std::string& text : Texts(list)) {
    for (std::string& platform : registry::SplitFields(text)) platforms.insert(std::move(platform));
  }
  return {platforms.begin(), platforms.end()};
}

absl::StatusOr<EvaluatedTarget> ReadTarget(Json target, const pipeline::Job& job,
                                           Strings& warnings) {
  RETURN_IF_ERROR(CheckAttributes(target));
  RETURN_IF_ERROR(CleanPaths(target));
  EvaluatedTarget evaluated;
  if (target.value("call", "") == "build") target.erase("call");
  evaluated.call = target.value("call", "");
  if (!evaluated.call.empty()) {
    for (const char* key : {"tags", "output", "cache-to"}) target.erase(key);
  }
  if (!Take(target, "resources").empty()) {
    warnings.emplace_back(R"("resources" is left out: steps are held to the job's "runs_on")");
  }
  ASSIGN_OR_RETURN(target["policy"], CleanPolicies(Take(target, "policy"), target["context"]));
  const Strings tags = Texts(Take(target, "tags"));
  RETURN_IF_ERROR(
      SetOutputs(tags, Entries(Take(target, "output"), "local", "dest"), evaluated, warnings));
  const std::vector<Attributes> imports = Entries(Take(target, "cache-from"), "registry", "ref");
  SetCaches(imports, Entries(Take(target, "cache-to"), "registry", "ref"), evaluated.target,
            warnings);
  ASSIGN_OR_RETURN(target["secret"], CleanSecrets(Take(target, "secret"), job, warnings));
  // Turns attestations that are objects into text, since the agent's buildx may take only text.
  for (Json& attest : target["attest"]) {
    if (attest.is_object()) attest = registry::FormatAttributes(Entries(Json::array({attest}))[0]);
  }
  evaluated.platforms = Platforms(target["platforms"]);
  target["platforms"] = evaluated.platforms;
  Json definition = Json::object();
  for (const auto& [key, value] : target.items()) {
    if (!value.empty() && key != "description") definition[key] = value;
  }
  evaluated.target.set_definition(definition.dump());
  return evaluated;
}

// The bake target that is equivalent to the job's plain Dockerfile.
Json DockerfileTarget(const pipeline::Job& job, const pipeline::Bake& bake) {
  Json target = {{"context", bake.context.empty() ? "." : bake.context},
                 {"args", bake.vars},
                 {"platforms", bake.platforms},
                 {"tags", bake.tags}};
  if (!bake.dockerfile.empty()) target["dockerfile"] = "cwd://" + bake.dockerfile;
  if (!bake.stage.empty()) target["target"] = bake.stage;
  if (!bake.tags.empty()) {
    target["output"].push_back("type=registry");
  } else if (!bake.repository.empty()) {
    target["output"].push_back("type=registry,push-by-digest=true,name=" + bake.repository);
  }
  if (!bake.output.empty()) {
    target["output"].push_back(
        registry::FormatAttributes({{"type", "local"}, {"dest", bake.output}}));
  }
  std::set<std::string> ids;
  for (const pipeline::Secret& secret : job.secrets) {
    if (ids.insert(secret.name).second) target["secret"].push_back("id=" + secret.name);
  }
  return target;
}

absl::StatusOr<Json> FileTargets(const std::string& printed, const pipeline::Bake& bake) {
  Json all = Json::parse(printed);
  Json targets = Take(all, "target");
  if (targets.empty()) return Refusal("the bake files give no target to build");
  if (targets.size() > kMostTargets) {
    return Refusal("the bake files give more than ", kMostTargets, " targets");
  }
  Unescape(targets);
  for (const std::string& name : OnlyLinked(targets, all["group"], bake.targets)) {
    targets.at(name).erase("tags");
    targets.at(name).erase("output");
  }
  return targets;
}

absl::Status CheckNoCallIsIgnored(const PrintedBake& printed) {
  if (printed.ignored_calls_json.empty()) return absl::OkStatus();
  const Json all = Json::parse(printed.ignored_calls_json);
  for (const auto& [name, target] : all.at("target").items()) {
    WorkBudget::Checkpoint();
    const std::string call = target.value("target", "");
    if (call.empty() || call == "build") continue;
    return Refusal("target ", Quote(name), ": the server's buildx is too old for \"call\", and ",
                   "would build it in place of ", Quote(call));
  }
  return absl::OkStatus();
}

absl::StatusOr<Evaluation> Evaluate(const pipeline::Job& job, const pipeline::FileReader& read,
                                    const std::string& buildx) {
  BUILDML_CHECK(job.bake.has_value());
  Evaluation evaluation;
  Json targets;
  if (job.bake->files.empty()) {
    targets["image"] = DockerfileTarget(job, *job.bake);
  } else {
    ASSIGN_OR_RETURN(const PrintedBake printed, PrintBake(job, read, buildx));
    ASSIGN_OR_RETURN(targets, FileTargets(printed.json, *job.bake));
    RETURN_IF_ERROR(CheckNoCallIsIgnored(printed));
    evaluation.warnings = printed.warnings;
    evaluation.aliased_variables = printed.aliased;
  }
  std::map<std::string, std::string> writers;
  for (const auto& [name, target] : targets.items()) {
    WorkBudget::Checkpoint();
    const std::string label = "target " + Quote(name);
    Strings warnings;
    absl::StatusOr<EvaluatedTarget> evaluated = ReadTarget(target, job, warnings);
    if (!evaluated.ok()) return Annotate(evaluated.status(), label);
    for (const std::string& warning : warnings) {
      WorkBudget::Checkpoint();
      evaluation.warnings.push_back(absl::StrCat(label, ": ", warning));
    }
    for (const std::string& tag : evaluated->tags) {
      WorkBudget::Checkpoint();
      const auto [writer, is_new] = writers.try_emplace(tag, label);
      if (!is_new)
        return Refusal(writer->second, " and ", label, " would both write the tag ", tag);
    }
    evaluated->target.set_name(name);
    evaluation.targets.push_back(*std::move(evaluated));
  }
  return evaluation;
}

}  // namespace

absl::StatusOr<Evaluation> EvaluateBake(const pipeline::Job& job, const pipeline::FileReader& read,
                                        const std::string& buildx) {
  try {
    return Evaluate(job, read, buildx);
  } catch (const Json::exception& error) {
    return absl::FailedPreconditionError("buildx printed something other than bake targets: " +
                                         Quote(error.what()));
  }
}

}  // namespace buildml::server
