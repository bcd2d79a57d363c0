#include "common/pipeline/value.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/strip.h"

namespace buildml::pipeline {
namespace {

// The most members that Find scans. A larger map is indexed, since a file can hold one of 100,000
// keys and have each of them looked up.
constexpr size_t kMostScanned = 128;

}  // namespace

struct Value::Data {
  void Enclose(const Value& child) {
    size += child.size();
    count += child.count();
    depth = std::max(depth, child.depth() + 1);
    has_templates = has_templates || child.has_templates();
    origin = Either(origin, child.origin());
  }

  std::string text;
  std::vector<Value> items;
  std::vector<Member> members;
  std::vector<size_t> by_key;  // Indices into `members`, sorted by key. Empty for a small map.
  std::shared_ptr<const Template> unevaluated;
  size_t size = 1;
  size_t count = 1;
  int depth = 0;
  bool has_templates = false;
  bool is_number = false;
  Origin origin = Origin::kAuthor;
};

Value::Value(Kind kind, Data data)
    : kind_(kind), origin_(data.origin), data_(std::make_shared<const Data>(std::move(data))) {}

const Value::Data& Value::data() const {
  static const Data* const kEmpty = new Data();
  return data_ == nullptr ? *kEmpty : *data_;
}

Value Value::Bool(bool truth) { return SpelledBool(truth ? "true" : "false"); }

Value Value::SpelledBool(std::string spelling) {
  return {Kind::kBool, {.text = std::move(spelling)}};
}

Value Value::Text(std::string text, Origin origin) {
  const size_t size = text.size() + 1;
  return {Kind::kText, {.text = std::move(text), .size = size, .origin = origin}};
}

Value Value::Number(std::string spelling) {
  const size_t size = spelling.size() + 1;
  return {Kind::kText, {.text = std::move(spelling), .size = size, .is_number = true}};
}

Value Value::Unquoted(std::string text) {
  // A reader that keeps numbers as doubles would round a longer one.
  constexpr size_t kMostDigits = 15;
  const absl::string_view digits = absl::StripPrefix(text, "-");
  const bool whole =
      text == "0" || (!digits.empty() && digits.size() <= kMostDigits && digits[0] != '0' &&
                      std::ranges::all_of(digits, absl::ascii_isdigit));
  return whole ? Number(std::move(text)) : Text(std::move(text));
}

Value Value::List(std::vector<Value> items) {
  Data data{.items = std::move(items)};
  for (const Value& item : data.items) data.Enclose(item);
  return {Kind::kList, std::move(data)};
}

Value Value::Map(std::vector<Member> members) {
  Data data{.members = std::move(members)};
  for (const Member& member : data.members) {
    data.size += member.key.size();
    data.Enclose(member.value);
  }
  if (data.members.size() > kMostScanned) {
    data.by_key.resize(data.members.size());
    std::iota(data.by_key.begin(), data.by_key.end(), size_t{0});
    std::ranges::sort(data.by_key, [&data](size_t a, size_t b) {
      return data.members[a].key < data.members[b].key;
    });
  }
  return {Kind::kMap, std::move(data)};
}

Value Value::Unevaluated(std::shared_ptr<const Template> parsed, size_t source_size) {
  return {Kind::kTemplate,
          {.unevaluated = std::move(parsed), .size = source_size + 1, .has_templates = true}};
}

Value Value::Unknown(Origin origin) {
  Value value;
  value.kind_ = Kind::kUnknown;
  value.origin_ = origin;
  return value;
}

Value Value::At(const Location& at) const {
  Value value = *this;
  value.at_ = at;
  return value;
}

Value Value::From(Origin origin) const {
  Value value = *this;
  value.origin_ = origin;
  return value;
}

absl::string_view Value::KindName() const {
  if (is_null()) return "nothing";
  if (is_bool()) return "a boolean";
  if (is_text()) return "text";
  if (is_list()) return "a list";
  return is_map() ? "a map" : "an expression";
}

const std::string& Value::text() const { return data().text; }
const std::vector<Value>& Value::items() const { return data().items; }
const std::vector<Value::Member>& Value::members() const { return data().members; }
const Template& Value::unevaluated() const { return *data().unevaluated; }
bool Value::is_number() const { return data().is_number; }
bool Value::has_templates() const { return data().has_templates; }
size_t Value::size() const { return data().size; }
size_t Value::count() const { return data().count; }
int Value::depth() const { return data().depth; }

const Value* Value::Find(absl::string_view key) const {
  if (const std::vector<size_t>& by_key = data().by_key; !by_key.empty()) {
    const auto key_of = [this](size_t index) { return absl::string_view(members()[index].key); };
    const auto found = std::ranges::lower_bound(by_key, key, {}, key_of);
    return found != by_key.end() && key_of(*found) == key ? &members()[*found].value : nullptr;
  }
  for (const Member& member : members()) {
    if (member.key == key) return &member.value;
  }
  return nullptr;
}

const Value* Value::Follow(absl::Span<const std::string> path) const {
  if (path.empty() || is_unknown()) return this;
  const Value* inner = Find(path[0]);
  return inner == nullptr ? nullptr : inner->Follow(path.subspan(1));
}

bool Value::truthy() const {
  if (is_bool()) return absl::EqualsIgnoreCase(text(), "true");
  return !is_scalar() || !text().empty();
}

bool HoldsUnknown(const Value& value) {
  return value.is_unknown() || std::ranges::any_of(value.items(), HoldsUnknown) ||
         std::ranges::any_of(value.members(), HoldsUnknown, &Value::Member::value);
}

bool Equal(const Value& a, const Value& b) {
  if (a.is_scalar() && b.is_scalar()) {
    return a.is_bool() || b.is_bool() ? absl::EqualsIgnoreCase(a.text(), b.text())
                                      : a.text() == b.text();
  }
  if (a.is_list() && b.is_list()) return std::ranges::equal(a.items(), b.items(), Equal);
  if (a.is_map() && b.is_map()) {
    return a.members().size() == b.members().size() &&
           std::ranges::all_of(a.members(), [&b](const Value::Member& member) {
             const Value* other = b.Find(member.key);
             return other != nullptr && Equal(member.value, *other);
           });
  }
  const Value* name = (a.is_map() ? a : b).Find("name");
  return name != nullptr && Equal(*name, a.is_map() ? b : a);
}

}  // namespace buildml::pipeline
