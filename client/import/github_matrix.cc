#include "client/import/github_matrix.h"

#include <algorithm>
#include <set>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace buildml::importer {
namespace {

using Members = std::vector<Value::Member>;

// GitHub allows 256 cells after `exclude`. A larger matrix is left for buildml to expand.
constexpr size_t kMostCombinations = 4096;

bool IsAxisKey(const std::string& key) { return key != "include" && key != "exclude"; }

bool HoldsExpression(const Value& value) {
  return absl::StrContains(value.text(), "${{") ||
         std::ranges::any_of(value.items(), HoldsExpression) ||
         std::ranges::any_of(value.members(), [](const Value::Member& member) {
           return HoldsExpression(member.value);
         });
}

// The text of each scalar in `value`.
std::string Flatten(const Value& value) {
  std::vector<std::string> parts;
  parts.reserve(value.items().size() + value.members().size());
  for (const Value& item : value.items()) parts.push_back(Flatten(item));
  for (const Value::Member& member : value.members()) parts.push_back(Flatten(member.value));
  return value.is_scalar() ? value.text() : absl::StrJoin(parts, "-");
}

// Whether `value` is `pattern` or, for maps, has at least its members.
bool Covers(const Value& value, const Value& pattern) {
  if (!pattern.is_map()) return !value.is_map() && Flatten(value) == Flatten(pattern);
  return value.is_map() &&
         std::ranges::all_of(pattern.members(), [&value](const Value::Member& member) {
           return Covers(Get(value, member.key), member.value);
         });
}

Value With(const Value& map, const std::string& key, Value value) {
  Members members = map.members();
  const auto old = std::ranges::find(members, key, &Value::Member::key);
  if (old == members.end()) {
    members.push_back({key, map.at(), std::move(value)});
  } else {
    old->value = std::move(value);
  }
  return Value::Map(std::move(members)).At(map.at());
}

const Value::Member* FindInAnyCase(const Value& map, const std::string& key) {
  const auto found = std::ranges::find_if(map.members(), [&key](const Value::Member& member) {
    return absl::EqualsIgnoreCase(member.key, key);
  });
  return found == map.members().end() ? nullptr : &*found;
}

// The value in `cell` at `path`, whose keys are given the case that they have there.
const Value* FollowInAnyCase(const Value& cell, std::vector<std::string>& path) {
  const Value* value = &cell;
  for (size_t i = 1; i < path.size(); ++i) {
    // What is inside a list or an expression is not followed.
    if (value->is_list() || (value->is_text() && HoldsExpression(*value))) break;
    const Value::Member* member = FindInAnyCase(*value, path[i]);
    if (member == nullptr) return nullptr;
    path[i] = member->key;
    value = &member->value;
  }
  return value;
}

// `values` with a `name` in each map, since buildml names cells by it: the value of the first key
// that tells them apart, or else all their values.
Value Named(const Value& values) {
  std::vector<Value> items = values.items();
  const auto is_nameless = [](const Value& item) { return item.is_map() && !item.Find("name"); };
  const auto first = std::ranges::find_if(items, is_nameless);
  if (first == items.end()) return values;
  std::string key;
  for (const Value::Member& member : first->members()) {
    std::set<std::string> texts;
    for (const Value& item : items) texts.insert(Get(item, member.key).text());
    if (key.empty() && texts.size() == items.size() && !texts.contains("")) key = member.key;
  }
  for (Value& item : items) {
    if (!is_nameless(item)) continue;
    item = With(item, "name", Value::Text(Flatten(key.empty() ? item : Get(item, key))));
  }
  return Value::List(std::move(items)).At(values.at());
}

// `entry` of `include`, with a `name` in each map that it adds to an axis of `matrix`.
Value NamedEntry(const Value& entry, const Value& matrix) {
  Value named = entry;
  for (const Value::Member& member : entry.members()) {
    const Value axis = Get(matrix, member.key);
    const auto has_it = [&member](const Value& item) { return Covers(item, member.value); };
    if (axis.is_list() && member.value.is_map() && member.value.Find("name") == nullptr &&
        std::ranges::none_of(axis.items(), has_it)) {
      named =
          With(named, member.key, With(member.value, "name", Value::Text(Flatten(member.value))));
    }
  }
  return named;
}

}  // namespace

