// The part of Binder that is about images.

#include <set>

#include "absl/strings/str_cat.h"
#include "common/base/text.h"
#include "common/pipeline/binder.h"
#include "common/pipeline/field.h"

namespace buildml::pipeline {
namespace {

constexpr size_t kMostNamed = 8;

// Evaluates the map `written` into `variables`, replacing those of the same name. False if its
// names are not known yet.
bool Overlay(const Value* written, const Scope& scope, Diagnostics& diagnostics,
             std::map<std::string, std::string>& variables) {
  if (written == nullptr) return true;
  const Value map = Evaluate(*written, scope, diagnostics);
  for (const Value::Member& member : map.members()) {
    if (!member.value.is_null()) variables[member.key] = member.value.text();
  }
  return map.is_null() || map.is_map();
}

}  // namespace

std::vector<WrittenTag> Binder::KnownTags(const Instance& cell) {
  if (!cell.job->makes_images()) return {};
  return TagsIn(Evaluate(cell.job->settings, LateScope(*cell.call, &cell), diagnostics_),
                diagnostics_);
}

std::optional<Job> Binder::SketchBake(const Instance& cell, const std::string& stand_in) {
  const Value* written = cell.job->settings.Find("bake");
  if (written == nullptr || !cell.sure_to_run) return std::nullopt;
  const WorkLabel label = LabelAt(cell.job->at, cell.job->name);
  Scope scope = LateScope(*cell.call, &cell);
  const Record bake(Field(Evaluate(*written, scope, diagnostics_), "bake", diagnostics_),
                    kBakeKeys);
  if (!bake["files"].present() || !AllKnown(bake["files"]) || !AllKnown(bake["targets"])) {
    return std::nullopt;
  }
  Job job = Read(cell, scope);
  scope.stand_in = stand_in;
  if (job.bake && Overlay(&cell.call->file->env, scope, diagnostics_, job.env) &&
      Overlay(cell.job->settings.Find("env"), scope, diagnostics_, job.env) &&
      Overlay(written->Find("vars"), scope, diagnostics_, job.bake->vars)) {
    return job;
  }
  return std::nullopt;
}

Value Binder::Images(const std::vector<const Instance*>& upstreams, const Reference& reference,
                     const Location& at) {
  if (bindings_ == nullptr) return Value::Unknown();
  const bool named = reference.path.size() == 3;
  std::set<std::string> names;
  std::set<std::string> images;
  // Whether a cell failed, or was skipped after a failure. The other cells' images would then pass
  // for the whole, as in an index of one architecture.
  bool any_failed = false;
  for (const Instance* instance : upstreams) {
    for (int cell = instance->first_cell; cell < instance->end_cell; ++cell) {
      const Upstream* upstream = UpstreamOf(cell);
      if (upstream == nullptr) return Value::Unknown();
      if (upstream->result == "skipped" && !FollowsFault()) continue;
      if (upstream->result == "success" && upstream->images.empty() &&
          !bindings_->if_no_image.ok()) {
        diagnostics_.Abort(bindings_->if_no_image);
        return Value::Unknown();
      }
      any_failed = any_failed || upstream->result != "success";
      for (const auto& [name, image] : upstream->images) {
        names.insert(name);
        if (!named || name == reference.path[2]) images.insert(image);
      }
    }
  }
  if (!any_failed && !images.empty() && !named && reference.path[1] == "images") {
    std::vector<Value> list;
    list.reserve(images.size());
    for (const std::string& image : images) list.push_back(Value::Text(image).At(at));
    return Value::List(std::move(list));
  }
  if (!any_failed && images.size() == 1) return Value::Text(*images.begin());

  const std::string listed = ListSome({names.begin(), names.end()}, kMostNamed);
  std::string problem;
  if (names.empty()) {
    problem = "made no image";
  } else if (any_failed) {
    problem = "failed in one of its cells, so its images are not all there";
  } else if (images.empty()) {
    problem = "made no image of that name, only " + listed;
  } else if (!named && names.size() > 1) {
    problem = absl::StrCat("made several images: ", listed, "; write ", reference.Spelling(1),
                           ".images.NAME");
  } else {
    problem = "made different images in its cells; need only one of them";
  }
  diagnostics_.Add(
      at, absl::StrCat(reference.Spelling(), ": ", Quote(reference.path[0]), " ", problem));
  return Value::Unknown();
}

}  // namespace buildml::pipeline
