#include "server/plan/run_planner.h"

#include "absl/algorithm/container.h"
#include "absl/container/flat_hash_map.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "common/api/times.h"
#include "common/base/text.h"
#include "server/grants/vault.h"
#include "server/plan/image_job.h"
#include "server/plan/images.h"
#include "server/plan/key.h"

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
  }
  return out;
}

Need NeedOf(const pipeline::Job& job, const std::string& default_arch) {
  return {.requirements = RequirementsOf(job.runs_on, default_arch),
          .container = job.image || job.bake,
          .bake = job.bake.has_value()};
}

absl::StatusOr<const v1::Job*> YetToRun(int /*job*/) {
  return absl::UnknownError("an upstream job has yet to run");
}

// Copies what needs no looking up.
void CopySettings(const pipeline::Job& job, records::ExecutionPlan& plan) {
  v1::JobSpec& spec = *plan.mutable_spec();
  spec.set_script(job.script);
  spec.set_finally_script(job.finally_script);
  spec.mutable_env()->insert(job.env.begin(), job.env.end());
  *spec.mutable_timeout() = ToProto(job.timeout);
  spec.mutable_outputs()->Assign(job.outputs.begin(), job.outputs.end());
  spec.mutable_caches()->insert(job.caches.begin(), job.caches.end());
  spec.set_memory_per_job_bytes(job.memory_per_job.count());
  for (const pipeline::Secret& secret : job.secrets) {
    v1::SecretUse& use = *spec.add_secrets();
    use.set_name(secret.name);
    use.set_file(secret.file);
  }

  const pipeline::Container& from = job.container;
  v1::ContainerSettings& container = *spec.mutable_container();
  container.set_user(from.user);
  container.set_workdir(from.workdir);
  container.set_privileged(from.privileged);
  container.set_network(from.network);
  container.set_shm_bytes(from.shm_size.count());
  container.mutable_devices()->Assign(from.devices.begin(), from.devices.end());
  container.mutable_groups()->Assign(from.groups.begin(), from.groups.end());

  records::RetryRule& retry = *plan.mutable_retry();
  retry.set_script(job.retry.script);
  retry.set_out_of_memory(job.retry.out_of_memory);
  retry.set_agent_lost(job.retry.agent_lost);
  retry.set_host_fault(job.retry.host_fault);
  retry.set_time_limit(job.retry.time_limit);
}

// The files under $BUILDML_INPUTS, gathered from upstream cells.
class InputTree {
 public:
  absl::Status Add(const std::string& path, const v1::File& file, const v1::Job& maker) {
    const auto [entry, is_new] = files_.try_emplace(path, Entry{&file, &maker});
    const v1::File& first = *entry->second.file;
    const bool same = first.sha256() == file.sha256() && first.executable() == file.executable();
    return is_new || same ? absl::OkStatus() : Clash(path, *entry->second.maker, maker);
  }

  absl::Status CopyTo(v1::JobSpec& spec) const {
    for (const auto& [path, entry] : files_) {
      const auto below = files_.lower_bound(path + "/");
      if (below != files_.end() && absl::StartsWith(below->first, path + "/")) {
        return Clash(path, *entry.maker, *below->second.maker);
      }
      v1::File& input = *spec.add_inputs();
      input = *entry.file;
      input.set_path(path);
    }
    return absl::OkStatus();
  }

 private:
  struct Entry {
    const v1::File* file;
    const v1::Job* maker;
  };

  static absl::Status Clash(const std::string& path, const v1::Job& a, const v1::Job& b) {
    return absl::InvalidArgumentError(
        absl::StrCat(a.name(), " and ", b.name(), " made different files at $BUILDML_INPUTS/", path,
                     "; give them different names, or take only some with needs: {job, files}"));
  }

  std::map<std::string, Entry> files_;
};

}  // namespace