Matrix::Matrix(Value written) : written_(std::move(written)) {
  has_expressions_ = HoldsExpression(written_);
  Expand();
  first_cells_ = cells_;
}

void Matrix::Expand() {
  cells_ = {Value::Map({})};
  origins_ = {Origin()};
  if (written_.is_null()) return;
  const Value include = Get(written_, "include");
  is_known_ = written_.is_map() && (include.is_null() || include.is_list()) &&
              std::ranges::all_of(include.items(), &Value::is_map);
  bool has_axes = false;
  for (const Value::Member& axis : written_.members()) {
    if (!IsAxisKey(axis.key)) continue;
    has_axes = true;
    has_computed_axis_ = has_computed_axis_ || !axis.value.is_list();
    is_known_ = is_known_ && cells_.size() * axis.value.items().size() <= kMostCombinations;
    if (!axis.value.is_list() || !is_known_) continue;
    std::vector<Value> longer;
    for (const Value& cell : cells_) {
      for (const Value& item : axis.value.items()) longer.push_back(With(cell, axis.key, item));
    }
    cells_ = std::move(longer);
  }
  if (!has_axes || !is_known_) cells_.clear();
  const Value exclude = Get(written_, "exclude");
  for (const Value& entry : exclude.items()) {
    std::erase_if(cells_, [&entry](const Value& cell) { return Covers(cell, entry); });
  }
  origins_.clear();
  for (const Value& cell : cells_) origins_.push_back({cell, {}});
  const size_t combinations = cells_.size();
  for (size_t index = 0; is_known_ && index < include.items().size(); ++index) {
    const Value& entry = include.items()[index];
    // Whether an entry matches an axis that is an expression is not known, so it counts as a cell.
    const auto fits = [&](const Value& axes) {
      return std::ranges::all_of(entry.members(), [&](const Value::Member& member) {
        return written_.Find(member.key) == nullptr ||
               (axes.Find(member.key) && Covers(Get(axes, member.key), member.value));
      });
    };
    bool matched = false;
    for (size_t i = 0; i < combinations; ++i) {
      if (!fits(origins_[i].axes)) continue;
      matched = true;
      origins_[i].entries.push_back(index);
      for (const Value::Member& member : entry.members()) {
        if (!written_.Find(member.key)) cells_[i] = With(cells_[i], member.key, member.value);
      }
    }
    if (matched) continue;
    cells_.push_back(entry);
    origins_.push_back({Value(), {index}});
  }
}

void Matrix::Remove(const std::function<bool(const Value& cell)>& unwanted) {
  std::vector<Value> kept;     // The axes of the combinations that stay.
  std::vector<Value> removed;  // Those of the others.
  std::set<size_t> entries;
  bool removes = false;
  for (size_t i = 0; i < cells_.size(); ++i) {
    const bool stays = !unwanted(cells_[i]);
    removes = removes || !stays;
    if (stays) entries.insert(origins_[i].entries.begin(), origins_[i].entries.end());
    if (origins_[i].axes.is_map()) (stays ? kept : removed).push_back(origins_[i].axes);
  }
  if (!removes) return;
  if (kept.empty() && entries.empty()) {
    cells_.clear();
    return;
  }
  // Whether some combination that stays has each of the values that `pattern` gives to an axis.
  const auto survives = [&](const Value& pattern) {
    return std::ranges::all_of(pattern.members(), [&](const Value::Member& member) {
      return !Get(written_, member.key).is_list() || HoldsExpression(member.value) ||
             std::ranges::any_of(kept, [&member](const Value& axes) {
               return Covers(Get(axes, member.key), member.value);
             });
    });
  };
  Members members;
  const auto add = [&](const std::string& key, std::vector<Value> items) {
    if (!items.empty()) members.push_back({key, written_.at(), Value::List(std::move(items))});
  };
  for (const Value::Member& axis : written_.members()) {
    if (!IsAxisKey(axis.key) || kept.empty()) continue;
    std::vector<Value> items = axis.value.items();
    std::erase_if(items, [&](const Value& item) { return !survives(With({}, axis.key, item)); });
    if (!axis.value.is_list()) members.push_back(axis);
    add(axis.key, std::move(items));
  }
  std::vector<Value> exclude = ItemsOf(Get(written_, "exclude"));
  exclude.insert(exclude.end(), removed.begin(), removed.end());
  std::erase_if(exclude, [&](const Value& entry) { return kept.empty() || !survives(entry); });
  add("exclude", std::move(exclude));
  std::vector<Value> include;
  include.reserve(entries.size());
  for (const size_t index : entries) include.push_back(written_.Find("include")->items()[index]);
  add("include", std::move(include));
  written_ = Value::Map(std::move(members)).At(written_.at());
  Expand();
}

