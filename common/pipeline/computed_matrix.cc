#include "common/pipeline/computed_matrix.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "common/base/text.h"
#include "common/pipeline/expression.h"
#include "common/pipeline/json.h"
#include "common/pipeline/keys.h"

namespace buildml::pipeline {
namespace {

// `value` with the origin of a computed matrix, and placed at `at`, all the way down.
Value MarkComputed(const Value& value, const Location& at) {
  std::vector<Value> items = value.items();
  std::vector<Value::Member> members = value.members();
  for (Value& item : items) item = MarkComputed(item, at);
  for (Value::Member& member : members) member = {member.key, at, MarkComputed(member.value, at)};
  Value marked = value;
  if (value.is_list()) marked = Value::List(std::move(items));
  if (value.is_map()) marked = Value::Map(std::move(members));
  return marked.From(Origin::kComputed).At(at);
}

// `written` with each template replaced by the result of `change`, which is also given the value at
// the same place in `twin`.
Value ReplaceTemplates(const Value& written, const Value& twin,
                       absl::FunctionRef<Value(const Value&, const Value&)> change) {
  if (!written.has_templates()) return written;
  if (written.is_template()) return change(written, twin);
  std::vector<Value> items = written.items();
  for (size_t i = 0; i < items.size(); ++i) {
    items[i] =
        ReplaceTemplates(items[i], i < twin.items().size() ? twin.items()[i] : Value(), change);
  }
  std::vector<Value::Member> members = written.members();
  for (Value::Member& member : members) {
    const Value* inner = twin.Find(member.key);
    member.value = ReplaceTemplates(member.value, inner == nullptr ? Value() : *inner, change);
  }
  return (written.is_list() ? Value::List(std::move(items)) : Value::Map(std::move(members)))
      .At(written.at());
}

// Reports a value of another job that stands where a list or a map must, without fromJSON().
void CheckIsNotPlainOutput(const Value& written, Diagnostics& diagnostics) {
  if (!written.is_template() || !written.unevaluated().whole()) return;
  const Template::Piece& piece = written.unevaluated().pieces[0];
  const Reference& reference = piece.expression.reference;
  if (piece.expression.operation == Operation::kReference && reference.context == Context::kNeeds &&
      reference.path[1] == "outputs") {
    diagnostics.Add(piece.at,
                    absl::StrCat(reference.Spelling(), " is text, and a matrix needs a ",
                                 "list or a map here; write fromJSON(", reference.Spelling(), ")"));
  }
}

bool IsComputedNull(const Value& value) {
  return value.is_null() && value.origin() == Origin::kComputed;
}

}  // namespace

bool IsComputed(const Value& value, const Call& call) {
  bool computed = false;
  ForEachExpression(value, [&](const Expression& expression, const Location& /*at*/) {
    const std::vector<std::string>& path = expression.reference.path;
    computed = computed || Reads(expression, Context::kNeeds) ||
               (Reads(expression, Context::kParams) &&
                (path.empty() ? !call.computed.empty() : call.computed.contains(path[0])));
  });
  return computed;
}

Value EvaluateMatrix(const Value& written, const Call& call, const std::string* json,
                     const Scope& scope, Diagnostics& diagnostics) {
  if (!IsComputed(written, call)) return Evaluate(written, scope, diagnostics);
  CheckIsNotPlainOutput(written, diagnostics);
  for (const Value::Member& member : written.members()) {
    if (member.key != "axes") CheckIsNotPlainOutput(member.value, diagnostics);
  }
  Value stored;
  if (json != nullptr) {
    absl::StatusOr<Value> parsed = ParseJson(*json, Origin::kComputed, written.at());
    if (!parsed.ok())
      diagnostics.Add(written.at(), absl::StrCat("matrix: ", parsed.status().message()));
    if (!parsed.ok() || !diagnostics.Spend(json->size(), written.at())) return Value::Unknown();
    stored = *std::move(parsed);
  }
  return ReplaceTemplates(written, stored, [&](const Value& part, const Value& result) {
    if (!IsComputed(part, call)) return Evaluate(part, scope, diagnostics);
    return MarkComputed(json != nullptr ? result : Evaluate(part, scope, diagnostics), part.at());
  });
}

std::string MatrixAsJson(const Value& written, const Call& call, const Scope& scope,
                         Diagnostics& diagnostics) {
  return ToJson(ReplaceTemplates(written, Value(), [&](const Value& part, const Value& /*twin*/) {
    const int64_t errors = diagnostics.reported();
    Value value = Evaluate(part, scope, diagnostics);
    if (!HoldsUnknown(value)) return value;
    if (IsComputed(part, call) && diagnostics.reported() == errors) {
      diagnostics.Add(part.at(), "matrix: this also depends on something that is not known");
    }
    return Value();
  }));
}

void CheckComputed(const Value& matrix, Diagnostics& diagnostics) {
  if (matrix.is_null()) diagnostics.Add(matrix.at(), "matrix: it is null, and so has 0 cells");
  for (const Value::Member& axis : matrix.members()) {
    if (kMatrixKeys.Has(axis.key)) continue;
    if (IsComputedNull(axis.value) || std::ranges::any_of(axis.value.items(), IsComputedNull)) {
      diagnostics.Add(axis.value.at(), absl::StrCat("matrix: the axis ", Quote(axis.key),
                                                    " is null, or holds null"));
    }
  }
}

Value UnknownRow(const Matrix& sketch, Origin origin) {
  if (!sketch.known) return Value::Unknown(origin);
  std::map<std::string, Origin> origins;
  for (const Row& row : sketch.rows) {
    for (const auto& setting : row.settings) {
      Origin& either = origins.try_emplace(setting->key, Origin::kAuthor).first->second;
      either = Either(either, setting->value.origin());
    }
  }
  std::vector<Value::Member> members;
  members.reserve(origins.size());
  for (const auto& [key, from] : origins) members.push_back({key, {}, Value::Unknown(from)});
  return Value::Map(std::move(members));
}

std::vector<int> AwaitedCells(const Instance& placeholder, const std::vector<int>& needs,
                              const std::vector<int>& optional) {
  const JobDefinition& job = *placeholder.job;
  std::set<std::string> read;
  bool reads_all = placeholder.checks_status;
  for (const Value& value : {job.matrix, job.condition}) {
    ForEachExpression(value, [&](const Expression& expression, const Location& /*at*/) {
      if (!Reads(expression, Context::kNeeds)) return;
      if (expression.reference.path.empty()) {
        reads_all = true;
      } else {
        read.insert(expression.reference.path[0]);
      }
    });
  }
  if (reads_all) return needs;
  std::vector<int> awaited = needs;
  for (size_t i = 0; i < job.needs.size(); ++i) {
    const std::vector<const Instance*>& upstreams = placeholder.needs[i];
    if (upstreams.empty() || read.contains(job.needs[i].link.name)) continue;
    if (upstreams.front()->job->matrix.is_null() && !job.needs[i].optional) continue;
    std::erase_if(awaited, [&upstreams](int cell) {
      return cell >= upstreams.front()->first_cell && cell < upstreams.back()->end_cell;
    });
  }
  // A job with an optional need is decided only once every job before it has ended.
  const auto is_optional = [&](int cell) { return std::ranges::binary_search(optional, cell); };
  return std::ranges::any_of(awaited, is_optional) ? needs : awaited;
}

}  // namespace buildml::pipeline
