#include "server/forge/triggers/pipeline_starter.h"

#include "absl/strings/str_cat.h"
#include "common/api/terms.h"
#include "common/base/digest.h"
#include "common/base/text.h"
#include "server/forge/triggers/earlier_runs.h"
#include "server/forge/triggers/schedules.h"
#include "server/runs/commands/run_commands.h"

namespace buildml::server {
namespace {

constexpr size_t kLongestOutcomeReason = 4000;

bool IsFaultOfPipeline(const absl::Status& status) {
  return absl::IsInvalidArgument(status) || absl::IsPermissionDenied(status) ||
         absl::IsNotFound(status) || absl::IsOutOfRange(status);
}

v1::PipelineOutcome NotStarted(absl::string_view reason, int64_t run_id = 0) {
  v1::PipelineOutcome outcome;
  outcome.set_reason(PrintableLines(reason.substr(0, kLongestOutcomeReason)));
  outcome.set_run_id(run_id);
  return outcome;
}

v1::PipelineOutcome Started(int64_t run_id) { return NotStarted("", run_id); }

// The idempotency key of a run that a delivery starts. It includes the parameters, since the
// schedules of one delivery differ only in those.
std::string KeyOfStart(const v1::Delivery& delivery, const std::string& path,
                       const std::map<std::string, std::string>& params) {
  std::string key = absl::StrCat(delivery.id(), " ", path);
  for (const auto& [name, value] : params) {
    absl::StrAppend(&key, "\n", name, " ", Sha256Hex(value));
  }
  return key;
}

pipeline::Event::Kind MatchedKind(v1::EventKind kind) {
  using Kind = pipeline::Event::Kind;
  if (kind == v1::EVENT_KIND_PULL_REQUEST) return Kind::kPullRequest;
  if (kind == v1::EVENT_KIND_BUILDKITE) return Kind::kBuildkite;
  return kind == v1::EVENT_KIND_EXTERNAL ? Kind::kExternal : Kind::kPush;
}

class PipelineStarter {
 public:
  PipelineStarter(Readers& readers, RunCommands& runs, const pipeline::Limits& limits,
                  const v1::Repo& repo, const EventCommit& at, v1::Delivery& delivery)
      : readers_(readers),
        runs_(runs),
        limits_(limits),
        repo_(repo),
        at_(at),
        delivery_(delivery),
        event_(delivery.event()) {}

  absl::Status StartAll() {
    if (event_.kind() == v1::EVENT_KIND_SCHEDULE) {
      const absl::Status started = StartSchedules();
      if (!started.ok()) Record(event_.pipeline(), started);
      return retryable_error_;
    }
    ASSIGN_OR_RETURN(const std::vector<std::string> paths,
                     ListPipelineFiles(at_.mirror, at_.commit));
    if (paths.empty()) delivery_.set_reason("the commit has no .buildml/*.yml");
    for (const std::string& path : paths) Record(path, StartIfWanted(path));
    return retryable_error_;
  }

 private:
  void Record(const std::string& path, const absl::StatusOr<v1::PipelineOutcome>& result) {
    v1::PipelineOutcome& outcome = *delivery_.add_pipelines();
    outcome = result.ok() ? *result : NotStarted(result.status().message());
    outcome.set_pipeline(path);
    outcome.set_failed(!result.ok());
    if (!IsFaultOfPipeline(result.status())) retryable_error_.Update(result.status());
  }

  absl::StatusOr<v1::PipelineOutcome> StartIfWanted(const std::string& path) {
    ASSIGN_OR_RETURN(const pipeline::Triggers triggers,
                     ReadPipelineTriggers(at_.mirror, at_.commit, path, limits_));
    if (const pipeline::Verdict verdict = Match(triggers); !verdict.starts) {
      return NotStarted(verdict.reason);
    }
    ASSIGN_OR_RETURN(const EarlierRuns earlier, readers_.Get(EarlierRuns::Read, delivery_, path));
    if (const std::optional<int64_t> own = earlier.Own()) return Started(*own);
    ASSIGN_OR_RETURN(const std::optional<int64_t> twin,
                     readers_.Get([&](Database& database) { return earlier.Twin(database); }));
    if (twin && delivery_.replay_of() == 0) {
      return NotStarted(absl::StrCat("run ", *twin, " is already of this commit"), *twin);
    }
    return Start(path, earlier, {});
  }

