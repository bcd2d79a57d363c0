#include "server/plan/jobs/image_job.h"

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "common/api/times.h"
#include "common/base/digest.h"
#include "common/base/work_budget.h"
#include "server/plan/jobs/ladder.h"
#include "server/storage/db/repos.h"
#include "server/storage/db/tags.h"
#include "server/storage/git/fork_hosts.h"

namespace buildml::server {
namespace {

// The name given to the single image of a `commit_image` or `mirror` job.
constexpr char kOnlyImage[] = "image";

records::ImageRelease Named(const std::string& name) {
  records::ImageRelease image;
  image.set_name(name);
  return image;
}

// The cache references among `imports` that some run has written.
absl::StatusOr<std::vector<v1::CacheImport>> Recorded(Database& database,
                                                      const std::vector<v1::CacheImport>& imports) {
  std::vector<v1::CacheImport> recorded;
  for (const v1::CacheImport& import : imports) {
    ASSIGN_OR_RETURN(const TagRecord record, ReadTag(database, import.reference()));
    if (record.written) recorded.push_back(import);
  }
  return recorded;
}

}  // namespace

absl::Status TagClash(const std::string& tag, const std::string& first, const std::string& second) {
  return absl::InvalidArgumentError(
      absl::StrCat(first, " and ", second, " would both write the tag ", tag));
}

absl::Status ImageJob::Plan(JobDescription& description) {
  if (const std::optional<pipeline::Bake>& bake = job_.bake) return PlanBake(*bake, description);
  if (const std::optional<pipeline::CommitImage>& commit = job_.commit_image) {
    return PlanCommit(*commit, description);
  }
  return absl::OkStatus();
}

absl::Status ImageJob::PlanBake(const pipeline::Bake& bake, JobDescription& description) {
  v1::JobSpec& spec = description.spec;
  const pipeline::FileReader read = [&](const std::string& path) -> absl::StatusOr<std::string> {
    ASSIGN_OR_RETURN(std::string text, context_.workspaces.ReadFile(spec, path, false));
    description.bake.file_digests[path] = Sha256Hex(text);
    return text;
  };
  ASSIGN_OR_RETURN(Evaluation evaluation, EvaluateBake(job_, read, context_.deps.settings.buildx));
  description.bake.settings = bake;
  description.bake.typed_variables = evaluation.aliased_variables;
  // In a dry run, notes now that the cache ladder's export is withheld. That must be in the key,
  // and the ladder itself is added only once the key is known.
  if (!bake.cache_ref.empty()) WithholdWrite(description);
  v1::BakeSpec& out = *spec.mutable_bake();
  // Protected and unprotected runs get different builder names, so that an unprotected run gets
  // nothing from a protected run's builder.
  const bool is_protected = TrustOf(context_.run.scope()) == Trust::kProtected;
  out.set_builder_cache((is_protected ? "bake-" : "bake-unprotected-") +
                        Sha256Hex(name_).substr(0, 16));
  out.mutable_warnings()->Assign(evaluation.warnings.begin(), evaluation.warnings.end());
  SideBySide targets;
  for (EvaluatedTarget& target : evaluation.targets) {
    const std::string name = target.target.name();
    RETURN_IF_ERROR(
        targets.Add(Annotate(PlanTarget(std::move(target), description), "target " + name)));
  }
  return targets.status();
}

absl::Status ImageJob::PlanTarget(EvaluatedTarget evaluated, JobDescription& description) {
  v1::JobSpec& spec = description.spec;
  v1::BakeSpec& bake = *spec.mutable_bake();
  v1::BakeTarget& target = *bake.add_targets() = std::move(evaluated.target);
  if (evaluated.call.empty()) {
    platforms_[target.name()] = std::move(evaluated.platforms);
  } else {
    description.bake.calls[target.name()] = evaluated.call;
  }
  if (!target.repository().empty()) RETURN_IF_ERROR(Destination(target.repository()).status());
  RETURN_IF_ERROR(AddTags(evaluated.tags, Named(target.name())));
  WithheldWrites* const withheld =
      target.repository().empty() ? nullptr : WithholdWrite(description);
  if (withheld != nullptr) {
    withheld->repositories[target.name()] = target.repository();
    bake.add_warnings(absl::StrCat("this is a dry run, so the image of ", target.name(),
                                   " is not pushed to ", target.repository()));
    target.clear_repository();
  }
  RETURN_IF_ERROR(KeepAllowedExports(target, description));
  RETURN_IF_ERROR(KeepAllowedImports(target, bake));
  for (const v1::Exporter& output : target.file_outputs()) {
    WorkBudget::Checkpoint();
    const std::string& dest = output.attributes().at("dest");
    // For a `dest` of ".", every file is an output: the agent then builds outside the workspace,
    // which holds nothing but the output.
    const std::string pattern = dest == "." ? "**" : dest;
    if (!absl::c_linear_search(spec.outputs(), pattern)) {
      // The pattern goes first, so that the job's own patterns can exclude some of it.
      spec.add_outputs(pattern);
      std::rotate(spec.mutable_outputs()->begin(), spec.mutable_outputs()->end() - 1,
                  spec.mutable_outputs()->end());
    }
  }
  const auto read = [&](const std::string& path) {
    return context_.workspaces.ReadFile(spec, path, true);
  };
  SideBySide images;
  const auto pin = [&](const std::string& name) -> absl::StatusOr<std::string> {
    absl::StatusOr<std::string> pinned =
        context_.registries.PinReference(context_.pins, name, DigestCheck::kAlways);
    RETURN_IF_ERROR(images.Add(pinned.status()));
    // The name stands in for an answer that has yet to come, and this pass is then void.
    if (!pinned.ok()) return name;
    description.bake.base_images[name] = pinned->substr(pinned->find('@') + 1);
    if (!absl::c_linear_search(bake.base_images(), *pinned)) bake.add_base_images(*pinned);
    return pinned;
  };
  RETURN_IF_ERROR(PinBaseImages(target, read, pin));
  return images.status();
}

// Called where the job would write to a registry. In a dry run, returns the place to note the write
// that is left out; otherwise null.
WithheldWrites* ImageJob::WithholdWrite(JobDescription& description) const {
  if (!context_.plan.pushes_nothing()) return nullptr;
  return description.withheld ? &*description.withheld : &description.withheld.emplace();
}

// For a fork's run, drops with a warning each cache import on a host that forks may not reach. The
// agent contacts each cache's registry, and a fork must not choose which hosts are called.
absl::Status ImageJob::KeepAllowedImports(v1::BakeTarget& target, v1::BakeSpec& bake) const {
  if (TrustOf(context_.run.scope()) != Trust::kFork) return absl::OkStatus();
  ASSIGN_OR_RETURN(const v1::Repo repo,
                   context_.deps.readers.Get(ReadRepo, context_.run.repository()));
  google::protobuf::RepeatedPtrField<v1::CacheImport> asked;
  asked.Swap(target.mutable_cache_imports());
  for (const v1::CacheImport& import : asked) {
    const std::string& reference = import.reference();
    const absl::Status allowed = CheckForkMayReach(repo, reference.substr(0, reference.find('/')));
    if (allowed.ok()) {
      *target.add_cache_imports() = import;
    } else {
      bake.add_warnings(absl::StrCat("the cache ", reference, " is not read: ", allowed.message()));
    }
  }
  return absl::OkStatus();
}

// Drops with a warning each cache export that the run may not write, so that one bake file serves
// every branch. A dry run drops all exports to registries.
absl::Status ImageJob::KeepAllowedExports(v1::BakeTarget& target, JobDescription& description) {
  v1::BakeSpec& bake = *description.spec.mutable_bake();
  google::protobuf::RepeatedPtrField<v1::Exporter> asked;
  asked.Swap(target.mutable_cache_exports());
  for (const v1::Exporter& exporter : asked) {
    WorkBudget::Checkpoint();
    if (const auto ref = exporter.attributes().find("ref"); ref != exporter.attributes().end()) {
      const absl::Status allowed = context_.registries.CheckTag(ref->second);
      if (absl::IsPermissionDenied(allowed)) {
        bake.add_warnings(
            absl::StrCat("the cache of ", target.name(), " is not exported: ", allowed.message()));
        continue;
      }
      RETURN_IF_ERROR(allowed);
      if (WithholdWrite(description) != nullptr) continue;
      ASSIGN_OR_RETURN(const ImageReference cache, ImageReference::Parse(ref->second));
      release_.add_exported_caches(cache.FullTag());
    }
    *target.add_cache_exports() = exporter;
  }
  return absl::OkStatus();
}

absl::Status ImageJob::AddLadders(const std::string& key, v1::JobSpec& spec) {
  const std::optional<pipeline::Bake>& bake = job_.bake;
  if (!bake || bake->cache_ref.empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const ImageReference location, ImageReference::Parse(bake->cache_ref));
  const absl::Status may_write = context_.registries.access().CheckPush(location);
  if (!may_write.ok()) {
    spec.mutable_bake()->add_warnings(
        absl::StrCat("the cache is not exported: ", may_write.message()));
  }
  const v1::Run& run = context_.run;
  absl::string_view branch = run.ref();
  Ladder ladder = {.location = location.Repository(),
                   .scope = run.scope(),
                   .key = key,
                   .commit = run.commit(),
                   .parent = context_.plan.parent(),
                   .merge_base = context_.plan.merge_base(),
                   .branch = absl::ConsumePrefix(&branch, "refs/heads/") ? std::string(branch) : "",
                   .default_branch = context_.plan.default_branch()};
  for (v1::BakeTarget& target : *spec.mutable_bake()->mutable_targets()) {
    WorkBudget::Checkpoint();
    if (!platforms_.contains(target.name())) continue;
    const std::vector<std::string>& platforms = platforms_[target.name()];
    ladder.owner = {run.repository(), name_, target.name(),
                    platforms.empty() ? spec.requirements().arch() : absl::StrJoin(platforms, ",")};
    ASSIGN_OR_RETURN(std::vector<v1::CacheImport> imports,
                     context_.deps.readers.Get(Recorded, ladder.Imports()));
    imports.insert(imports.end(), target.cache_imports().begin(), target.cache_imports().end());
    target.mutable_cache_imports()->Assign(imports.begin(), imports.end());
    if (!may_write.ok() || context_.plan.pushes_nothing()) continue;
    const std::vector<std::string> exports = ladder.Exports();
    target.mutable_ladder_export()->mutable_attributes()->insert(
        {{"type", "registry"}, {"ref", exports.front()}, {"mode", bake->cache_mode}});
    records::ImageRelease& rungs = *release_.add_ladders() = Named(target.name());
    rungs.mutable_tags()->Assign(exports.begin(), exports.end());
  }
  return absl::OkStatus();
}

absl::Status ImageJob::PlanCommit(const pipeline::CommitImage& commit,
                                  JobDescription& description) {
  ASSIGN_OR_RETURN(const std::string repository,
                   Destination(commit.tags.empty() ? commit.repository : commit.tags.front()));
  WithheldWrites* const withheld = WithholdWrite(description);
  v1::CommitSpec& out = withheld != nullptr ? withheld->commit_image.emplace()
                                            : *description.spec.mutable_commit_image();
  out.set_repository(repository);
  out.set_workspace(commit.workspace);
  return AddTags(commit.tags, Named(kOnlyImage));
}

absl::Status ImageJob::PlanMirror(const pipeline::Mirror& mirror) {
  records::ImageRelease image = Named(kOnlyImage);
  for (const std::string& name : mirror.from) {
    ASSIGN_OR_RETURN(*image.add_sources(), context_.registries.PinReference(context_.pins, name));
  }
  release_.set_only_if_tip(mirror.only_if_tip);
  return AddTags(mirror.to, std::move(image));
}

std::optional<records::Release> ImageJob::TakeRelease() {
  if (release_.images().empty() && release_.ladders().empty() &&
      release_.exported_caches().empty()) {
    return std::nullopt;
  }
  release_.set_dry_run(context_.plan.pushes_nothing());
  *release_.mutable_timeout() = ToProto(job_.timeout);
  return std::move(release_);
}

// The repository of `reference`, if the run may push there.
absl::StatusOr<std::string> ImageJob::Destination(const std::string& reference) const {
  ASSIGN_OR_RETURN(const ImageReference image, ImageReference::Parse(reference));
  if (image.host == "localhost") {
    return absl::InvalidArgumentError(absl::StrCat(
        "cannot push to ", reference, ": a name under \"localhost\" needs its registry's port"));
  }
  RETURN_IF_ERROR(context_.registries.access().CheckPush(image));
  return image.Repository();
}

absl::Status ImageJob::AddTags(const std::vector<std::string>& tags, records::ImageRelease image) {
  for (const std::string& text : tags) {
    WorkBudget::Checkpoint();
    RETURN_IF_ERROR(Destination(text).status());
    RETURN_IF_ERROR(context_.registries.CheckTag(text));
    ASSIGN_OR_RETURN(const ImageReference reference, ImageReference::Parse(text));
    const std::string tag = reference.FullTag();
    // Claims the tag for this job within the run, to catch clashes between jobs that could not be
    // seen when the run was submitted.
    ASSIGN_OR_RETURN(const std::string writer,
                     context_.pins.Pin("writer of " + tag, [this] { return name_; }));
    if (writer != name_) return TagClash(tag, writer, name_);
    if (!absl::c_linear_search(image.tags(), tag)) image.add_tags(tag);
  }
  if (!image.tags().empty()) *release_.add_images() = std::move(image);
  return absl::OkStatus();
}

}  // namespace buildml::server
