// The meaning of `a[key]` and `a.*`.

#ifndef COMMON_PIPELINE_SELECTION_H_
#define COMMON_PIPELINE_SELECTION_H_

#include <variant>
#include <vector>

#include "absl/status/status.h"
#include "common/pipeline/diagnostics.h"
#include "common/pipeline/evaluator.h"
#include "common/pipeline/expression.h"
#include "common/pipeline/value.h"

namespace buildml::pipeline {

// What a chain such as `needs.*.outputs[name]` has picked so far. A part of a context is looked up
// only when the chain has ended, so that `needs.*.result` reads no job's outputs. The scope and the
// diagnostics must outlive the selection.
class Selection {
 public:
  using Item = std::variant<Value, Reference>;

  Selection(Item start, const Scope& scope, const Location& at, Diagnostics& diagnostics);

  // Replaces each item with what it has under `key`.
  absl::Status Index(const Value& key);
  // Replaces each item with everything that it holds.
  absl::Status Filter();
  // The one item or, after a filter, a list of those that are not null.
  Value Result();

 private:
  absl::Status IndexValue(const Value& value, const Value& key, std::vector<Item>& found);
  absl::Status IndexReference(const Reference& reference, const Value& key,
                              std::vector<Item>& found);
  absl::Status AddContents(const Item& item, std::vector<Item>& found);
  Value Resolve(const Item& item);
  // The names under a partial reference, as a list; or unknown.
  Value NamesIn(const Reference& partial);
  Value Charge(Value value);

  const Scope& scope_;
  Location at_;
  Diagnostics& diagnostics_;
  std::vector<Item> items_;
  bool filtered_ = false;
  bool unknown_ = false;
  // The origin of all that has been picked from. Keys do not count, since whoever chooses among the
  // author's texts still gets one of those.
  Origin origin_ = Origin::kAuthor;
};

}  // namespace buildml::pipeline

#endif  // COMMON_PIPELINE_SELECTION_H_