Value Matrix::Written() const {
  Value written = written_;
  for (const Value::Member& axis : written_.members()) {
    if (IsAxisKey(axis.key)) written = With(written, axis.key, Named(axis.value));
  }
  const Value include = Get(written_, "include");
  if (!include.is_list()) return written;
  std::vector<Value> entries = include.items();
  for (Value& entry : entries) entry = NamedEntry(entry, written_);
  return With(written, "include", Value::List(std::move(entries)).At(include.at()));
}

std::optional<Term> Matrix::LookUp(const std::vector<std::string>& path) const {
  std::vector<std::string> ours = path;
  ours[0] = "matrix";
  if (written_.is_null()) return std::nullopt;
  const bool is_computed =
      !is_known_ || path.size() == 1 || (has_computed_axis_ && Get(written_, path[1]).is_text());
  if (is_computed) return Reference(ours, Term::kAnything);
  int types = 0;
  for (const Value& cell : cells_) {
    const Value* value = FollowInAnyCase(cell, ours);
    if (value == nullptr || value->is_null()) {
      types |= Term::kMayBeNull;
    } else if (!value->is_scalar() || HoldsExpression(*value)) {
      types |= Term::kAnything;
    } else {
      types |= value->is_bool() ? Term::kMayBeBool : Term::kMayBeText;
    }
  }
  if (has_computed_axis_ && written_.Find("include") != nullptr) types |= Term::kMayBeNull;
  if (types != Term::kMayBeNull) return Reference(ours, types, !has_expressions_);
  const bool was_removed = std::ranges::any_of(
      first_cells_, [&ours](const Value& cell) { return FollowInAnyCase(cell, ours) != nullptr; });
  return was_removed ? std::optional(Term()) : std::nullopt;
}

Term Matrix::InCell(const Term& term, const Value& cell) {
  return Substitute(term, [&cell](const Term& reference) -> std::optional<Term> {
    if (!reference.Reads("matrix")) return std::nullopt;
    const Value* value = cell.Follow(absl::MakeConstSpan(reference.path).subspan(1));
    // Only the references of a matrix that has no expressions are trusted.
    if (value == nullptr) return reference.trusted ? std::optional(Term()) : std::nullopt;
    if (value->is_map() || HoldsExpression(*value)) return std::nullopt;
    if (value->is_null()) return Term();
    if (value->is_bool()) return Bool(value->truthy());
    if (value->is_text()) return Text(value->text());
    Term list{.kind = Term::Kind::kList};
    for (const Value& item : value->items()) list.operands.push_back(Text(Flatten(item)));
    return list;
  });
}

std::string Matrix::NameOf(const Value& cell) {
  std::vector<std::string> parts;
  for (const Value::Member& member : cell.members()) {
    parts.push_back(absl::StrCat(member.key, "=", Flatten(member.value)));
  }
  return parts.empty() ? "" : absl::StrCat("[", absl::StrJoin(parts, ","), "]");
}

}  // namespace buildml::importer
