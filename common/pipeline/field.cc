#include "common/pipeline/field.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "common/base/status.h"
#include "common/base/text.h"

namespace buildml::pipeline {

absl::StatusOr<bool> ParseBool(absl::string_view text) {
  const std::string word = absl::AsciiStrToLower(text);
  if (word == "true" || word == "yes" || word == "on") return true;
  if (word == "false" || word == "no" || word == "off") return false;
  return Refuse(text, "is not true or false");
}

void Field::Fail(absl::string_view message) const {
  diagnostics_->Add(value_.at(), absl::StrCat(name_, name_.empty() ? "" : ": ", message));
}

void Field::Expected(absl::string_view what) const {
  if (!present() || value_.is_unknown()) return;
  if (value_.is_template()) {
    Fail("an expression cannot be used here");
  } else {
    Fail(absl::StrCat("expected ", what, ", found ",
                      value_.is_scalar() ? Quote(value_.text()) : std::string(value_.KindName())));
  }
}

std::optional<std::string> Field::Text() const {
  WorkBudget::Checkpoint();
  if (value_.is_text() || value_.is_bool()) return value_.text();
  Expected("a single value");
  return std::nullopt;
}

std::optional<int> Field::Int(int least, int most) const {
  int number = 0;
  if (absl::SimpleAtoi(value_.text(), &number) && number >= least && number <= most) return number;
  if (present()) Expected(absl::StrCat("a whole number from ", least, " to ", most));
  return std::nullopt;
}

std::optional<std::string> Field::OneOf(const std::vector<std::string>& choices) const {
  std::optional<std::string> text = Text();
  if (!text || std::ranges::find(choices, *text) != choices.end()) return text;
  Fail(absl::StrCat(Quote(*text), " is not one of ", ListSome(choices, 12),
                    diagnostics_->Suggest(*text, choices)));
  return std::nullopt;
}

std::vector<Field> Field::Items() const {
  if (!present()) return {};
  if (!value_.is_list()) return {*this};
  std::vector<Field> items;
  for (const Value& item : value_.items()) {
    for (Field& inner : Field(item, name_, *diagnostics_).Items()) {
      items.push_back(std::move(inner));
    }
  }
  return items;
}

std::vector<Field::Entry> Field::Entries() const {
  if (!value_.is_map()) Expected("a map of NAME: VALUE");
  std::vector<Entry> entries;
  entries.reserve(value_.members().size());
  for (const Value::Member& member : value_.members()) {
    // An empty value takes its key's place in the file, since the YAML parser places it at whatever
    // follows.
    const Value value = member.value.is_null() ? member.value.At(member.at) : member.value;
    entries.push_back({member.key, member.at, Child(member.key, value)});
  }
  return entries;
}

Record Field::As(const KeyTable& table) const {
  if (present() && !value_.is_map()) {
    Expected(absl::StrCat("a map with keys from ", ListSome(table.List(), 7)));
  }
  for (const Value::Member& member : value_.members()) {
    if (!table.Has(member.key)) diagnostics_->Add(member.at, table.Refuse(member.key));
  }
  return {*this, table};
}

Field Field::Child(absl::string_view key, const Value& value) const {
  return {value, absl::StrCat(name_, name_.empty() ? "" : ".", key), *diagnostics_};
}

bool Field::Entry::CheckName() const {
  if (IsPlainName(key)) return true;
  field.diagnostics().Add(
      at, absl::StrCat(Quote(key),
                       " is not a usable name; use up to 63 letters, digits, \".\", \"_\" or "
                       "\"-\", starting with neither \".\" nor \"-\""));
  return false;
}

Field Record::operator[](absl::string_view key) const {
  BUILDML_CHECK(table_->Has(key));
  if (const Value* value = field_.value().Find(key)) return field_.Child(key, *value);
  // The members of an unknown value are unknown too.
  const Value inside = field_.value().is_unknown() ? Value::Unknown() : Value();
  return {inside.At(field_.value().at()), "", field_.diagnostics()};
}

Field Record::Required(absl::string_view key) const {
  Field field = (*this)[key];
  if (field_.value().is_map() && !field.present()) {
    field_.Fail(absl::StrCat("\"", key, "\" is required"));
  }
  return field;
}

}  // namespace buildml::pipeline
