// Planning the part of a job that makes, copies or tags images.

#ifndef SERVER_PLAN_JOBS_IMAGE_JOB_H_
#define SERVER_PLAN_JOBS_IMAGE_JOB_H_

#include <map>
#include <string>
#include <vector>

#include "server/plan/bake/bake.h"
#include "server/plan/jobs/registries.h"
#include "server/plan/jobs/workspace.h"

namespace buildml::server {

// For one job. It borrows everything it is given.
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

  // Fills in the spec's `bake` or `commit_image`, if the job has one. Its checkouts must be set.
  absl::Status Plan(v1::JobSpec& spec);
  // After Plan: what the key covers beyond the spec.
  const std::map<std::string, std::string>& key_parts() const { return key_parts_; }
  // After Plan: gives each bake target its cache ladder, if the job has one.
  absl::Status AddLadders(const std::string& key, v1::JobSpec& spec);
  absl::Status PlanMirror(const pipeline::Mirror& mirror);

  // What is left for the server once the content exists. Nothing if the job names no tag.
  std::optional<records::Release> TakeRelease();

 private:
  absl::Status PlanBake(const pipeline::Bake& bake, v1::JobSpec& spec);
  absl::Status PlanTarget(EvaluatedTarget evaluated, v1::JobSpec& spec);
  absl::Status KeepAllowedExports(v1::BakeTarget& target, v1::BakeSpec& bake);
  absl::Status KeepAllowedImports(v1::BakeTarget& target, v1::BakeSpec& bake) const;
  absl::StatusOr<std::string> PinBaseImage(const std::string& name);
  bool WithholdWrite();
  absl::Status PlanCommit(const pipeline::CommitImage& commit, v1::JobSpec& spec);
  absl::StatusOr<std::string> Destination(const std::string& reference) const;
  absl::Status AddTags(const std::vector<std::string>& tags, records::ImageRelease image);

  const Context context_;
  const std::string& name_;
  const pipeline::Job& job_;
  std::map<std::string, std::string> key_parts_;
  // By bake target, of those that are built.
  std::map<std::string, std::vector<std::string>> platforms_;
  records::Release release_;
};

// The error for two jobs of a run that would write one tag.
absl::Status TagClash(const std::string& tag, const std::string& first, const std::string& second);

}  // namespace buildml::server

#endif  // SERVER_PLAN_JOBS_IMAGE_JOB_H_
