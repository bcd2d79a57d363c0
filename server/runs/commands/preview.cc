#include "server/runs/commands/preview.h"

#include <algorithm>
#include <limits>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/time/clock.h"
#include "common/api/approvals.h"
#include "common/api/message_sizes.h"
#include "common/base/text.h"
#include "common/base/work_budget.h"
#include "server/plan/jobs/miss.h"
#include "server/plan/jobs/publishing.h"
#include "server/plan/jobs/run_planner.h"
#include "server/plan/jobs/submission.h"
#include "server/repos/default_branch.h"
#include "server/runs/cache/result_search.h"
#include "server/scheduler/driver.h"
#include "server/scheduler/wheel_growth.h"

namespace buildml::server {
namespace {

// The most cache misses that a preview explains, since each explanation can list two git trees.
constexpr int kMostMissesExplained = 50;
// The scheduler is asked about this many jobs at a time, for this long in each event of the loop.
constexpr size_t kJobsPerAsking = 256;
constexpr absl::Duration kAskingTime = absl::Milliseconds(1);

// Walks the jobs in order with the real planner, taking cached results as it goes.
class Preview {
 public:
  Preview(const PlanDeps& deps, Loop& loop, const BlobStore& blobs, const LogStore& logs,
          const Draft& draft, const Pins& pins)
      : deps_(deps),
        loop_(loop),
        blobs_(blobs),
        logs_(logs),
        draft_(draft),
        planner_(deps_, draft.record.run(), draft.plan, draft.graph, draft.JobNames(), pins),
        cached_(draft.jobs.size()),
        trails_(draft.jobs.size()) {}

  absl::StatusOr<v1::PlanRunResponse> Make(const Cancelled& cancelled) {
    RETURN_IF_ERROR(planner_.CheckSources(run(), draft_.jobs));
    response_.set_scope(run().scope());
    for (const records::JobRecord& job : draft_.jobs) {
      response_.add_jobs()->set_name(job.job().name());
      if (cancelled()) return absl::CancelledError("cancelled");
      RETURN_IF_ERROR(planner_.calls().RunToEnd([&] { return Judge(job); }, cancelled));
      NoteEnd(job);
      if (needs_.size() >= kJobsPerAsking || held_ >= kFullMessage) RETURN_IF_ERROR(AskScheduler());
    }
    RETURN_IF_ERROR(AskScheduler());
    for (const auto& [index, sources] : approvals_) {
      std::string& reason = *response_.mutable_jobs(index)->mutable_reason();
      absl::StrAppend(&reason, reason.empty() ? "" : "; ", "it needs approval, required by ",
                      sources);
    }
    return std::move(response_);
  }

  // The matrices that Make could compute from stored results.
  const pipeline::Matrices& matrices() const { return matrices_; }
  Pins TakeFreshPins() { return planner_.TakeFreshPins(); }

 private:
  // What is known of a job and all before it, however indirectly it needs them.
  struct Trail {
    bool all_known = true;
    bool has_fault = false;
    // A job that is not optional is skipped.
    bool has_skip = false;
  };

  const v1::Run& run() const { return draft_.record.run(); }

  absl::Status Say(int index, v1::Verdict verdict, const std::string& reason) {
    response_.mutable_jobs(index)->set_verdict(verdict);
    SetReason(*response_.mutable_jobs(index), reason);
    return absl::OkStatus();
  }

  // Each job's reason gets an equal share of half of the reply.
  void SetReason(v1::PlannedJob& job, std::string reason) const {
    FitReason(reason, Bytes(kLargestMessage.count() / 2 / std::ssize(draft_.jobs)));
    job.set_reason(std::move(reason));
  }