  // Starts the event's schedules as the default branch has them now, since they may have changed
  // after the event was made.
  absl::Status StartSchedules() {
    const std::string& path = event_.pipeline();
    ASSIGN_OR_RETURN(const std::vector<pipeline::Schedule> schedules,
                     SchedulesOfEvent(at_.mirror, repo_, event_, limits_));
    if (schedules.empty()) Record(path, NotStarted("it no longer has this schedule"));
    ASSIGN_OR_RETURN(const EarlierRuns earlier, readers_.Get(EarlierRuns::Read, delivery_, path));
    ASSIGN_OR_RETURN(const std::optional<int64_t> same,
                     readers_.Get([&](Database& database) { return earlier.Unchanged(database); }));
    for (const pipeline::Schedule& schedule : schedules) {
      if (schedule.skip_unchanged && same && delivery_.replay_of() == 0) {
        Record(path, NotStarted(absl::StrCat("nothing has changed since run ", *same)));
      } else {
        Record(path, Start(path, earlier, schedule.params));
      }
    }
    return absl::OkStatus();
  }

  pipeline::Verdict Match(const pipeline::Triggers& triggers) {
    const v1::PullRequest& pull = event_.pull_request();
    std::map<std::string, std::string> values(event_.values().begin(), event_.values().end());
    pipeline::Event event = {.kind = MatchedKind(event_.kind()),
                             .ref = event_.kind() == v1::EVENT_KIND_PULL_REQUEST
                                        ? "refs/heads/" + pull.base_branch()
                                        : event_.ref(),
                             .changed_paths = [this] { return ChangedPaths(); },
                             .labels = {pull.labels().begin(), pull.labels().end()},
                             .type = values["type"],
                             .pipeline = values["pipeline"],
                             .state = values["state"]};
    if (pull.added_labels().empty()) return triggers.Match(event);
    pipeline::Verdict verdict;
    for (const std::string& label : pull.added_labels()) {
      event.added_label = label;
      if (!verdict.starts) verdict = triggers.Match(event);
    }
    return verdict;
  }

  pipeline::Event::Paths ChangedPaths() {
    if (!std::exchange(knows_paths_, true)) paths_ = PathsOfEvent(at_, repo_, event_);
    return paths_;
  }

  absl::StatusOr<v1::PipelineOutcome> Start(const std::string& path, const EarlierRuns& earlier,
                                            const std::map<std::string, std::string>& params) {
    ASSIGN_OR_RETURN(const std::optional<int64_t> newer, earlier.Newer(at_));
    if (newer) return NotStarted(absl::StrCat("run ", *newer, " is of a later commit"));
    const v1::PullRequest& pull = event_.pull_request();
    RunEvent run = {.repository = repo_.name(),
                    .pipeline = path,
                    .name = EnumWord(event_.kind()),
                    .ref = event_.ref(),
                    .commit = at_.commit,
                    .params = params,
                    .values = {event_.values().begin(), event_.values().end()},
                    .pull_request = pull.number(),
                    .same_repository = pull.same_repository(),
                    .labels = {pull.labels().begin(), pull.labels().end()},
                    .actor = event_.actor(),
                    .delivery_id = delivery_.id(),
                    .idempotency_key = KeyOfStart(delivery_, path, params)};
    if (!event_.before().empty()) run.values["before"] = event_.before();
    if (!pull.base_branch().empty()) run.values["base_ref"] = pull.base_branch();
    if (!pull.head_branch().empty()) run.values["head_ref"] = pull.head_branch();
    ASSIGN_OR_RETURN(const v1::SubmitRunResponse response, runs_.SubmitEvent(run));
    return Started(response.run().id());
  }

  Readers& readers_;
  RunCommands& runs_;
  const pipeline::Limits& limits_;
  const v1::Repo& repo_;
  const EventCommit& at_;
  v1::Delivery& delivery_;
  const v1::Event& event_;
  bool knows_paths_ = false;
  pipeline::Event::Paths paths_;
  absl::Status retryable_error_;
};

}  // namespace

absl::Status StartPipelines(Readers& readers, RunCommands& runs, const pipeline::Limits& limits,
                            const v1::Repo& repo, const EventCommit& at, v1::Delivery& delivery) {
  return PipelineStarter(readers, runs, limits, repo, at, delivery).StartAll();
}

}  // namespace buildml::server
