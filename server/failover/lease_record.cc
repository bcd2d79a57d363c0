#include "server/failover/lease_record.h"

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "common/base/text.h"
#include "server/credentials/json_fields.h"

namespace buildml::server::failover {
namespace {

// Far from where a count could overflow, or a term outgrow its ten digits in a key.
constexpr int64_t kLargestCount = int64_t{1} << 53;
constexpr int64_t kLargestTerm = 9'999'999'998;
constexpr absl::Duration kLongestDuration = absl::Hours(24);

}  // namespace

std::string FormatLease(const LeaseRecord& record) {
  return absl::StrFormat(
      R"({"term": %d, "holder": "%s", "state": "%s", "copy": "%s", "format": %d, )"
      R"("milliseconds": %d, "renewal": %d, "short_terms": %d, "process": "%s", "place": "%s", )"
      R"("folder": "%s", "mark": %d, "key": "%s"})"
      "\n",
      record.term, record.holder, record.is_released ? "released" : "held", record.copy,
      record.format, absl::ToInt64Milliseconds(record.duration), record.renewal, record.short_terms,
      record.process, record.place, record.folder, record.mark, record.key);
}

absl::StatusOr<LeaseRecord> ParseLease(absl::string_view json) {
  credentials::JsonFields fields = credentials::ParseJsonFields(json);
  bool is_sound = true;
  const auto count = [&](const char* name) {
    int64_t value = 0;
    is_sound &= absl::SimpleAtoi(fields[name], &value) && value >= 0 && value < kLargestCount;
    return value;
  };
  const auto text = [&](const char* name) {
    is_sound &= fields.contains(name) && IsMadeOf(fields[name], "._-/");
    return fields[name];
  };
  LeaseRecord record = {.term = count("term"),
                        .holder = text("holder"),
                        .process = text("process"),
                        .place = text("place"),
                        .duration = absl::Milliseconds(count("milliseconds")),
                        .renewal = count("renewal"),
                        .is_released = text("state") == "released",
                        .short_terms = count("short_terms"),
                        .folder = text("folder"),
                        .mark = count("mark"),
                        .copy = text("copy"),
                        .format = count("format"),
                        .key = text("key")};
  if (is_sound && record.term > 0 && record.term <= kLargestTerm &&
      record.duration > absl::ZeroDuration() && record.duration <= kLongestDuration &&
      (record.copy.empty() || TermOfKey(record.copy) > 0)) {
    return record;
  }
  return absl::DataLossError("the lease in the bucket's object `owner` is damaged");
}

std::string TermPrefix(int64_t term) { return absl::StrFormat("%s%010d/", kTermsPrefix, term); }

int64_t TermOfKey(absl::string_view key) {
  int64_t term = 0;
  const bool has_term = absl::ConsumePrefix(&key, kTermsPrefix) &&
                        absl::SimpleAtoi(key.substr(0, key.find('/')), &term);
  return has_term && term > 0 && term <= kLargestTerm ? term : 0;
}

}  // namespace buildml::server::failover