  void NoteEnd(const records::JobRecord& job) {
    const int index = job.job().index();
    const v1::Verdict verdict = response_.jobs(index).verdict();
    const bool will_fail = verdict == v1::VERDICT_ERROR && !job.job().allow_failure();
    Trail trail = {.has_fault = will_fail, .has_skip = verdict == v1::VERDICT_SKIPPED};
    if (will_fail || trail.has_skip) {
      cached_[index] = job.job();
      cached_[index].set_state(will_fail ? v1::JOB_STATE_FAILED : v1::JOB_STATE_SKIPPED);
    }
    trail.all_known = will_fail || trail.has_skip || verdict == v1::VERDICT_CACHED;
    for (const int need : job.needs()) {
      trail.all_known &= trails_[need].all_known;
      trail.has_fault |= trails_[need].has_fault;
      trail.has_skip |= trails_[need].has_skip && !IsOptional(need, job);
    }
    // A placeholder's optional needs include the jobs that only its cells would need.
    for (const int need : job.optional_needs()) trail.all_known &= trails_[need].all_known;
    trails_[index] = trail;
  }

  static bool IsOptional(int need, const records::JobRecord& job) {
    return std::ranges::binary_search(job.optional_needs(), need);
  }

  bool HoldsBack(int need, const records::JobRecord& job) const {
    const Trail& trail = trails_[need];
    if (!job.checks_status()) return trail.has_fault || (trail.has_skip && !IsOptional(need, job));
    return !job.release_group().empty() && trail.has_fault &&
           response_.jobs(need).verdict() != v1::VERDICT_CACHED && trail.all_known;
  }

  absl::Status Judge(const records::JobRecord& job) {
    const int index = job.job().index();
    std::vector<std::string> to_run;
    for (const int need : job.needs()) {
      const v1::PlannedJob& before = response_.jobs(need);
      if (HoldsBack(need, job)) {
        const bool is_cause =
            before.verdict() == v1::VERDICT_SKIPPED || before.verdict() == v1::VERDICT_ERROR;
        return Say(
            index, v1::VERDICT_SKIPPED,
            absl::StrCat("it needs ", before.name(),
                         is_cause ? "" : ", which comes after a job that is skipped or in error"));
      }
      if (!trails_[need].all_known) to_run.push_back(before.name());
    }
    if (!to_run.empty()) {
      const RunPlanner::JobPreview foresight = planner_.PreviewJob(run(), index);
      if (foresight.skipped) return Skip(index);
      if (!foresight.refusal.empty()) return Say(index, v1::VERDICT_ERROR, foresight.refusal);
      if (foresight.need) needs_[index] = *foresight.need;
      if (!foresight.approval.empty()) approvals_[index] = foresight.approval;
      response_.mutable_jobs(index)->set_id_token_subject(foresight.id_token_subject);
      const char* const lead =
          job.job().placeholder() ? "its cells are to be computed, after " : "it depends on ";
      return Say(index, v1::VERDICT_UNKNOWN, lead + ListSome(to_run, 2));
    }
    const Prepared::Answer answer =
        planner_.Prepare(run(), index, [this](int need) { return &cached_[need]; });
    if (const ApprovalRequest* const request = ApprovalRequestOf(answer)) {
      approvals_[index] = RuleSourcesPhrase(request->approval);
    }
    if (std::holds_alternative<Prepared::Gate>(answer)) {
      return Say(index, v1::VERDICT_RUN, "it is a gate");
    }
    if (const auto* work = std::get_if<Prepared::Work>(&answer)) return JudgeWork(job, *work);
    if (const auto* refused = std::get_if<Prepared::Refused>(&answer)) {
      return Say(index, v1::VERDICT_ERROR, refused->message);
    }
    if (const auto* grown = std::get_if<Prepared::Grown>(&answer)) {
      matrices_[job.job().name()] = grown->matrix;
      return Say(index, v1::VERDICT_UNKNOWN, kAwaitsMatrix);
    }
    if (const auto* awaits = std::get_if<Prepared::AwaitsAgent>(&answer)) {
      needs_[index] = awaits->need;
      return Say(index, v1::VERDICT_UNKNOWN, "no agent could be asked for its image");
    }
    if (const auto* awaited = std::get_if<Prepared::AwaitsFiles>(&answer)) {
      return Say(index, v1::VERDICT_RUN,
                 absl::StrCat("it would wait for files of ", awaited->what,
                              absl::StrReplaceAll(awaited->detail, {{"\n", "; "}})));
    }
    if (const auto* found = std::get_if<Prepared::FoundFiles>(&answer)) {
      return Say(index, v1::VERDICT_RUN,
                 absl::StrCat("its index has the ", Count(found->files.size(), "file")));
    }
    if (const auto* only = std::get_if<Prepared::ReleaseOnly>(&answer)) {
      return Say(index, v1::VERDICT_RUN,
                 only->release.has_publish() ? DescribePublish(only->release.publish())
                                             : "the server copies the image");
    }
    const std::string& reason = std::get<Prepared::Skipped>(answer).reason;
    return reason.empty() ? Skip(index) : Say(index, v1::VERDICT_SKIPPED, reason);
  }

