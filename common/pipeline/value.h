// Value, the tree that holds both a parsed pipeline file and the results of its expressions.

#ifndef COMMON_PIPELINE_VALUE_H_
#define COMMON_PIPELINE_VALUE_H_

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "common/pipeline/diagnostics.h"

namespace buildml::pipeline {

struct Template;

// Who chose a text. Only the author's may be put in a script.
enum class Origin : uint8_t { kAuthor, kRefName, kParameter, kUpstream, kEvent, kStep, kComputed };

// The origin of text made from two others: `a`, unless that is the author, and then `b`.
inline Origin Either(Origin a, Origin b) { return a == Origin::kAuthor ? b : a; }

// A node of a pipeline's YAML, or the result of an expression. Immutable, thread-safe and cheap to
// copy.
class Value {
 public:
  enum class Kind : uint8_t {
    kNull,
    kBool,
    kText,  // Numbers too, as typed.
    kList,
    kMap,
    kTemplate,  // Text with expressions in it, not yet evaluated.
    // Not known yet, or already reported as wrong. It passes every check.
    kUnknown,
  };
  struct Member;

  Value() = default;
  static Value Bool(bool truth);
  // `spelling` is "true" or "false" in any case, and stays the value's text.
  static Value SpelledBool(std::string spelling);
  static Value Text(std::string text, Origin origin = Origin::kAuthor);
  // Text that is written without quotes in JSON. `spelling` must be a JSON number.
  static Value Number(std::string spelling);
  // Text that was typed without quotes. Only a whole number becomes a Number, since a reader of
  // JSON would take 3.10 for 3.1.
  static Value Unquoted(std::string text);
  static Value List(std::vector<Value> items);
  // Makes a map. The keys of `members` must be distinct.
  static Value Map(std::vector<Member> members);
  static Value Unevaluated(std::shared_ptr<const Template> parsed, size_t source_size);
  static Value Unknown(Origin origin = Origin::kAuthor);

  Value At(const Location& at) const;
  Value From(Origin origin) const;

  bool is_null() const { return kind_ == Kind::kNull; }
  bool is_bool() const { return kind_ == Kind::kBool; }
  bool is_text() const { return kind_ == Kind::kText; }
  bool is_number() const;
  bool is_list() const { return kind_ == Kind::kList; }
  bool is_map() const { return kind_ == Kind::kMap; }
  bool is_template() const { return kind_ == Kind::kTemplate; }
  bool is_unknown() const { return kind_ == Kind::kUnknown; }
  bool is_scalar() const { return is_null() || is_bool() || is_text(); }
  // The value's kind for messages, such as "a list".
  absl::string_view KindName() const;

  // The accessors below return an empty result for a value of another kind.
  const std::string& text() const;
  const std::vector<Value>& items() const;
  const std::vector<Member>& members() const;
  const Template& unevaluated() const;
  // A map's member, or null if there is none.
  const Value* Find(absl::string_view key) const;
  // As Find, for each key in turn. It stops at an unknown value and gives that.
  const Value* Follow(absl::Span<const std::string> path) const;

  // False for null, false and empty text.
  bool truthy() const;
  const Location& at() const { return at_; }
  // `origin`, `has_templates` and the measures below cover everything inside the value too.
  Origin origin() const { return origin_; }
  bool has_templates() const;
  size_t size() const;   // Roughly the bytes of the value as text.
  size_t count() const;  // The number of values.
  int depth() const;

 private:
  struct Data;
  Value(Kind kind, Data data);
  const Data& data() const;

  Kind kind_ = Kind::kNull;
  Origin origin_ = Origin::kAuthor;
  Location at_;
  std::shared_ptr<const Data> data_;
};

struct Value::Member {
  std::string key;
  Location at;  // The key's place in the file.
  Value value;
};

// Whether `value` is unknown, or anything inside it is.
bool HoldsUnknown(const Value& value);

// The language's `==`. Scalars are compared as text, and a map equals the text that is its `name`.
bool Equal(const Value& a, const Value& b);

}  // namespace buildml::pipeline

#endif  // COMMON_PIPELINE_VALUE_H_
