#include "common/pipeline/pipeline.h"

#include <utility>

#include "common/base/status.h"
#include "common/pipeline/binder.h"
#include "common/pipeline/diagnostics.h"
#include "common/pipeline/expansion.h"
#include "common/pipeline/loader.h"

namespace buildml::pipeline {

struct Graph::Impl {
  Submission submission;
  Expansion expansion;
  std::map<std::string, std::string> params;
};

absl::StatusOr<Graph> Graph::Load(const std::string& path, const FileReader& read,
                                  const Submission& submission, const Limits& limits) {
  auto impl = std::make_shared<Impl>();
  impl->submission = submission;
  Diagnostics diagnostics;
  impl->expansion.files = LoadFiles(path, read, limits, diagnostics);
  Expand(submission.params, &submission, limits, impl->expansion, diagnostics);
  RETURN_IF_ERROR(diagnostics.ToStatus());
  for (const auto& [name, value] : impl->expansion.calls.front().arguments) {
    impl->params[name] = value.text();
  }
  return Graph(std::move(impl));
}

const std::string& Graph::name() const { return impl_->expansion.files[0]->name; }
const std::map<std::string, std::string>& Graph::params() const { return impl_->params; }
const std::optional<Concurrency>& Graph::concurrency() const {
  return impl_->expansion.concurrency;
}
const std::vector<Cell>& Graph::cells() const { return impl_->expansion.cells; }

absl::StatusOr<std::optional<Job>> Graph::Bind(int cell, const Bindings& bindings) const {
  BUILDML_CHECK(cell >= 0 && static_cast<size_t>(cell) < cells().size());
  Diagnostics diagnostics;
  std::optional<Job> job = Binder(&impl_->submission, &bindings, diagnostics)
                               .Bind(*impl_->expansion.cell_instances[cell]);
  RETURN_IF_ERROR(diagnostics.ToStatus());
  return job;
}

std::optional<Job> Graph::SketchBake(int cell, const std::string& stand_in) const {
  BUILDML_CHECK(cell >= 0 && static_cast<size_t>(cell) < cells().size());
  Diagnostics diagnostics;  // Load has reported whatever can be seen this early.
  return Binder(&impl_->submission, nullptr, diagnostics)
      .SketchBake(*impl_->expansion.cell_instances[cell], stand_in);
}

std::vector<std::string> Graph::KnownTags(int cell) const {
  const auto found = impl_->expansion.known_tags.find(cell);
  return found == impl_->expansion.known_tags.end() ? std::vector<std::string>() : found->second;
}

absl::StatusOr<std::vector<std::string>> Validate(const std::string& path, const FileReader& read,
                                                  const std::map<std::string, std::string>& params,
                                                  const Limits& limits) {
  Diagnostics diagnostics;
  Expansion expansion{.files = LoadFiles(path, read, limits, diagnostics)};
  Expand(params, /*submission=*/nullptr, limits, expansion, diagnostics);
  RETURN_IF_ERROR(diagnostics.ToStatus());
  std::vector<std::string> names;
  names.reserve(expansion.cells.size());
  for (Cell& cell : expansion.cells) names.push_back(std::move(cell.name));
  return names;
}

}  // namespace buildml::pipeline
