#include "server/webhooks/json_fields.h"

#include <nlohmann/json.hpp>

#include "absl/strings/str_cat.h"
#include "common/base/text.h"

namespace buildml::server {
namespace {

constexpr size_t kDeepestJson = 64;
constexpr size_t kLongestJsonText = 1024;
constexpr size_t kLongestJsonList = 100;

// The parser's events, of which no tree is ever built.
class FieldCollector final : public nlohmann::json::json_sax_t {
 public:
  explicit FieldCollector(JsonFields::Values& values) : values_(values) {}

  const std::string& fault() const { return fault_; }

  bool null() override { return !starts_.empty(); }
  bool boolean(bool value) override { return Keep(value ? "true" : "false"); }
  bool number_integer(int64_t value) override { return Keep(absl::StrCat(value)); }
  bool number_unsigned(uint64_t value) override { return Keep(absl::StrCat(value)); }
  bool number_float(double, const std::string&) override { return null(); }
  bool binary(binary_t&) override { return null(); }
  bool string(std::string& value) override { return Keep(value); }

  bool start_object(size_t) override { return Enter(starts_.empty() ? "" : "."); }
  bool start_array(size_t) override { return !starts_.empty() && Enter("[]"); }
  bool end_object() override { return Leave(); }
  bool end_array() override { return Leave(); }
  bool key(std::string& name) override {
    path_.resize(starts_.back().inside);
    path_.append(name, 0, kLongestJsonText);
    return true;
  }

  bool parse_error(size_t at, const std::string&, const nlohmann::json::exception&) override {
    fault_ = absl::StrCat("is not JSON; the fault is at byte ", at);
    return false;
  }

 private:
  // The path's length just outside a container, and just inside it.
  struct Start {
    size_t outside;
    size_t inside;
  };

  bool Keep(absl::string_view text) {
    const auto wanted = values_.find(path_);
    if (wanted != values_.end() && wanted->second.size() < kLongestJsonList) {
      wanted->second.push_back(Printable(text.substr(0, kLongestJsonText)));
    }
    return !starts_.empty();
  }

  bool Enter(absl::string_view mark) {
    starts_.push_back({path_.size(), path_.size() + mark.size()});
    absl::StrAppend(&path_, mark);
    if (starts_.size() <= kDeepestJson) return true;
    fault_ = absl::StrCat("is nested more than ", kDeepestJson, " deep");
    return false;
  }

  bool Leave() {
    path_.resize(starts_.back().outside);
    starts_.pop_back();
    return true;
  }

  JsonFields::Values& values_;
  std::string path_;
  std::vector<Start> starts_;
  std::string fault_ = "is not a JSON object";
};

}  // namespace

absl::StatusOr<JsonFields> JsonFields::Read(absl::string_view json,
                                            std::initializer_list<const char*> paths) {
  JsonFields fields;
  for (const char* path : paths) fields.values_.try_emplace(path);
  FieldCollector collector(fields.values_);
  if (nlohmann::json::sax_parse(json.begin(), json.end(), &collector)) return fields;
  return absl::InvalidArgumentError("the payload " + collector.fault());
}

}  // namespace buildml::server
