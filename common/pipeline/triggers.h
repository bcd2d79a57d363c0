// A pipeline's `on`: which events start it. Nothing here does I/O.

#ifndef COMMON_PIPELINE_TRIGGERS_H_
#define COMMON_PIPELINE_TRIGGERS_H_

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "common/pipeline/cron.h"
#include "common/pipeline/name_filter.h"
#include "common/pipeline/pipeline.h"

namespace buildml::pipeline {

// Something that happened to a repository.
struct Event {
  enum class Kind : uint8_t { kPush, kPullRequest, kMergeGroup, kRelease, kBuildkite, kExternal };
  using Paths = std::optional<std::vector<std::string>>;

  Kind kind = Kind::kPush;
  // The full name of the ref. For a pull request or a merge group, the branch that it would be
  // merged into.
  std::string ref;
  // Gives the changed files. If it is null or returns nullopt, they are unknown and every path
  // filter passes. It is called at most once, and only when the answer decides the match.
  std::function<Paths()> changed_paths;

  // The labels that a pull request has now.
  std::vector<std::string> labels;
  // The label that was added to a pull request, if the event is only that.
  std::string added_label;

  // The action of a release or a merge group, Buildkite's name for the event, such as
  // "build.finished", or what another CI chose to call it.
  std::string type;
  // For a Buildkite event: the slug of its pipeline, and the state of its build.
  std::string pipeline;
  std::string state;
};

struct Verdict {
  bool starts = false;
  // The reason for no match, as in: branch "dev" does not match on.push.branches.
  std::string reason;
  // Whether the pull request's labels are the reason.
  bool lacks_label = false;
};

// The filters that an event of one kind must pass. An absent filter passes everything.
struct EventFilter {
  std::optional<NameFilter> branches;
  std::optional<NameFilter> tags;
  std::optional<NameFilter> paths;
  std::optional<NameFilter> labels;
  std::optional<NameFilter> types;
  std::optional<NameFilter> pipelines;
  std::optional<NameFilter> states;
};

struct Schedule {
  Cron cron;
  std::string branch;  // Empty: the default branch.
  // Start nothing if this schedule last started a run at the same commit.
  bool skip_unchanged = false;
  std::map<std::string, std::string> params;
};

// The events and schedules that start a pipeline. Immutable and thread-safe.
struct Triggers {
  // Reads only the `on`, `name` and `status_name` of one file, so a fault elsewhere in it is left
  // for the run to report. The errors are as for Graph::Load. A file without `on` is started by
  // nothing.
  static absl::StatusOr<Triggers> Read(const std::string& path, absl::string_view text,
                                       const Limits& limits = {});

  Verdict Match(const Event& event) const;

  // The pipeline's name, the same as Graph::name.
  std::string name;
  // The name that the file chooses for its commit status, or empty.
  std::string status_name;
  // Whether a pull request's run builds its merge into the base branch, in place of its head.
  bool builds_merge = false;
  std::map<Event::Kind, EventFilter> filters;
  std::vector<Schedule> schedules;
};

// The kind's key under `on`, such as "pull_request", which is also `event.name`.
absl::string_view EventName(Event::Kind kind);

}  // namespace buildml::pipeline

#endif  // COMMON_PIPELINE_TRIGGERS_H_
