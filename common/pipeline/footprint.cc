#include "common/pipeline/footprint.h"

#include "absl/container/flat_hash_set.h"
#include "common/pipeline/expression.h"

namespace buildml::pipeline {
namespace {

class FootprintMeter {
 public:
  Bytes Of(const Expansion& expansion) {
    for (const auto& file : expansion.files) Add(*file);
    for (const auto& [name, json] : expansion.matrices) total_ += json.size();
    for (const Call& call : expansion.calls) Add(call);
    for (const Instance& instance : expansion.instances) Add(instance);
    total_ += SizeOf(expansion.cells) + SizeOf(expansion.cell_instances);
    for (const Cell& cell : expansion.cells) {
      total_ += cell.name.size() + SizeOf(cell.needs) + SizeOf(cell.optional_needs) +
                SizeOf(cell.later_needs) + (cell.concurrency ? cell.concurrency->group.size() : 0);
      Add(cell.unpaired);
    }
    for (const auto& [cell, tags] : expansion.known_tags) Add(tags);
    return Bytes(static_cast<int64_t>(total_));
  }

 private:
  // The block behind a Value, and an entry of a std::map.
  static constexpr size_t kValueBytes = 192;
  static constexpr size_t kEntryBytes = 128;
  // A parsed expression, for each byte of its source.
  static constexpr size_t kExpressionBytes = 40;

  template <typename Item>
  static size_t SizeOf(const std::vector<Item>& items) {
    return items.capacity() * sizeof(Item);  // NOLINT(bugprone-sizeof-expression)
  }

  void Add(const std::vector<std::string>& texts) {
    total_ += SizeOf(texts);
    for (const std::string& text : texts) total_ += text.size();
  }

  void Add(const Value& value) {
    // The text is in the block that a value's copies share, whatever its kind.
    if (!seen_.insert(&value.text()).second) return;
    total_ += kValueBytes + value.text().size() + SizeOf(value.items()) + SizeOf(value.members());
    for (const Value& item : value.items()) Add(item);
    for (const Value::Member& member : value.members()) {
      total_ += member.key.size();
      Add(member.value);
    }
    if (!value.is_template()) return;
    total_ += value.size() + SizeOf(value.unevaluated().pieces);
    for (const Template::Piece& piece : value.unevaluated().pieces) {
      total_ += kExpressionBytes * piece.source.size();
    }
  }

  void Add(const PipelineFile& file) {
    for (const Value* value : {&file.env, &file.concurrency, &file.returns}) Add(*value);
    for (const auto& [name, param] : file.params) {
      total_ += kEntryBytes + sizeof(param);
      Add(param.options);
      Add(param.fallback);
    }
    total_ += SizeOf(file.jobs);
    for (const JobDefinition& job : file.jobs) {
      total_ += SizeOf(job.needs) + SizeOf(job.steps) + (job.needs.size() + 1) * kEntryBytes;
      for (const Value* value : {&job.matrix, &job.condition, &job.concurrency, &job.approval,
                                 &job.script, &job.finally_script, &job.settings, &job.with}) {
        Add(*value);
      }
      for (const Need& need : job.needs) Add(need.files);
      for (const StepDefinition& step : job.steps) {
        for (const Value* value : {&step.condition, &step.script, &step.env, &step.settings}) {
          Add(*value);
        }
      }
    }
  }

  void Add(const Call& call) {
    total_ += sizeof(call) + SizeOf(call.jobs) +
              (call.arguments.size() + call.late.size() + call.computed.size()) * kEntryBytes;
    for (const auto& [name, value] : call.arguments) {
      total_ += name.size();
      Add(value);
    }
    for (const auto& instances : call.jobs) total_ += SizeOf(instances);
  }

  void Add(const Instance& instance) {
    total_ += sizeof(instance) + SizeOf(instance.needs) + SizeOf(instance.optional_cells);
    for (const auto& paired : instance.needs) total_ += SizeOf(paired);
    Add(instance.name);
    Add(instance.matrix);
    Add(instance.unpaired);
  }

  size_t total_ = 0;
  absl::flat_hash_set<const void*> seen_;
};

}  // namespace

Bytes FootprintOf(const Expansion& expansion) { return FootprintMeter().Of(expansion); }

}  // namespace buildml::pipeline
