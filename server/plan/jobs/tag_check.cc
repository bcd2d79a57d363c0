#include "server/plan/jobs/tag_check.h"

#include <set>

#include "absl/strings/str_join.h"
#include "common/api/terms.h"
#include "common/base/work_budget.h"
#include "common/pipeline/selector.h"
#include "server/plan/jobs/image_job.h"

namespace buildml::server {
namespace {

// Checking stops after this many errors, since a matrix repeats one mistake in every cell.
constexpr size_t kMostTagErrors = 50;

using Tags = std::vector<std::string>;

absl::StatusOr<Tags> TagsOf(const PlanDeps& deps, const pipeline::Job& job,
                            const pipeline::FileReader& read) {
  ASSIGN_OR_RETURN(const Evaluation evaluation, EvaluateBake(job, read, deps.settings.buildx));
  Tags tags;
  for (const EvaluatedTarget& target : evaluation.targets) {
    tags.insert(tags.end(), target.tags.begin(), target.tags.end());
  }
  return tags;
}

// The tags that a cell's bake files are already known to write. The files may depend on values that
// are not known yet, so they are evaluated with two different stand-ins for those, and only the
// tags that come out both times count.
absl::StatusOr<Tags> BakedTags(const PlanDeps& deps, const Draft& draft, int cell) {
  const std::optional<pipeline::Job> one = draft.graph.SketchBake(cell, "unknown1");
  const std::optional<pipeline::Job> other = draft.graph.SketchBake(cell, "unknown2");
  if (!one || !other || !one->bake || !other->bake) return Tags();
  const v1::Checkout& source = draft.plan.source();
  ASSIGN_OR_RETURN(const git::Repository repository, deps.mirrors.Open(source.mirror()));
  bool lacks_file = false;
  bool is_in_lfs = false;
  const auto read = [&](const std::string& path) {
    auto text = repository.ReadFile(FilesCommit(source), path, deps.settings.limits.file_size);
    lacks_file = lacks_file || absl::IsNotFound(text.status());
    is_in_lfs = is_in_lfs || absl::IsFailedPrecondition(text.status());
    return text;
  };
  absl::StatusOr<Tags> tags = TagsOf(deps, *one, read);
  // Checks nothing if a bake file could not be read but may be in a submodule, another checkout or
  // Git LFS, none of which has been fetched yet.
  if (is_in_lfs || (lacks_file && (one->submodules || !one->checkouts.empty()))) return Tags();
  if (one->env == other->env && one->bake->vars == other->bake->vars) return tags;
  const absl::StatusOr<Tags> again = TagsOf(deps, *other, read);
  if (tags.status() != again.status()) return Tags();
  RETURN_IF_ERROR(tags.status());
  const std::set<std::string> others(again->begin(), again->end());
  std::erase_if(*tags, [&](const std::string& tag) { return !others.contains(tag); });
  return tags;
}

}  // namespace

absl::Status CheckTags(const PlanDeps& deps, const Draft& draft) {
  const v1::Run& run = draft.record.run();
  const Registries registries(deps, run.repository(), run.scope());
  const std::vector<std::string> names = draft.JobNames();
  const std::set<std::string> chosen(names.begin(), names.end());
  std::map<std::string, std::string> writers;
  std::vector<std::string> errors;
  const auto note = [&errors](const absl::Status& status) {
    if (!status.ok() && errors.size() < kMostTagErrors) errors.emplace_back(status.message());
  };
  for (int cell = 0; cell < std::ssize(draft.graph.cells()); ++cell) {
    const std::string& name = draft.graph.cells()[cell].name;
    if (!chosen.contains(name) || errors.size() == kMostTagErrors) continue;
    const std::string job = pipeline::PlainName(name);
    const WorkLabel label({.job = job});
    Tags tags = draft.graph.KnownTags(cell);
    const absl::StatusOr<Tags> baked = BakedTags(deps, draft, cell);
    note(Annotate(baked.status(), name));
    if (baked.ok()) tags.insert(tags.end(), baked->begin(), baked->end());
    for (const std::string& tag : tags) {
      WorkBudget::Checkpoint();
      note(Annotate(registries.CheckTag(tag), name));
      const std::string& writer = writers.try_emplace(tag, name).first->second;
      if (writer != name) note(TagClash(tag, writer, name));
    }
  }
  return errors.empty() ? absl::OkStatus()
                        : absl::InvalidArgumentError(absl::StrJoin(errors, "\n"));
}

}  // namespace buildml::server
