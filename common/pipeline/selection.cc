#include "common/pipeline/selection.h"

#include <algorithm>
#include <string>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/pipeline/functions.h"

namespace buildml::pipeline {
namespace {

bool IsPosition(const Value& key) {
  return key.is_text() && !key.text().empty() &&
         std::ranges::all_of(key.text(), absl::ascii_isdigit);
}

Reference Extended(Reference reference, const std::string& name) {
  reference.path.push_back(name);
  return reference;
}

absl::Status HoldsNothing(const Value& value) {
  return Refuse(value.text(), "has no items or properties; if it is JSON, use fromJSON()");
}

}  // namespace

Selection::Selection(Item start, const Scope& scope, const Location& at, Diagnostics& diagnostics)
    : scope_(scope), at_(at), diagnostics_(diagnostics), items_{std::move(start)} {}

absl::Status Selection::Index(const Value& key) {
  if (key.is_list() || key.is_map()) return absl::InvalidArgumentError(NotText(key));
  std::vector<Item> found;
  for (const Item& item : items_) {
    if (!diagnostics_.Spend(kWorkPerValue + key.size(), at_)) break;
    const auto* reference = std::get_if<Reference>(&item);
    RETURN_IF_ERROR(reference == nullptr ? IndexValue(std::get<Value>(item), key, found)
                                         : IndexReference(*reference, key, found));
  }
  items_ = std::move(found);
  return absl::OkStatus();
}

absl::Status Selection::IndexValue(const Value& value, const Value& key, std::vector<Item>& found) {
  origin_ = Either(origin_, value.origin());
  if (value.is_unknown() || key.is_unknown()) {
    unknown_ = true;
  } else if (value.is_null() || key.is_null()) {
    return absl::OkStatus();
  } else if (value.is_map()) {
    const Value* member =
        value.Find(key.is_bool() ? absl::AsciiStrToLower(key.text()) : key.text());
    if (member != nullptr) found.emplace_back(*member);
  } else if (!value.is_list()) {
    return HoldsNothing(value);
  } else if (!key.is_bool() && !IsPosition(key)) {
    return absl::InvalidArgumentError(absl::StrCat(
        "a list has no ", Quote(key.text()), "; number its items from 0, or write LIST.*.NAME"));
  } else {
    size_t position = key.truthy() ? 1 : 0;
    if ((key.is_bool() || absl::SimpleAtoi(key.text(), &position)) &&
        position < value.items().size()) {
      found.emplace_back(value.items()[position]);
    }
  }
  return absl::OkStatus();
}

absl::Status Selection::IndexReference(const Reference& reference, const Value& key,
                                       std::vector<Item>& found) {
  if (!reference.is_partial()) {
    // `needs.JOB.images` is a list, and also has each image under its name.
    const bool names_image = reference.context == Context::kNeeds && reference.path.size() == 2 &&
                             reference.path[1] == "images" && key.is_text() && !IsPosition(key);
    if (!names_image) return IndexValue(Resolve(reference), key, found);
    found.emplace_back(Extended(reference, key.text()));
    return absl::OkStatus();
  }
  if (key.is_unknown()) {
    // The chain goes on through everything that the key could name, to learn the result's origin.
    unknown_ = true;
    return AddContents(reference, found);
  }
  if (key.is_null()) return absl::OkStatus();
  Reference inner = Extended(reference, key.text());
  RETURN_IF_ERROR(inner.Check());
  // Every job has the same properties, and Check knows them. Other names may be missing.
  if (reference.context != Context::kNeeds || reference.path.size() != 1) {
    const Value names = NamesIn(reference);
    origin_ = Either(origin_, names.origin());
    if (names.is_list() && std::ranges::count(names.items(), key.text(), &Value::text) == 0) {
      return absl::OkStatus();
    }
  }
  found.emplace_back(std::move(inner));
  return absl::OkStatus();
}

absl::Status Selection::Filter() {
  filtered_ = true;
  std::vector<Item> found;
  for (const Item& item : items_) RETURN_IF_ERROR(AddContents(item, found));
  items_ = std::move(found);
  return absl::OkStatus();
}

absl::Status Selection::AddContents(const Item& item, std::vector<Item>& found) {
  const auto* reference = std::get_if<Reference>(&item);
  const bool partial = reference != nullptr && reference->is_partial();
  const Value contents = partial ? NamesIn(*reference) : Resolve(item);
  origin_ = Either(origin_, contents.origin());
  unknown_ = unknown_ || contents.is_unknown();
  if (contents.is_text() || contents.is_bool()) return HoldsNothing(contents);
  for (const Value& inner : contents.items()) {
    found.push_back(partial ? Item(Extended(*reference, inner.text())) : Item(inner));
  }
  for (const Value::Member& member : contents.members()) found.emplace_back(member.value);
  return absl::OkStatus();
}

Value Selection::Result() {
  std::vector<Value> values;
  for (const Item& item : items_) {
    Value value = Resolve(item);
    origin_ = Either(origin_, value.origin());
    // An unknown value may turn out null, which a filter would leave out.
    unknown_ = unknown_ || value.is_unknown();
    if (!value.is_null()) values.push_back(std::move(value));
  }
  if (unknown_ || diagnostics_.exhausted()) return Value::Unknown(origin_);
  if (filtered_) return Value::List(std::move(values)).From(origin_).At(at_);
  return (values.empty() ? Value() : values[0]).From(origin_);
}

Value Selection::Resolve(const Item& item) {
  const auto* reference = std::get_if<Reference>(&item);
  if (reference == nullptr) return Charge(std::get<Value>(item));
  if (!reference->is_partial()) return Charge(scope_.look_up(*reference, at_));
  Value names = NamesIn(*reference);
  if (names.is_unknown()) return names;
  std::vector<Value::Member> members;
  members.reserve(names.items().size());
  for (const Value& name : names.items()) {
    members.push_back({name.text(), at_, Resolve(Extended(*reference, name.text())).At(at_)});
  }
  const Value map = Value::Map(std::move(members)).At(at_);
  return map.From(Either(names.origin(), map.origin()));
}

Value Selection::NamesIn(const Reference& partial) {
  if (!scope_.names || diagnostics_.exhausted()) return Value::Unknown();
  return Charge(scope_.names(partial, at_));
}

Value Selection::Charge(Value value) {
  return diagnostics_.Spend(WorkOf(value), at_) ? std::move(value) : Value::Unknown();
}

}  // namespace buildml::pipeline
