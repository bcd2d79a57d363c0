#include "common/pipeline/triggers.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/pipeline/definition.h"
#include "common/pipeline/trigger_reader.h"
#include "common/pipeline/yaml.h"

namespace buildml::pipeline {
namespace {

// Each private method says why the event does not pass one part of the filter, or nothing.
class FilterMismatches {
 public:
  FilterMismatches(const Event& event, const EventFilter& filter)
      : event_(event), filter_(filter), where_(absl::StrCat("on.", EventName(event.kind))) {}

  Verdict Judge() const {
    for (const auto part : {&FilterMismatches::Source, &FilterMismatches::Ref,
                            &FilterMismatches::Labels, &FilterMismatches::Paths}) {
      std::string reason = (this->*part)();
      if (reason.empty()) continue;
      return {.reason = std::move(reason), .lacks_label = part == &FilterMismatches::Labels};
    }
    return {.starts = true};
  }

 private:
  std::string Name(const std::optional<NameFilter>& filter, absl::string_view key,
                   absl::string_view noun, absl::string_view name) const {
    if (!filter || filter->Passes(name)) return "";
    return absl::StrCat(noun, " ", Quote(name), filter->ignores ? " matches " : " does not match ",
                        where_, ".", key, filter->ignores ? "-ignore" : "");
  }

  std::string Source() const {
    std::string reason = event_.kind == Event::Kind::kBuildkite
                             ? Name(filter_.types, "events", "event", event_.type)
                             : Name(filter_.types, "types", "type", event_.type);
    if (reason.empty()) reason = Name(filter_.pipelines, "pipelines", "pipeline", event_.pipeline);
    return reason.empty() ? Name(filter_.states, "states", "state", event_.state) : reason;
  }

  // Why the event's ref does not pass, or empty. A filter with only `branches` refuses every tag,
  // and one with only `tags` every branch.
  std::string Ref() const {
    absl::string_view name = event_.ref;
    if (absl::ConsumePrefix(&name, "refs/heads/")) {
      if (filter_.tags && !filter_.branches) return where_ + " is for tags, and this is a branch";
      const bool is_base =
          event_.kind == Event::Kind::kPullRequest || event_.kind == Event::Kind::kMergeGroup;
      return Name(filter_.branches, "branches", is_base ? "base branch" : "branch", name);
    }
    if (absl::ConsumePrefix(&name, "refs/tags/")) {
      if (filter_.branches && !filter_.tags) return where_ + " is for branches, and this is a tag";
      return Name(filter_.tags, "tags", "tag", name);
    }
    if (event_.kind != Event::Kind::kPush && !filter_.branches && !filter_.tags) return "";
    return Quote(name) + " is neither a branch nor a tag";
  }

  std::string Labels() const {
    const std::optional<NameFilter>& wanted = filter_.labels;
    if (!event_.added_label.empty()) {
      if (!wanted) return absl::StrCat("only a label was added, and ", where_, " has no labels");
      return Name(wanted, "labels", "the new label", event_.added_label);
    }
    if (!wanted || wanted->PassesAny(event_.labels)) return "";
    return absl::StrCat("no label of the pull request matches ", where_, ".labels");
  }

  std::string Paths() const {
    const std::optional<NameFilter>& wanted = filter_.paths;
    if (!wanted || event_.ref.starts_with("refs/tags/") || !event_.changed_paths) return "";
    const Event::Paths changed = event_.changed_paths();
    const std::string activity = absl::StrCat("matching the changed files with ", where_, ".paths");
    const WorkLabel label({.activity = activity});
    if (!changed || wanted->PassesAny(*changed)) return "";
    if (wanted->ignores) return absl::StrCat("no file changed outside ", where_, ".paths-ignore");
    return absl::StrCat("no changed file matches ", where_, ".paths");
  }

  const Event& event_;
  const EventFilter& filter_;
  const std::string where_;
};

}  // namespace

absl::StatusOr<Triggers> Triggers::Read(const std::string& path, absl::string_view text,
                                        const Limits& limits) {
  const WorkLabel label({.file = path});
  Diagnostics whole_file;
  const Value root = ReadYaml(text, &path, limits.file_size, whole_file);
  const Value* const written = root.Find("on");
  const Value on = written == nullptr ? Value() : *written;
  if (!CheckIsPipeline(root, path, whole_file) || HoldsUnknown(on)) return whole_file.ToStatus();
  Diagnostics diagnostics;
  Triggers triggers = ReadTriggers(Field(on, "on", diagnostics), /*params=*/nullptr);
  if (const Value* const status_name = root.Find("status_name")) {
    triggers.status_name = ReadStatusName(Field(*status_name, "status_name", diagnostics));
  }
  RETURN_IF_ERROR(diagnostics.ToStatus());
  const Value* const name = root.Find("name");
  triggers.name = ReadName(Field(name == nullptr ? Value() : *name, "name", whole_file), path);
  return triggers;
}

Verdict Triggers::Match(const Event& event) const {
  const auto filter = filters.find(event.kind);
  if (filter == filters.end()) {
    return {.reason = absl::StrCat("it has no on.", EventName(event.kind))};
  }
  return FilterMismatches(event, filter->second).Judge();
}

}  // namespace buildml::pipeline
