#include "server/plan/jobs/run_planner.h"

#include <algorithm>

#include "absl/algorithm/container.h"
#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "common/api/message_sizes.h"
#include "common/api/pod_support.h"
#include "common/api/times.h"
#include "common/base/text.h"
#include "common/pipeline/selector.h"
#include "server/access/policy/index_files.h"
#include "server/access/policy/vault.h"
#include "server/agents/attempt_logins.h"
#include "server/plan/jobs/approvals.h"
#include "server/plan/jobs/awaited_files.h"
#include "server/plan/jobs/cache_names.h"
#include "server/plan/jobs/debug_holds.h"
#include "server/plan/jobs/forge_release.h"
#include "server/plan/jobs/growth_limit.h"
#include "server/plan/jobs/id_tokens.h"
#include "server/plan/jobs/image_cuda.h"
#include "server/plan/jobs/image_job.h"
#include "server/plan/jobs/images.h"
#include "server/plan/jobs/inputs.h"
#include "server/plan/jobs/key.h"
#include "server/plan/jobs/permission.h"
#include "server/plan/jobs/planning_budget.h"
#include "server/plan/jobs/public_url.h"
#include "server/plan/jobs/publishing.h"
#include "server/plan/jobs/repeatable.h"
#include "server/plan/jobs/size_checks.h"
#include "server/plan/jobs/submission.h"
#include "server/scheduler/run.h"