  absl::Status Skip(int index) { return Say(index, v1::VERDICT_SKIPPED, "its \"if\" is false"); }

  absl::Status JudgeWork(const records::JobRecord& job, const Prepared::Work& work) {
    const int index = job.job().index();
    const records::ExecutionPlan& plan = *work.plan;
    response_.mutable_jobs(index)->set_key(plan.key());
    response_.mutable_jobs(index)->set_id_token_subject(work.id_token_subject);
    needs_[index] = HostRequirements::Of(plan.spec());
    held_ += SizeOf(plan);
    if (plan.key().empty()) return Say(index, v1::VERDICT_RUN, work.miss_reason);
    if (!job.bypass_cache().empty()) return Say(index, v1::VERDICT_RUN, job.bypass_cache());
    shareable_[index] = work.plan;
    const absl::StatusOr<ResultSearch> search =
        SearchResults(deps_, planner_.calls(), blobs_, logs_, plan);
    if (!search.ok()) {
      return Say(index, v1::VERDICT_ERROR, PrintableLines(search.status().message()));
    }
    if (const std::optional<records::ExecutionRecord>& result = search->whole) {
      needs_.erase(index);
      const std::optional<v1::Outcome> grown =
          work.growth_limit ? JudgeGrowth(*work.growth_limit, result->outcome().outputs(), RunId{})
                            : std::nullopt;
      if (grown) return Say(index, v1::VERDICT_ERROR, grown->message());
      cached_[index] = job.job();
      cached_[index].set_state(v1::JOB_STATE_SUCCEEDED);
      *cached_[index].mutable_outputs() = result->outcome().outputs();
      *cached_[index].mutable_values() = result->outcome().values();
      *cached_[index].mutable_images() = result->outcome().images();
      return Say(index, v1::VERDICT_CACHED, "");
    }
    if (!search->damaged.empty()) return Say(index, v1::VERDICT_RUN, kDamagedResult);
    if (++misses_ > kMostMissesExplained) {
      return Say(index, v1::VERDICT_RUN, "no result has its key");
    }
    ASSIGN_OR_RETURN(const v1::CacheExplanation miss,
                     ExplainMiss(deps_, plan, ExecutionId{std::numeric_limits<int64_t>::max()}));
    const std::vector<std::string> differences(miss.differences().begin(),
                                               miss.differences().end());
    return Say(index, v1::VERDICT_RUN,
               differences.empty() ? miss.summary()
                                   : absl::StrCat("since run ", miss.nearest_run_id(), ": ",
                                                  ListSome(differences, 2)));
  }

  // Finishes the verdicts of the jobs in `needs_`, and forgets those jobs.
  absl::Status AskScheduler() {
    const WorkLabel label({.activity = "looking for hosts that fit"});
    while (!needs_.empty()) {
      absl::Duration used;
      RETURN_IF_ERROR(loop_.Call([&](LoopContext& ctx) {
        for (const absl::Duration start = ThreadCpuTime(); !needs_.empty() && used < kAskingTime;
             used = ThreadCpuTime() - start) {
          const auto next = needs_.extract(needs_.begin());
          AskAbout(next.key(), next.mapped(), ctx.scheduler);
        }
        return absl::OkStatus();
      }));
      WorkBudget::Charge(used);
      WorkBudget::Checkpoint();
    }
    shareable_.clear();
    held_ = Bytes();
    return absl::OkStatus();
  }