RunPlanner::RunPlanner(const PlanTools& tools, records::RunPlan plan, pipeline::Graph graph,
                       const std::vector<std::string>& job_names, Pins pins)
    : tools_(tools),
      plan_(std::move(plan)),
      graph_(std::move(graph)),
      cell_of_job_(job_names.size(), -1),
      job_of_cell_(graph_.cells().size(), -1),
      pins_(std::move(pins)),
      workspaces_(tools, plan_, pins_) {
  absl::flat_hash_map<absl::string_view, int> cell_by_name;
  for (const pipeline::Cell& cell : graph_.cells()) {
    cell_by_name.emplace(cell.name, static_cast<int>(cell_by_name.size()));
  }
  for (int job = 0; job < std::ssize(job_names); ++job) {
    const auto found = cell_by_name.find(job_names[job]);
    if (found == cell_by_name.end()) continue;
    cell_of_job_[job] = found->second;
    job_of_cell_[found->second] = job;
  }
}

Prepared::Answer RunPlanner::Prepare(const v1::Run& run, int job, const Upstream& upstream) {
  absl::StatusOr<Prepared::Answer> answer = Build(run, job, upstream);
  if (!answer.ok()) return Prepared::Refused{PrintableLines(answer.status().message())};
  return *std::move(answer);
}

absl::StatusOr<RunPlanner::Foresight> RunPlanner::Foresee(const v1::Run& run, int job) {
  ASSIGN_OR_RETURN(const std::optional<pipeline::Job> bound, Bind(run, job, YetToRun));
  if (!bound) return Foresight{.skipped = true};
  if (bound->mirror) return Foresight();
  return Foresight{.need = NeedOf(*bound, tools_.settings.default_arch)};
}

absl::Status RunPlanner::CheckSources(const v1::Run& run,
                                      const std::vector<records::JobRecord>& jobs) {
  // By job, whether it is certain that no "if" skips it.
  std::vector<bool> wanted(jobs.size());
  for (int job = 0; job < std::ssize(jobs); ++job) {
    if (!absl::c_all_of(jobs[job].needs(), [&wanted](int need) -> bool { return wanted[need]; }))
      continue;
    const absl::StatusOr<std::optional<pipeline::Job>> bound = Bind(run, job, YetToRun);
    if (!bound.ok()) continue;
    if (const std::optional<pipeline::Job>& known = *bound) {
      wanted[job] = true;
      RETURN_IF_ERROR(workspaces_.CheckSources(*known));
    }
  }
  return absl::OkStatus();
}

void RunPlanner::Rest() {
  images_since_.reset();
  pins_.ForgetFailures();
  workspaces_.Rest();
}

absl::StatusOr<std::optional<pipeline::Job>> RunPlanner::Bind(const v1::Run& run, int job,
                                                              const Upstream& upstream) {
  if (cell_of_job_[job] < 0) {
    return absl::FailedPreconditionError(
        "this version of the server expands the pipeline differently; start a new run");
  }
  const auto result_of = [&](int cell) -> absl::StatusOr<pipeline::Upstream> {
    ASSIGN_OR_RETURN(const v1::Job* const ended, upstream(job_of_cell_[cell]));
    return pipeline::Upstream{ended->state() == v1::JOB_STATE_SUCCEEDED ? "success" : "failure",
                              {ended->values().begin(), ended->values().end()},
                              {ended->images().begin(), ended->images().end()}};
  };
  return graph_.Bind(cell_of_job_[job],
                     {.run_id = run.id(),
                      .run_number = run.number(),
                      .run_attempt = run.attempt(),
                      .upstream = result_of,
                      .hash_files = [this](const std::vector<std::string>& patterns) {
                        return workspaces_.HashFiles(patterns);
                      }});
}

