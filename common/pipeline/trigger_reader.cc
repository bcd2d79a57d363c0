#include "common/pipeline/trigger_reader.h"

#include <algorithm>
#include <array>
#include <set>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "common/base/status.h"
#include "common/base/text.h"

namespace buildml::pipeline {
namespace {

constexpr size_t kMostFilterPatterns = 500;
constexpr size_t kMostSchedules = 100;
// Leaves room for an event and a ref within the 255 characters that GitHub and GitLab take.
constexpr size_t kLongestStatusName = 100;

struct EventKeys {
  Event::Kind kind;
  const KeyTable* table;
};

constexpr std::array<EventKeys, 6> kEventKeys = {{{Event::Kind::kPush, &kPushKeys},
                                                  {Event::Kind::kPullRequest, &kPullRequestKeys},
                                                  {Event::Kind::kMergeGroup, &kMergeGroupKeys},
                                                  {Event::Kind::kRelease, &kReleaseKeys},
                                                  {Event::Kind::kBuildkite, &kBuildkiteKeys},
                                                  {Event::Kind::kExternal, &kExternalKeys}}};

NameFilter ReadNameFilter(const Field& field, bool ignores, bool of_refs) {
  NameFilter filter{.ignores = ignores};
  const std::vector<Field> items = field.Items();
  if (items.size() > kMostFilterPatterns) {
    field.Fail(absl::StrCat("a filter is limited to ", kMostFilterPatterns, " patterns"));
    return filter;
  }
  for (const Field& item : items) {
    const std::string& text = item.value().text();
    if (of_refs && (text.starts_with("refs/heads/") || text.starts_with("refs/tags/"))) {
      item.Fail(absl::StrCat(Quote(text), " is a full ref; patterns match the short name"));
    }
    if (auto pattern = item.Parse(NamePattern::Parse))
      filter.patterns.push_back(*std::move(pattern));
  }
  if (!items.empty() && filter.patterns.size() == items.size() &&
      std::ranges::all_of(filter.patterns, &NamePattern::excludes)) {
    field.Fail("exclusions alone select nothing; put a pattern such as \"**\" before them");
  }
  return filter;
}

// Reads the filter under `key` or its "-ignore" form. Returns nullopt if neither is written, or
// `table` lacks `key`.
std::optional<NameFilter> ReadFilterKey(const Record& record, const KeyTable& table,
                                        const std::string& key) {
  if (!table.Has(key)) return std::nullopt;
  const bool of_refs = key == "branches" || key == "tags";
  const std::string ignore = key + "-ignore";
  if (table.Has(ignore) && record[ignore].present()) {
    if (record[key].present()) {
      record[ignore].Fail(
          absl::StrCat("it cannot be beside ", Quote(key), "; exclude there, with \"!PATTERN\""));
    }
    return ReadNameFilter(record[ignore], /*ignores=*/true, of_refs);
  }
  if (!record[key].present()) return std::nullopt;
  return ReadNameFilter(record[key], /*ignores=*/false, of_refs);
}

NameFilter Exactly(absl::string_view name) {
  absl::StatusOr<NamePattern> pattern = NamePattern::Parse(name);
  BUILDML_CHECK(pattern.ok());
  return {.patterns = {*std::move(pattern)}};
}

// Reads `types` where it is a list of a forge's `actions`. The first of those is the default.
NameFilter ReadActions(const Field& field, const std::vector<std::string>& actions) {
  if (!field.present()) return Exactly(actions.front());
  const std::vector<Field> items = field.Items();
  if (items.empty()) field.Fail("name at least one, or leave the key out");
  NameFilter filter;
  for (const Field& item : items) {
    if (const auto action = item.OneOf(actions)) {
      filter.patterns.push_back(Exactly(*action).patterns.front());
    }
  }
  return filter;
}

std::optional<NameFilter> ReadTypes(const Record& record, const EventKeys& keys) {
  if (keys.kind == Event::Kind::kMergeGroup)
    return ReadActions(record["types"], {"checks_requested"});
  if (keys.kind == Event::Kind::kRelease) {
    return ReadActions(record["types"], {"published", "created", "released", "prereleased",
                                         "edited", "unpublished", "deleted"});
  }
  return ReadFilterKey(record, *keys.table,
                       keys.kind == Event::Kind::kBuildkite ? "events" : "types");
}

EventFilter ReadEventFilter(const Record& record, const EventKeys& keys) {
  const auto read = [&](const char* key) { return ReadFilterKey(record, *keys.table, key); };
  const bool is_buildkite = keys.kind == Event::Kind::kBuildkite;
  EventFilter filter = {.branches = read("branches"),
                        .tags = read("tags"),
                        .paths = read("paths"),
                        .labels = read("labels"),
                        .types = ReadTypes(record, keys),
                        .pipelines = read("pipelines"),
                        .states = read("states")};
  if (is_buildkite && !filter.types) {
    filter.types = Exactly("build.finished");
    if (!filter.states) filter.states = Exactly("passed");
  }
  return filter;
}

absl::StatusOr<std::string> ParseScheduleBranch(const std::string& text) {
  if (!text.empty() && Printable(text) == text && !text.starts_with("refs/") &&
      !absl::StrContains(text, "..") && text.find_first_of(" *?[\\~^:") == std::string::npos) {
    return text;
  }
  return Refuse(text, "is not the short name of one branch");
}

std::vector<Schedule> ReadSchedules(const Field& field, const Params* params) {
  std::vector<Schedule> schedules;
  const std::vector<Field> items = field.Items();
  if (items.empty() || items.size() > kMostSchedules) {
    field.Fail(absl::StrCat("it needs 1 to ", kMostSchedules, " of {cron: \"0 8 * * *\"}"));
    return schedules;
  }
  for (const Field& item : items) {
    const Record record = item.As(kScheduleKeys);
    std::optional<Cron> cron = record.Required("cron").Parse(Cron::Parse);
    std::string branch = record["branch"].Parse(ParseScheduleBranch).value_or("");
    const bool skip_unchanged = record["skip_unchanged"].Bool().value_or(false);
    std::map<std::string, std::string> given;
    for (const Field::Entry& entry : record["params"].Entries()) {
      if (auto text = entry.field.Text()) given[entry.key] = *std::move(text);
    }
    if (params != nullptr) {
      SubmittedArguments(*params, given, /*complete=*/false, record["params"].value().at(),
                         field.diagnostics());
    }
    if (!cron) continue;
    schedules.push_back({*std::move(cron), std::move(branch), skip_unchanged, std::move(given)});
  }
  return schedules;
}

absl::StatusOr<std::string> ParseStatusName(const std::string& text) {
  if (text.empty() || text.size() > kLongestStatusName ||
      absl::StripAsciiWhitespace(text) != text || !std::ranges::all_of(text, absl::ascii_isprint)) {
    return Refuse(text, absl::StrCat("is not 1 to ", kLongestStatusName,
                                     " printable ASCII characters with no space at either end"));
  }
  if (text.find_first_of("()") != std::string::npos) {
    return Refuse(text, "has parentheses, which are kept for the event that the server adds");
  }
  return text;
}

// "on: push" and "on: [push, pull_request]" as the map that they are short for.
Field AsMapOfEvents(const Field& on) {
  if (on.value().is_map()) return on;
  std::vector<Value::Member> members;
  std::set<std::string> seen;
  for (const Field& item : on.Items()) {
    const std::optional<std::string> name = item.Text();
    if (name && seen.insert(*name).second) members.push_back({*name, item.value().at(), Value()});
  }
  return {Value::Map(std::move(members)).At(on.value().at()), "on", on.diagnostics()};
}

}  // namespace

Triggers ReadTriggers(const Field& on, const Params* params) {
  const Field events = AsMapOfEvents(on);
  events.As(kOnKeys);
  Triggers triggers;
  for (const Field::Entry& entry : events.Entries()) {
    if (entry.key == kScheduleKeys.name) triggers.schedules = ReadSchedules(entry.field, params);
    for (const EventKeys& keys : kEventKeys) {
      if (entry.key != keys.table->name) continue;
      const Record record = entry.field.As(*keys.table);
      triggers.filters[keys.kind] = ReadEventFilter(record, keys);
      if (keys.table->Has("merge")) triggers.builds_merge = record["merge"].Bool().value_or(false);
    }
  }
  return triggers;
}

std::string ReadStatusName(const Field& field) { return field.Parse(ParseStatusName).value_or(""); }

absl::string_view EventName(Event::Kind kind) {
  return std::ranges::find(kEventKeys, kind, &EventKeys::kind)->table->name;
}

}  // namespace buildml::pipeline