  void AskAbout(int index, const HostRequirements& need, SchedulerApi& scheduler) {
    v1::PlannedJob& job = *response_.mutable_jobs(index);
    const auto plan = shareable_.find(index);
    if (const auto builder =
            plan == shareable_.end() ? std::nullopt : scheduler.Builder(*plan->second)) {
      job.set_reason(absl::StrCat("it would share the build that run ", Raw(*builder), " started"));
    } else if (const std::string refusal = scheduler.WhyRefused(need); !refusal.empty()) {
      job.set_verdict(v1::VERDICT_ERROR);
      SetReason(job, refusal);
    } else if (const std::string why = scheduler.WhyNoAgentFits(need); !why.empty()) {
      job.set_verdict(v1::VERDICT_NO_AGENT);
      SetReason(job, why);
    } else if (const DriverNeed driver = DriverNeed::Of(need.requirements.accelerator());
               !driver.version.empty()) {
      absl::StrAppend(job.mutable_reason(), job.reason().empty() ? "" : "; ", "it needs ",
                      driver.Text());
    }
  }

  const PlanDeps& deps_;
  Loop& loop_;
  const BlobStore& blobs_;
  const LogStore& logs_;
  const Draft& draft_;
  RunPlanner planner_;
  v1::PlanRunResponse response_;
  // By job index: `cached_` has each cached job with its outputs and each that is sure to fail or
  // be skipped, and `needs_` the requirements of each job that may have to run.
  std::vector<v1::Job> cached_;
  std::vector<Trail> trails_;
  std::map<int, HostRequirements> needs_;
  std::map<int, std::shared_ptr<const records::ExecutionPlan>> shareable_;
  Bytes held_;  // The size of the plans that the two maps above were filled from.
  pipeline::Matrices matrices_;
  // What requires approval of a job, in words.
  std::map<int, std::string> approvals_;
  int misses_ = 0;
};

// Gives `draft` the cells of `grown`.
absl::Status Redraft(const PlanDeps& deps, pipeline::Graph grown, Draft& draft) {
  if (grown.matrices() == draft.graph.matrices()) return absl::OkStatus();
  const std::string bypass_cache = draft.jobs.front().bypass_cache();
  ASSIGN_OR_RETURN(
      draft, DraftGrown(deps, draft.record.run(), draft.plan, std::move(grown), draft.JobNames()));
  for (records::JobRecord& job : draft.jobs) job.set_bypass_cache(bypass_cache);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<v1::PlanRunResponse> RunPreviewer::PlanRun(const v1::RunRequest& request,
                                                          const pipeline::AssumedValues& assumed,
                                                          const Submitter& submitter) const {
  RemoteCalls::Caller caller(
      deps_.calls,
      request.has_repo_ref() ? request.repo_ref().repository() : CallersOfTrees(submitter.name),
      submitter.cancelled);
  Submitter waiting = submitter;
  waiting.cancelled = [&caller] { return caller.ShouldStop(); };
  return caller.Explain(Plan(request, assumed, waiting));
}

absl::StatusOr<v1::PlanRunResponse> RunPreviewer::Plan(const v1::RunRequest& request,
                                                       const pipeline::AssumedValues& assumed,
                                                       const Submitter& submitter) const {
  RETURN_IF_ERROR(default_branches_.RefreshFor(request, submitter.cancelled));
  ASSIGN_OR_RETURN(Draft draft, DraftRun(deps_, request, submitter, absl::Now()));
  const pipeline::Limits& limits = deps_.settings.limits;
  ASSIGN_OR_RETURN(pipeline::Graph grown, draft.graph.Assuming(assumed, limits));
  // Starts again while stored results give more matrices, so that the cells of those are judged
  // too.
  for (Pins pins;;) {
    RETURN_IF_ERROR(Redraft(deps_, grown, draft));
    Preview preview(deps_, loop_, blobs_, logs_, draft, pins);
    ASSIGN_OR_RETURN(v1::PlanRunResponse response, preview.Make(submitter.cancelled));
    if (preview.matrices().empty()) return response;
    pins.merge(preview.TakeFreshPins());
    ASSIGN_OR_RETURN(grown, draft.graph.With(preview.matrices(), limits));
  }
}

}  // namespace buildml::server