absl::StatusOr<Prepared::Answer> RunPlanner::Build(const v1::Run& run, int job,
                                                   const Upstream& upstream) {
  ASSIGN_OR_RETURN(const std::optional<pipeline::Job> bound, Bind(run, job, upstream));
  if (!bound) return Prepared::Skipped{};
  const std::string& job_name = graph_.cells()[cell_of_job_[job]].name;
  Registries registries(tools_, run.repository(), run.scope());
  ImageJob images({tools_, run, plan_, pins_, registries, workspaces_}, job_name, *bound);
  if (const std::optional<pipeline::Mirror>& mirror = bound->mirror) {
    RETURN_IF_ERROR(images.PlanMirror(*mirror));
    return Prepared::ReleaseOnly{images.TakeRelease().value_or(records::Release())};
  }
  for (const pipeline::Secret& secret : bound->secrets) {
    RETURN_IF_ERROR(
        tools_.readers.Get(GrantSecret, run.repository(), run.scope(), secret.name).status());
  }
  auto plan = std::make_shared<records::ExecutionPlan>();
  plan->set_pipeline(run.pipeline());
  plan->set_job(job_name);
  plan->set_run_id(run.id());
  CopySettings(*bound, *plan);
  v1::JobSpec& spec = *plan->mutable_spec();
  spec.set_repository(run.repository());
  spec.set_scope(run.scope());
  const Need need = NeedOf(*bound, tools_.settings.default_arch);
  *spec.mutable_requirements() = need.requirements;
  RETURN_IF_ERROR(AddInputs(*bound, upstream, spec));
  ASSIGN_OR_RETURN(const std::string sources_digest, workspaces_.Lay(*bound, spec));
  if (const std::optional<std::string>& name = bound->image) {
    if (!images_since_) images_since_ = absl::Now();
    ASSIGN_OR_RETURN(std::optional<v1::Image> image,
                     ResolveImage(tools_, registries, pins_, *name, need, *images_since_));
    if (!image) return Prepared::AwaitsAgent{need};
    *spec.mutable_image() = *std::move(image);
  }
  RETURN_IF_ERROR(images.Plan(spec));
  SetKey(*plan, sources_digest, bound->unkeyed, images.key_parts());
  RETURN_IF_ERROR(images.AddLadders(plan->key(), spec));
  Prepared::Work work = {
      .plan = plan, .priority = bound->priority, .release = images.TakeRelease()};
  if (!bound->cache) {
    plan->clear_key();
    plan->clear_parts();
    work.miss_reason = need.container ? "the job has \"cache: false\""
                                      : "a job on the host is cached only with \"cache: true\"";
  }
  return work;
}

absl::Status RunPlanner::AddInputs(const pipeline::Job& job, const Upstream& upstream,
                                   v1::JobSpec& spec) const {
  InputTree tree;
  // By folder and pattern of `files`, whether any cell has matched it.
  std::map<std::pair<std::string, std::string>, bool> matched;
  for (const pipeline::Input& input : job.inputs) {
    ASSIGN_OR_RETURN(const v1::Job* const maker, upstream(job_of_cell_[input.cell]));
    ASSIGN_OR_RETURN(const PathFilter filter,
                     PathFilter::Parse(input.files.value_or(std::vector<std::string>{"**"})));
    for (const v1::File& file : maker->outputs()) {
      if (!filter.Selects(file.path())) continue;
      RETURN_IF_ERROR(tree.Add(absl::StrCat(input.folder, "/", file.path()), file, *maker));
    }
    if (!input.files || maker->state() != v1::JOB_STATE_SUCCEEDED) continue;
    for (const PathPattern& pattern : filter.patterns()) {
      matched[{input.folder, pattern.text()}] |=
          pattern.excludes() ||
          std::any_of(maker->outputs().begin(), maker->outputs().end(),
                      [&pattern](const v1::File& file) { return pattern.Matches(file.path()); });
    }
  }
  for (const auto& [wanted, found] : matched) {
    if (found) continue;
    return absl::InvalidArgumentError(
        absl::StrCat("needs: \"", wanted.second, "\" matches no output of ", wanted.first));
  }
  return tree.CopyTo(spec);
}

}  // namespace buildml::server
