#include "common/pipeline/row.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "common/base/digest.h"
#include "common/base/text.h"

namespace buildml::pipeline {
namespace {

std::string ShortLabel(const std::string& label) {
  constexpr size_t kLongest = 80;
  constexpr size_t kHashDigits = 16;
  if (label.size() <= kLongest) return label;
  size_t kept = kLongest - kHashDigits - 1;
  while (!IsUtf8(label.substr(0, kept))) --kept;
  return absl::StrCat(label.substr(0, kept), "~", Sha256Hex(label).substr(0, kHashDigits));
}

}  // namespace

std::optional<std::string> LabelOf(const Value& value) {
  WorkBudget::Checkpoint();
  if (value.is_unknown()) return "?";
  if (value.is_null()) return "null";
  if (value.is_bool()) return value.truthy() ? "true" : "false";
  if (value.is_map()) {
    const Value* name = value.Find("name");
    return name == nullptr || name->is_null() ? std::nullopt : LabelOf(*name);
  }
  if (value.is_text()) return ShortLabel(value.text());
  std::vector<std::string> labels;
  for (const Value& item : value.items()) {
    std::optional<std::string> label = LabelOf(item);
    if (!label) return std::nullopt;
    labels.push_back(*std::move(label));
  }
  return ShortLabel(absl::StrJoin(labels, "+"));
}

std::string LabelOfData(const Value& value) {
  if (std::optional<std::string> label = LabelOf(value)) return *std::move(label);
  for (const char* key : {"label", "id"}) {
    const Value* name = value.Find(key);
    if (name != nullptr && !name->is_null()) return LabelOfData(*name);
  }
  std::vector<std::string> labels;
  labels.reserve(value.items().size() + value.members().size());
  for (const Value& item : value.items()) labels.push_back(LabelOfData(item));
  for (const Value::Member& member : value.members()) labels.push_back(LabelOfData(member.value));
  return ShortLabel(absl::StrJoin(labels, "+"));
}

const Setting* Row::Find(absl::string_view key) const {
  for (const auto& setting : settings) {
    if (setting->key == key) return setting.get();
  }
  return nullptr;
}

std::string Row::Suffix() const {
  WorkBudget::Checkpoint();
  std::string suffix;
  for (const auto& setting : settings) {
    if (!setting->label) continue;
    absl::StrAppend(&suffix, suffix.empty() ? "[" : ",", setting->key, "=",
                    absl::StrReplaceAll(Printable(*setting->label), {{"[", "("}, {"]", ")"}}));
  }
  return suffix.empty() ? suffix : suffix + "]";
}

Origin Row::SuffixOrigin() const {
  Origin origin = Origin::kAuthor;
  for (const auto& setting : settings) {
    const Value* name = setting->value.Find("name");
    if (setting->label)
      origin = Either(origin, (name != nullptr ? *name : setting->value).origin());
  }
  return origin;
}

std::string Row::Identity(const std::vector<std::string>& axes) const {
  WorkBudget::Checkpoint();
  std::string identity;
  for (const std::string& axis : axes) {
    const Setting* setting = Find(axis);
    if (setting != nullptr && setting->label) {
      absl::StrAppend(&identity, setting->label->size(), ":", *setting->label);
    }
    identity.push_back(',');
  }
  return identity;
}

std::vector<std::string> Row::Axes() const {
  std::vector<std::string> axes;
  for (const auto& setting : settings) {
    if (setting->label) axes.push_back(setting->key);
  }
  return axes;
}

Value Row::ToValue() const {
  WorkBudget::Checkpoint();
  std::vector<Value::Member> members;
  members.reserve(settings.size());
  for (const auto& setting : settings) members.push_back({setting->key, {}, setting->value});
  return Value::Map(std::move(members));
}

RowIndex::RowIndex(const std::vector<Row>& rows) : rows_(&rows) {
  for (size_t i = 0; i < rows.size(); ++i) {
    shapes_[rows[i].Axes()].rows.push_back(static_cast<int>(i));
  }
}

std::vector<int> RowIndex::Agreeing(const Row& row, const Location& at, Diagnostics& diagnostics) {
  std::vector<int> agreeing;
  for (auto& [axes, shape] : shapes_) {
    Axes shared = axes;
    std::erase_if(shared, [&row](const std::string& axis) {
      const Setting* setting = row.Find(axis);
      return setting == nullptr || !setting->label;
    });
    const auto [table, is_new] = shape.by_subset.try_emplace(shared);
    if (!diagnostics.Spend(kWorkPerRow * (is_new ? shape.rows.size() : 1), at)) break;
    if (is_new) {
      for (const int index : shape.rows) {
        table->second[(*rows_)[index].Identity(shared)].push_back(index);
      }
    }
    if (const auto found = table->second.find(row.Identity(shared)); found != table->second.end()) {
      agreeing.insert(agreeing.end(), found->second.begin(), found->second.end());
    }
  }
  std::ranges::sort(agreeing);
  return agreeing;
}

}  // namespace buildml::pipeline
