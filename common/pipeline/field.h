// Reading typed settings out of values, with errors that name the key and its place.

#ifndef COMMON_PIPELINE_FIELD_H_
#define COMMON_PIPELINE_FIELD_H_

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "common/pipeline/diagnostics.h"
#include "common/pipeline/keys.h"
#include "common/pipeline/value.h"

namespace buildml::pipeline {

class Record;

// Parses "true", "yes" or "on", and their opposites, in any case.
absl::StatusOr<bool> ParseBool(absl::string_view text);

// A value, with the name that errors call it. Each reader returns nothing for a value that is
// absent, unknown or invalid, and reports only an invalid one. It does not own the Diagnostics.
class Field {
 public:
  struct Entry;

  Field(Value value, std::string name, Diagnostics& diagnostics)
      : value_(std::move(value)), name_(std::move(name)), diagnostics_(&diagnostics) {}

  const Value& value() const { return value_; }
  bool present() const { return !value_.is_null(); }
  Diagnostics& diagnostics() const { return *diagnostics_; }

  void Fail(absl::string_view message) const;
  // Reports that the field is not `what`, unless it is absent or unknown.
  void Expected(absl::string_view what) const;

  std::optional<std::string> Text() const;
  std::optional<bool> Bool() const { return Parse(ParseBool); }
  std::optional<int> Int(int least, int most) const;
  std::optional<std::string> OneOf(const std::vector<std::string>& choices) const;

  // Passes the field's text through `parse`, which returns an absl::StatusOr.
  template <typename Parser>
  auto Parse(Parser parse) const -> std::optional<typename decltype(parse(""))::value_type> {
    const std::optional<std::string> text = Text();
    if (!text) return std::nullopt;
    auto parsed = parse(*text);
    if (parsed.ok()) return *std::move(parsed);
    Fail(parsed.status().message());
    return std::nullopt;
  }

  // The field's items, with nested lists flattened and nulls left out. Anything but a list is a
  // list of one.
  std::vector<Field> Items() const;
  // The entries of a map whose keys the pipeline chooses.
  std::vector<Entry> Entries() const;
  // Reads the field as a map with the keys of `table`, which must outlive the result. Other keys
  // are errors.
  Record As(const KeyTable& table) const;
  Field Child(absl::string_view key, const Value& value) const;

 private:
  Value value_;
  std::string name_;
  Diagnostics* diagnostics_;
};

struct Field::Entry {
  // Whether the key is 1 to 63 letters, digits, ".", "_" or "-". Reports it if not.
  bool CheckName() const;

  std::string key;
  Location at;  // The key's place in the file.
  Field field;
};

class Record {
 public:
  Record(Field field, const KeyTable& table) : field_(std::move(field)), table_(&table) {}

  // The field under `key`, which must be in the table.
  Field operator[](absl::string_view key) const;
  // As operator[], but if the record is a map, the key's absence is an error.
  Field Required(absl::string_view key) const;

 private:
  Field field_;
  const KeyTable* table_;
};

}  // namespace buildml::pipeline

#endif  // COMMON_PIPELINE_FIELD_H_