namespace buildml::server {
namespace {

v1::Requirements RequirementsOf(const pipeline::RunsOn& runs_on, const std::string& default_arch) {
  v1::Requirements out;
  out.set_arch(runs_on.arch.empty() ? default_arch : runs_on.arch);
  out.set_millicpus(runs_on.millicpus);
  out.set_memory_bytes(runs_on.memory.count());
  out.set_disk_bytes(runs_on.disk.count());
  out.mutable_labels()->insert(runs_on.labels.begin(), runs_on.labels.end());
  if (const std::optional<pipeline::Accelerator>& wanted = runs_on.accelerator) {
    v1::AcceleratorRequest& accelerator = *out.mutable_accelerator();
    accelerator.set_kind(wanted->kind);
    accelerator.set_count(wanted->count);
    accelerator.mutable_archs()->Assign(wanted->archs.begin(), wanted->archs.end());
    accelerator.set_min_memory_bytes(wanted->min_memory.count());
    accelerator.set_min_driver(wanted->min_driver);
  }
  return out;
}

std::vector<v1::Volume> VolumesOf(const pipeline::Job& job) {
  std::vector<v1::Volume> volumes;
  for (const pipeline::Volume& from : job.container.volumes) {
    v1::Volume& volume = volumes.emplace_back();
    volume.set_source(from.source);
    volume.set_target(from.target);
    volume.set_writable(from.writable);
  }
  return volumes;
}

v1::ContainerSettings ContainerSettingsOf(const pipeline::Job& job) {
  const pipeline::Container& from = job.container;
  v1::ContainerSettings container;
  container.set_user(from.user);
  container.set_workdir(from.workdir);
  container.set_privileged(from.privileged);
  container.set_network(from.network);
  container.set_shm_bytes(from.shm_size.count());
  container.mutable_devices()->Assign(from.devices.begin(), from.devices.end());
  container.mutable_groups()->Assign(from.groups.begin(), from.groups.end());
  for (v1::Volume& volume : VolumesOf(job)) *container.add_volumes() = std::move(volume);
  container.set_host_ipc(from.host_ipc);
  for (const pipeline::Ulimit& limit : from.ulimits) {
    v1::Ulimit& out = *container.add_ulimits();
    out.set_name(limit.name);
    out.set_soft(limit.soft);
    out.set_hard(limit.hard);
  }
  container.mutable_capabilities()->Assign(from.capabilities.begin(), from.capabilities.end());
  return container;
}

// Why the job cannot be a Pod. An image that may be in a registry is taken to be.
std::string WhyJobIsNotForPods(const pipeline::Job& job) {
  v1::JobSpec sketch;
  *sketch.mutable_container() = ContainerSettingsOf(job);
  sketch.set_engine(job.engine);
  if (job.image) {
    sketch.mutable_image()->set_reference(*job.image);
    const absl::StatusOr<ImageReference> name = ImageReference::Parse(*job.image);
    const bool is_local = name.ok() && name->host == "localhost" && name->digest.empty();
    if (!is_local) sketch.mutable_image()->set_pinned_reference(*job.image);
  }
  if (job.bake) sketch.mutable_bake();
  if (job.compile) sketch.mutable_compile();
  if (job.commit_image) sketch.mutable_commit_image();
  return WhyNotInPod(sketch);
}

HostRequirements HostRequirementsOf(const pipeline::Job& job, const std::string& default_arch,
                                    const Privileges& privileges) {
  HostRequirements need = {.requirements = RequirementsOf(job.runs_on, default_arch),
                           .container = job.image || job.bake,
                           .bake = job.bake.has_value(),
                           .engine = job.engine,
                           .steps = !job.steps.empty()};
  need.volumes = VolumesOf(job);
  need.kernel_options = job.container.host_ipc || !job.container.ulimits.empty() ||
                        !job.container.capabilities.empty();
  need.id_tokens = !job.id_tokens.empty();
  need.not_in_pod = WhyJobIsNotForPods(job);
  need.capabilities = job.container.capabilities;
  privileges.PutPools(need.requirements);
  return need;
}

absl::StatusOr<const v1::Job*> YetToRun(int /*job*/) {
  return absl::UnknownError("an upstream job has yet to run");
}

absl::Status ImageNotPushed() {
  return pipeline::SkippedBecause("it needs an image that a dry run does not push");
}

// The value of `needs.JOB.result` for one cell.
std::string ResultWord(v1::JobState state) {
  if (state == v1::JOB_STATE_SUCCEEDED) return "success";
  if (state == v1::JOB_STATE_CANCELLED) return "cancelled";
  return state == v1::JOB_STATE_SKIPPED ? "skipped" : "failure";
}

v1::Step StepOf(const pipeline::Step& step) {
  v1::Step out;
  out.set_name(step.name);
  out.set_id(step.id);
  out.set_script(step.script);
  out.set_condition(step.condition);
  out.mutable_env()->insert(step.env.begin(), step.env.end());
  out.mutable_env_expressions()->insert(step.env_expressions.begin(), step.env_expressions.end());
  if (step.timeout) *out.mutable_timeout() = ToProto(*step.timeout);
  out.set_working_directory(step.working_directory);
  out.set_allow_failure(step.allow_failure);
  return out;
}

// The part of a job's spec that needs no looking up.
v1::JobSpec SettingsOf(const pipeline::Job& job) {
  v1::JobSpec spec;
  spec.set_script(job.script);
  for (const pipeline::Step& step : job.steps) *spec.add_steps() = StepOf(step);
  spec.set_finally_script(job.finally_script);
  spec.mutable_env()->insert(job.env.begin(), job.env.end());
  *spec.mutable_timeout() = ToProto(job.timeout);
  spec.mutable_outputs()->Assign(job.outputs.begin(), job.outputs.end());
  spec.mutable_optional_outputs()->Assign(job.optional_outputs.begin(), job.optional_outputs.end());
  spec.set_memory_per_job_bytes(job.memory_per_job.count());
  spec.mutable_id_tokens()->insert(job.id_tokens.begin(), job.id_tokens.end());
  spec.set_engine(job.engine);
  spec.set_states_cpus(job.runs_on.states_cpus);
  spec.mutable_junit_reports()->Assign(job.junit_reports.begin(), job.junit_reports.end());
  if (const std::optional<pipeline::WheelChecks>& checks = job.wheel) {
    v1::WheelRules& rules = *spec.mutable_wheel();
    rules.mutable_gpu_archs()->Assign(checks->gpu_archs.begin(), checks->gpu_archs.end());
    rules.set_max_bytes(checks->max_size.count());
  }
  if (const std::optional<pipeline::Compile>& compile = job.compile) {
    spec.mutable_compile()->set_verify_share(compile->verify_share);
    spec.mutable_compile()->set_hosts(compile->hosts);
  }
  for (const pipeline::Secret& secret : job.secrets) {
    v1::SecretUse& use = *spec.add_secrets();
    use.set_name(secret.name);
    use.set_file(secret.file);
  }
  *spec.mutable_container() = ContainerSettingsOf(job);
  return spec;
}

records::RetryRule RetryRuleOf(const pipeline::Job& job) {
  records::RetryRule retry;
  retry.set_script(job.retry.script);
  retry.set_out_of_memory(job.retry.out_of_memory);
  retry.set_agent_lost(job.retry.agent_lost);
  retry.set_host_fault(job.retry.host_fault);
  retry.set_time_limit(job.retry.time_limit);
  return retry;
}

// Why the job's result is neither taken from the cache, shared nor stored. Empty if it may be.
std::string WhyNotCached(const pipeline::Job& job, const v1::JobSpec& spec) {
  // A hold before the script rules out caching, since the shell can change the result. A hold after
  // a failure does not, as no failure is stored and each attempt starts afresh.
  if (spec.hold().before_script()) return "the run was started with --hold for this job";
  if (job.cache) return "";
  if (job.checks_status) {
    return "a job whose \"if\" calls a status function is cached only with \"cache: true\"";
  }
  if (!job.id_tokens.empty()) return "a job with id_tokens is cached only with \"cache: true\"";
  if (!job.container.volumes.empty()) {
    return "a job with volumes is cached only with \"cache: true\"";
  }
  return job.on_host ? "a job on the host is cached only with \"cache: true\""
                     : "the job has \"cache: false\"";
}

absl::StatusOr<Prepared::Answer> ReleaseOnlyAnswer(const PlanDeps& deps, const v1::Run& run,
                                                   const pipeline::Job& job,
                                                   records::Release release) {
  RETURN_IF_ERROR(CheckReleaseSize(release));
  ASSIGN_OR_RETURN(auto approval,
                   PlanApproval(deps.settings.approvals, run, job, {.release = &release}));
  return Prepared::ReleaseOnly{std::move(release), std::move(approval)};
}

absl::StatusOr<Prepared::Answer> WaitForAnswer(const PlanDeps& deps, const v1::Run& run,
                                               const records::RunPlan& plan,
                                               const pipeline::Job& job) {
  ASSIGN_OR_RETURN(Prepared::Answer answer, LookForFiles(deps.readers, run, plan, job));
  if (auto* const found = std::get_if<Prepared::FoundFiles>(&answer)) {
    ASSIGN_OR_RETURN(found->approval,
                     PlanApproval(deps.settings.approvals, run, job, {.found = &found->files}));
  }
  return answer;
}

// Refuses the inputs that an index has withdrawn since the run took them.
absl::Status CheckInputsOffered(Readers& readers, const std::vector<v1::File>& inputs) {
  if (std::ranges::none_of(inputs, &v1::File::has_origin)) return absl::OkStatus();
  return readers.Read([&inputs](Database& database) -> absl::Status {
    for (const v1::File& input : inputs) RETURN_IF_ERROR(CheckStillOffered(database, input));
    return absl::OkStatus();
  });
}

// Whether a job may be prepared again after `answer`, once it has an agent, files, an approval or a
// turn.
bool MayBeAskedAgain(const pipeline::Cell& cell, const Prepared::Answer& answer) {
  return std::holds_alternative<Prepared::AwaitsAgent>(answer) ||
         std::holds_alternative<Prepared::AwaitsFiles>(answer) ||
         ApprovalRequestOf(answer) != nullptr ||
         (!std::holds_alternative<Prepared::Skipped>(answer) &&
          (cell.max_parallel > 0 || cell.concurrency));
}

}  // namespace

RunPlanner::RunPlanner(const PlanDeps& deps, const v1::Run& run, records::RunPlan plan,
                       pipeline::Graph graph, const std::vector<std::string>& job_names, Pins pins)
    : deps_(deps),
      plan_(std::move(plan)),
      graph_(std::move(graph)),
      run_attempt_(run.attempt()),
      cell_of_job_(job_names.size(), -1),
      job_of_cell_(graph_.cells().size(), -1),
      answered_(job_names.size()),
      calls_(deps.calls, run),
      pins_(std::move(pins), calls_),
      workspaces_(deps, run, plan_, pins_) {
  absl::flat_hash_map<absl::string_view, int> cell_by_name;
  for (const pipeline::Cell& cell : graph_.cells()) {
    cell_by_name.emplace(cell.name, static_cast<int>(cell_by_name.size()));
  }
  for (int job = 0; job < std::ssize(job_names); ++job) {
    answered_[job] = job_names[job].empty();
    const auto found = cell_by_name.find(job_names[job]);
    if (found == cell_by_name.end()) continue;
    cell_of_job_[job] = found->second;
    job_of_cell_[found->second] = job;
  }
}

Prepared::Answer RunPlanner::Prepare(const v1::Run& run, int job, const Upstream& upstream) {
  WorkBudget::Allow(kTimePerJob);
  const std::string name = NameOf(job);
  const WorkLabel label({.file = run.pipeline(), .job = name});
  absl::StatusOr<Prepared::Answer> answer = Build(run, job, upstream);
  answered_[job] = !answer.ok() || !MayBeAskedAgain(graph_.cells()[cell_of_job_[job]], *answer);
  if (pipeline::IsSkip(answer.status())) {
    return Prepared::Skipped{std::string(answer.status().message())};
  }
  if (answer.ok()) return *std::move(answer);
  Prepared::Refused refused = {PrintableLines(answer.status().message())};
  FitReason(refused.message);
  return refused;
}

RunPlanner::JobPreview RunPlanner::PreviewJob(const v1::Run& run, int job) {
  WorkBudget::Allow(kTimePerJob);
  const absl::StatusOr<std::optional<pipeline::Job>> bound = Bind(run, job, YetToRun);
  const std::optional<pipeline::Job> known = bound.ok() ? *bound : graph_.Sketch(cell_of_job_[job]);
  if (!known) return {.skipped = bound.ok()};
  if (IsPlaceholder(job)) return {};
  const absl::StatusOr<const Privileges*> privileges = Authorize(run, *known);
  if (!privileges.ok()) return {.refusal = PrintableLines(privileges.status().message())};
  JobPreview preview;
  preview.approval = ForeseeApproval(deps_.settings.approvals, *known, plan_.dry_run());
  preview.id_token_subject =
      PlannedSubject(**privileges, run, plan_, *known, !preview.approval.empty());
  if (!bound.ok() || known->mirror || known->publish || known->wait_for || known->is_gate)
    return preview;
  preview.need = HostRequirementsOf(*known, deps_.settings.default_arch, **privileges);
  return preview;
}

absl::Status RunPlanner::CheckSources(const v1::Run& run,
                                      const std::vector<records::JobRecord>& jobs) {
  // By job, whether it is certain that no "if" skips it.
  std::vector<bool> wanted(jobs.size());
  for (int job = 0; job < std::ssize(jobs); ++job) {
    if (!absl::c_all_of(jobs[job].needs(), [&wanted](int need) -> bool { return wanted[need]; })) {
      continue;
    }
    const absl::StatusOr<std::optional<pipeline::Job>> bound = Bind(run, job, YetToRun);
    if (!bound.ok() || IsPlaceholder(job)) continue;
    if (const std::optional<pipeline::Job>& known = *bound) {
      wanted[job] = true;
      const std::string name = NameOf(job);
      const WorkLabel label({.job = name});
      RETURN_IF_ERROR(workspaces_.CheckSources(*known));
    }
  }
  return absl::OkStatus();
}

void RunPlanner::EndBatch() {
  images_since_.reset();
  privileges_.reset();
  pins_.ForgetFailures();
  calls_.EndBatch();
  workspaces_.EndBatch();
}

bool RunPlanner::HasAnsweredAll() const { return !absl::c_linear_search(answered_, false); }

bool RunPlanner::IsOutdated(const v1::Run& run) const {
  return run.attempt() != run_attempt_ && !graph_.matrices().empty();
}

std::string RunPlanner::NameOf(int job) const {
  return cell_of_job_[job] < 0 ? "" : pipeline::PlainName(graph_.cells()[cell_of_job_[job]].name);
}

bool RunPlanner::IsPlaceholder(int job) const {
  return cell_of_job_[job] >= 0 && graph_.cells()[cell_of_job_[job]].placeholder;
}

absl::StatusOr<std::optional<pipeline::Job>> RunPlanner::Bind(const v1::Run& run, int job,
                                                              const Upstream& upstream) {
  if (cell_of_job_[job] < 0) {
    return absl::FailedPreconditionError(
        "this version of the server expands the pipeline differently; start a new run");
  }
  return graph_.Bind(cell_of_job_[job], BindingsOf(run, upstream));
}

pipeline::Bindings RunPlanner::BindingsOf(const v1::Run& run, const Upstream& upstream) {
  const auto result_of = [this, &upstream](int cell) -> absl::StatusOr<pipeline::Upstream> {
    ASSIGN_OR_RETURN(const v1::Job* const ended, upstream(job_of_cell_[cell]));
    pipeline::Upstream result = {ResultWord(ended->state()),
                                 {ended->values().begin(), ended->values().end()},
                                 {ended->images().begin(), ended->images().end()}};
    result.allowed_failure = ended->state() == v1::JOB_STATE_FAILED && Passed(*ended);
    result.rejected = ended->failure() == v1::FAILURE_KIND_REJECTED;
    if (ended->publications_size() > 0) {
      result.values["destination"] = ended->publications(0).destination();
    }
    return result;
  };
  const absl::Status if_no_image = plan_.pushes_nothing() ? ImageNotPushed() : absl::OkStatus();
  return {.run_id = run.id(),
          .run_number = run.number(),
          .run_attempt = run.attempt(),
          .upstream = result_of,
          .hash_files =
              [this](const std::vector<std::string>& patterns) {
                return workspaces_.HashFiles(patterns);
              },
          .if_no_image = if_no_image,
          .run_cancelled = run_cancelled_,
          .run_url = deps_.public_url == nullptr ? "" : deps_.public_url->OfRun(run.id()),
          .describe = [this] { return workspaces_.Describe(); }};
}

absl::StatusOr<Prepared::Answer> RunPlanner::Grow(const v1::Run& run, int job,
                                                  const Upstream& upstream) {
  const pipeline::Cell& cell = graph_.cells()[cell_of_job_[job]];
  if (!cell.computes_matrix) {
    return Prepared::Skipped{absl::StrCat("it has no cells, since the matrix of ",
                                          graph_.cells()[cell.needs[0]].name, " has none")};
  }
  absl::StatusOr<std::optional<pipeline::Graph>> grown =
      graph_.Grow(cell_of_job_[job], BindingsOf(run, upstream), deps_.settings.limits);
  if (absl::IsInvalidArgument(grown.status())) {
    return Prepared::Refused{PrintableLines(absl::StrCat(
        grown.status().message(), "\nfor other values, retry the job that wrote them"))};
  }
  RETURN_IF_ERROR(grown.status());
  if (!*grown) return Prepared::Skipped{};
  std::vector<std::string> names;
  for (const int present : cell_of_job_) {
    if (present >= 0) names.push_back(graph_.cells()[present].name);
  }
  ASSIGN_OR_RETURN(Draft draft, DraftGrown(deps_, run, plan_, **std::move(grown), names));
  Unpaired unpaired;
  for (const pipeline::Cell& other : draft.graph.cells()) {
    if (!other.unpaired.empty()) unpaired[other.name] = other.unpaired;
  }
  return Prepared::Grown{.matrix = draft.graph.matrices().at(cell.name),
                         .jobs = std::move(draft.jobs),
                         .run_attempt = run.attempt(),
                         .unpaired = std::move(unpaired),
                         .graph_size = draft.Footprint()};
}

absl::StatusOr<const Privileges*> RunPlanner::Authorize(const v1::Run& run,
                                                        const pipeline::Job& job) {
  if (privileges_ == nullptr) {
    ASSIGN_OR_RETURN(Privileges read, deps_.readers.Get(ReadPrivileges, run, plan_));
    privileges_ = std::make_unique<Privileges>(std::move(read));
  }
  RETURN_IF_ERROR(CheckPrivileges(*privileges_, job, plan_.dry_run()));
  if (!job.id_tokens.empty() && !deps_.settings.issues_id_tokens) return NotAnIssuerError();
  for (const pipeline::Secret& secret : job.secrets) {
    RETURN_IF_ERROR(
        deps_.readers.Get(GrantSecret, run.repository(), run.scope(), secret.name).status());
  }
  RETURN_IF_ERROR(ForeseeForgeRelease(deps_, run, plan_, job));
  return privileges_.get();
}

absl::StatusOr<Prepared::Answer> RunPlanner::Build(const v1::Run& run, int job,
                                                   const Upstream& upstream) {
  const absl::StatusOr<std::optional<pipeline::Job>> evaluated =
      IsPlaceholder(job) ? std::optional(pipeline::Job()) : Bind(run, job, upstream);
  if (cell_of_job_[job] < 0) return evaluated.status();
  if (evaluated.ok() && !*evaluated) return Prepared::Skipped{};
  const pipeline::Cell& cell = graph_.cells()[cell_of_job_[job]];
  const EndedCells ended = [&](int need) {
    WorkBudget::Checkpoint();
    return upstream(job_of_cell_[need]);
  };
  // This comes before any error in the job's expressions, which may read what was skipped.
  ASSIGN_OR_RETURN(const std::string unapproved, WhyCallIsUnapproved(graph_.cells(), cell, ended));
  if (!unapproved.empty()) return Prepared::Skipped{unapproved};
  if (IsPlaceholder(job)) return Grow(run, job, upstream);
  RETURN_IF_ERROR(evaluated.status());
  const std::optional<pipeline::Job>& bound = *evaluated;
  ASSIGN_OR_RETURN(const Privileges* const privileges, Authorize(run, *bound));
  if (bound->is_gate) {
    Intent intent;
    for (const int need : cell.needs) {
      ASSIGN_OR_RETURN(intent.needs.emplace_back(), ended(need));
    }
    ASSIGN_OR_RETURN(auto approval, PlanApproval(deps_.settings.approvals, run, *bound, intent));
    return Prepared::Gate{std::move(approval)};
  }
  if (const std::optional<pipeline::Mirror>& mirror = bound->mirror) {
    Registries registries(deps_, run.repository(), run.scope());
    ImageJob images({deps_, run, plan_, pins_, registries, workspaces_}, cell.name, *bound);
    RETURN_IF_ERROR(images.PlanMirror(*mirror));
    return ReleaseOnlyAnswer(deps_, run, *bound, images.TakeRelease().value_or(records::Release()));
  }
  if (bound->wait_for) return WaitForAnswer(deps_, run, plan_, *bound);
  ASSIGN_OR_RETURN(std::vector<v1::File> inputs, GatherInputs(*bound, ended));
  inputs.insert(inputs.end(), plan_.promoted_files().begin(), plan_.promoted_files().end());
  RETURN_IF_ERROR(CheckInputsOffered(deps_.readers, inputs));
  if (const std::optional<pipeline::Publish>& publish = bound->publish) {
    RETURN_IF_ERROR(CheckAllSucceeded(cell, ended));
    records::Release release;
    ASSIGN_OR_RETURN(*release.mutable_publish(), PlanPublish(*publish, inputs, plan_.dry_run()));
    if (publish->release) {
      RETURN_IF_ERROR(PlanForgeRelease(*publish->release, run, inputs, *release.mutable_publish()));
    }
    *release.mutable_timeout() = ToProto(bound->timeout);
    return ReleaseOnlyAnswer(deps_, run, *bound, std::move(release));
  }
  HostRequirements need = HostRequirementsOf(*bound, deps_.settings.default_arch, *privileges);
  if (need.wants_devices()) AskForWheels(inputs, *need.requirements.mutable_accelerator());
  if (bound->image || bound->engine) ExpectImageCuda(bound->image.value_or(""), need);
  return BuildWork(run, cell, *bound, need, inputs);
}

absl::StatusOr<Prepared::Answer> RunPlanner::BuildWork(const v1::Run& run,
                                                       const pipeline::Cell& cell,
                                                       const pipeline::Job& job,
                                                       const HostRequirements& need,
                                                       const std::vector<v1::File>& inputs) {
  JobDescription description = {.spec = SettingsOf(job),
                                .unkeyed = job.unkeyed,
                                .has_caches_per_cell = HasCachesPerCell(job, cell.name)};
  v1::JobSpec& spec = description.spec;
  spec.set_repository(run.repository());
  spec.set_scope(run.scope());
  std::vector<v1::Secret> secrets;
  Bytes secrets_size;
  for (v1::SecretUse& use : *spec.mutable_secrets()) {
    ASSIGN_OR_RETURN(const SealedSecret granted,
                     deps_.readers.Get(GrantSecret, run.repository(), run.scope(), use.name()));
    use.set_revision(granted.secret.revision());
    secrets.push_back(granted.secret);
    secrets_size += Bytes(std::ssize(use.name()) + std::ssize(granted.sealed));
  }
  *spec.mutable_requirements() = need.requirements;
  spec.mutable_inputs()->Assign(inputs.begin(), inputs.end());
  if (const std::optional<v1::Hold> hold = HoldOf(plan_, cell)) *spec.mutable_hold() = *hold;
  ASSIGN_OR_RETURN(description.sources_digest, workspaces_.AddCheckouts(job, spec));
  Registries registries(deps_, run.repository(), run.scope());
  if (const std::optional<std::string>& name = job.image) {
    if (!images_since_) images_since_ = absl::Now();
    ASSIGN_OR_RETURN(ImageOrWait resolved,
                     ResolveImage(deps_, registries, pins_, *name, need, *images_since_));
    v1::Image* const image = std::get_if<v1::Image>(&resolved);
    if (image == nullptr) return std::get<Prepared::AwaitsAgent>(std::move(resolved));
    if (need.wants_devices()) {
      ASSIGN_OR_RETURN(*spec.mutable_requirements()->mutable_accelerator(),
                       WithImageCuda(deps_, registries, pins_, *image, need));
    }
    *spec.mutable_image() = std::move(*image);
  }
  ImageJob images({deps_, run, plan_, pins_, registries, workspaces_}, cell.name, job);
  RETURN_IF_ERROR(images.Plan(description));
  const auto caches = NameCaches(job, run.pipeline(), cell.name, secrets);
  spec.mutable_caches()->insert(caches.begin(), caches.end());
  SeparateCaches(deps_.settings.approvals, spec);
  JobKey key = KeyOf(description);
  // The ladder's references are made from the key, so they alone are added after it.
  RETURN_IF_ERROR(images.AddLadders(key.digest, spec));
  if (UsesHelperLogin(registries.access(), spec))
    spec.mutable_requirements()->set_helper_logins(true);
  RETURN_IF_ERROR(CheckOrderSize(spec, secrets_size, deps_.settings.registries));
  std::optional<records::Release> release = images.TakeRelease();
  if (release) RETURN_IF_ERROR(CheckReleaseSize(*release));
  ASSIGN_OR_RETURN(auto approval, PlanApproval(deps_.settings.approvals, run, job,
                                               {&spec, key.digest, release ? &*release : nullptr}));

  std::string subject = PlannedSubject(*privileges_, run, plan_, job, approval.has_value());
  SeparateCachesBySubject(subject, spec);

  const std::string miss_reason = WhyNotCached(job, spec);
  const RepeatFacts repeat_facts = {.is_held = spec.has_hold(),
                                    .needs_approval = approval.has_value(),
                                    .has_concurrency_group = cell.concurrency.has_value()};
  auto plan = std::make_shared<records::ExecutionPlan>();
  *plan->mutable_spec() = std::move(spec);
  if (miss_reason.empty()) {
    plan->set_key(key.digest);
    plan->mutable_parts()->Swap(&key.parts);
  }
  if (!job.junit_reports.empty()) plan->set_inputs_digest(key.digest);
  *plan->mutable_retry() = RetryRuleOf(job);
  plan->set_pipeline(run.pipeline());
  plan->set_job(cell.name);
  plan->set_run_id(run.id());
  plan->set_shares_identity(job.cache && !job.id_tokens.empty());
  ASSIGN_OR_RETURN(auto growth_limit, PlanGrowthLimit(deps_.readers, run, plan_, cell.name, job));
  return Prepared::Work{.plan = std::move(plan),
                        .priority = job.priority,
                        .terms = PlanRepeating(job, repeat_facts),
                        .miss_reason = miss_reason,
                        .growth_limit = std::move(growth_limit),
                        .release = std::move(release),
                        .approval = std::move(approval),
                        .id_token_subject = std::move(subject)};
}

}  // namespace buildml::server
