// Planning the part of a job that makes, copies or tags images.

#ifndef SERVER_PLAN_JOBS_IMAGE_JOB_H_
#define SERVER_PLAN_JOBS_IMAGE_JOB_H_

#include <map>
#include <string>
#include <vector>

#include "server/plan/bake/bake.h"
#include "server/plan/jobs/job_description.h"
#include "server/plan/jobs/registries.h"
#include "server/plan/jobs/workspace.h"

namespace buildml::server {

// An ImageJob plans one job, and borrows everything it is given.
class ImageJob {
 public:
  struct Context {
    const PlanDeps& deps;
    const v1::Run& run;
    const records::RunPlan& plan;
    RunPins& pins;
    Registries& registries;
    Workspaces& workspaces;
  };

  ImageJob(Context context, const std::string& name, const pipeline::Job& job)
      : context_(context), name_(name), job_(job) {}

  // Describes the job's `bake` or `commit_image`, if it has one. The spec's checkouts must be set.
  absl::Status Plan(JobDescription& description);
  // After Plan: gives each bake target its cache ladder, if the job has one.
  absl::Status AddLadders(const std::string& key, v1::JobSpec& spec);
  absl::Status PlanMirror(const pipeline::Mirror& mirror);

  // The tags that the server moves once the content exists. Nothing if the job names no tag.
  std::optional<records::Release> TakeRelease();

 private:
  absl::Status PlanBake(const pipeline::Bake& bake, JobDescription& description);
  absl::Status PlanTarget(EvaluatedTarget evaluated, JobDescription& description);
  absl::Status KeepAllowedExports(v1::BakeTarget& target, JobDescription& description);
  absl::Status KeepAllowedImports(v1::BakeTarget& target, v1::BakeSpec& bake) const;
  WithheldWrites* WithholdWrite(JobDescription& description) const;
  absl::Status PlanCommit(const pipeline::CommitImage& commit, JobDescription& description);
  absl::StatusOr<std::string> Destination(const std::string& reference) const;
  absl::Status AddTags(const std::vector<std::string>& tags, records::ImageRelease image);

  const Context context_;
  const std::string& name_;
  const pipeline::Job& job_;
  // The platforms of each bake target that is built.
  std::map<std::string, std::vector<std::string>> platforms_;
  records::Release release_;
};

// The error for two jobs of a run that would write one tag.
absl::Status TagClash(const std::string& tag, const std::string& first, const std::string& second);

}  // namespace buildml::server

#endif  // SERVER_PLAN_JOBS_IMAGE_JOB_H_
