#include "server/footprint/outline.h"

#include <algorithm>
#include <set>
#include <utility>
#include <vector>

#include "server/scheduler/fit.h"

namespace buildml::server {
namespace {

void OutlineCheckouts(const v1::JobSpec& detail, v1::JobSpec& outline) {
  std::set<absl::string_view> mirrors;
  bool has_exact = false;
  for (const v1::Checkout& checkout : detail.checkouts()) {
    if (mirrors.insert(checkout.mirror()).second) {
      outline.add_checkouts()->set_mirror(checkout.mirror());
    }
    has_exact |= !checkout.verbatim_tree().empty() || !checkout.attributes_digest().empty();
  }
  if (has_exact) outline.mutable_checkouts(0)->set_attributes_digest("some");
}

void OutlineInputs(const v1::JobSpec& detail, v1::JobSpec& outline) {
  std::vector<const v1::File*> inputs;
  inputs.reserve(detail.inputs_size());
  for (const v1::File& input : detail.inputs()) inputs.push_back(&input);
  std::ranges::stable_sort(inputs, std::greater(), &v1::File::size);
  for (const v1::File* input : inputs) {
    if (outline.inputs_size() < kMostOutlinedInputs) {
      outline.add_inputs()->set_sha256(input->sha256());
    }
    v1::File& last = *outline.mutable_inputs()->rbegin();
    last.set_size(last.size() + input->size());
  }
}

template <typename Messages>
size_t SizeOfMessages(const Messages& messages) {
  size_t size = 0;
  for (const auto& message : messages) size += message.ByteSizeLong();
  return size;
}

size_t SizeOfTexts(const google::protobuf::RepeatedPtrField<std::string>& texts) {
  size_t size = 0;
  for (const std::string& text : texts) size += text.size();
  return size;
}

size_t SizeOfMap(const google::protobuf::Map<std::string, std::string>& map) {
  size_t size = 0;
  for (const auto& [name, value] : map) size += name.size() + value.size();
  return size;
}

// A plan whose spec is borrowed.
struct OutlinedPlan {
  OutlinedPlan(records::ExecutionPlan head, std::shared_ptr<const v1::JobSpec> shared)
      : plan(std::move(head)), outline(std::move(shared)) {
    // The plan is only ever given out as const, so nothing changes the outline through it.
    plan.unsafe_arena_set_allocated_spec(const_cast<v1::JobSpec*>(outline.get()));
  }
  OutlinedPlan(const OutlinedPlan&) = delete;
  OutlinedPlan& operator=(const OutlinedPlan&) = delete;
  ~OutlinedPlan() { static_cast<void>(plan.unsafe_arena_release_spec()); }

  records::ExecutionPlan plan;
  const std::shared_ptr<const v1::JobSpec> outline;
};

}  // namespace

v1::JobSpec OutlineOf(v1::JobSpec spec) {
  const bool needs_runs_steps = HostRequirements::Of(spec).steps;
  v1::JobSpec detail;
  SwapDetail(spec, detail);
  for (const v1::Step& step : detail.steps()) {
    v1::Step& outlined = *spec.add_steps();
    if (step.has_timeout()) *outlined.mutable_timeout() = step.timeout();
  }
  // An empty step stands for whatever else in the detail needs an agent that runs steps.
  if (needs_runs_steps && spec.steps().empty()) spec.add_steps();
  OutlineCheckouts(detail, spec);
  OutlineInputs(detail, spec);
  return spec;
}

void SwapDetail(v1::JobSpec& a, v1::JobSpec& b) {
  a.mutable_script()->swap(*b.mutable_script());
  a.mutable_finally_script()->swap(*b.mutable_finally_script());
  a.mutable_steps()->Swap(b.mutable_steps());
  a.mutable_env()->swap(*b.mutable_env());
  a.mutable_checkouts()->Swap(b.mutable_checkouts());
  a.mutable_sources()->Swap(b.mutable_sources());
  a.mutable_inputs()->Swap(b.mutable_inputs());
  a.mutable_outputs()->Swap(b.mutable_outputs());
  a.mutable_optional_outputs()->Swap(b.mutable_optional_outputs());
  a.mutable_junit_reports()->Swap(b.mutable_junit_reports());
  if (!a.has_bake() && !b.has_bake()) return;
  a.mutable_bake()->mutable_targets()->Swap(b.mutable_bake()->mutable_targets());
  a.mutable_bake()->mutable_warnings()->Swap(b.mutable_bake()->mutable_warnings());
  a.mutable_bake()->mutable_base_images()->Swap(b.mutable_bake()->mutable_base_images());
}

Bytes MemoryOfOutline(const v1::JobSpec& outline) {
  return Bytes(static_cast<int64_t>(outline.SpaceUsedLong() +
                                    2 * outline.requirements().SpaceUsedLong() +
                                    2 * outline.container().ByteSizeLong()));
}

std::string LargestPartOf(const v1::JobSpec& spec) {
  const std::vector<std::pair<size_t, const char*>> parts = {
      {spec.script().size(), "\"run\""},
      {spec.finally_script().size(), "\"finally\""},
      {SizeOfMessages(spec.steps()), "\"steps\""},
      {SizeOfMap(spec.env()), "\"env\""},
      {SizeOfMessages(spec.checkouts()), "checkouts with their git tags"},
      {SizeOfTexts(spec.sources()), "\"sources\""},
      {SizeOfMessages(spec.inputs()), "files from \"needs\""},
      {SizeOfTexts(spec.outputs()), "\"outputs\""},
      {SizeOfTexts(spec.junit_reports()), "\"reports\""},
      {spec.bake().ByteSizeLong(), "\"bake\""},
      {spec.requirements().ByteSizeLong(), "\"runs_on\""},
      {spec.container().ByteSizeLong(), "\"container\""},
      {SizeOfMap(spec.caches()), "\"caches\""},
      {SizeOfMessages(spec.secrets()), "\"secrets\""},
  };
  return std::ranges::max_element(parts, {}, &std::pair<size_t, const char*>::first)->second;
}

std::shared_ptr<const records::ExecutionPlan> JoinOutline(
    records::ExecutionPlan head, std::shared_ptr<const v1::JobSpec> outline) {
  const auto joined = std::make_shared<OutlinedPlan>(std::move(head), std::move(outline));
  return {joined, &joined->plan};
}

records::ExecutionPlan HeadOf(records::ExecutionPlan plan) {
  plan.clear_spec();
  // Swaps the parts with an empty list, since clearing them would not free their memory.
  google::protobuf::RepeatedPtrField<v1::KeyPart>().Swap(plan.mutable_parts());
  return plan;
}

}  // namespace buildml::server
