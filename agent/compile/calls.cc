#include "agent/compile/calls.h"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/stubs/logging.h>

#include <algorithm>
#include <limits>

#include "absl/strings/str_cat.h"
#include "agent/os/files.h"
#include "common/api/compile_folder.h"
#include "common/api/terms.h"
#include "common/api/times.h"
#include "common/base/text.h"

namespace buildml::agent {
namespace {

// The most of the file that is read, which is room for some 200,000 calls.
constexpr Bytes kMostCallBytes = MiB(64);
constexpr Bytes kLargestRecord = KiB(256);
// The bytes that may be parsed in vain while looking for the record that follows a damaged one.
constexpr Bytes kMostDamage = MiB(64);
// The most memory that the profile takes. Later calls are only counted.
constexpr Bytes kLargestProfile = MiB(128);
constexpr int kMostSpans = 256;
constexpr size_t kMostReasons = 32;
constexpr size_t kMostNamedUnits = 5;
constexpr size_t kLongestPath = 1000;
constexpr size_t kLongestPhrase = 100;
constexpr int64_t kLongestCallSeconds = 7 * 24 * 3600;
// The last second of the year 9999, after which a Timestamp is not valid.
constexpr int64_t kLatestSeconds = 253402300799;
constexpr int kMostOfOneCall = 1000;

// Takes the file's records one by one. Where a launcher wrote only part of one, as on a full disk,
// it finds the start of the next.
class RecordReader {
 public:
  explicit RecordReader(absl::string_view bytes) : rest_(bytes) {}

  bool Next(v1::CompileCall& call) {
    for (; !rest_.empty() && wasted_ < kMostDamage; rest_.remove_prefix(1)) {
      const size_t size = ParseFirst(rest_, 0, call);
      if (size == 0 || EndsInAnother(size)) continue;
      rest_.remove_prefix(size);
      return true;
    }
    return false;
  }

 private:
  // Parses the record that `bytes` starts with, and returns its size. Zero if there is none, or it
  // is shorter than `least`.
  size_t ParseFirst(absl::string_view bytes, size_t least, v1::CompileCall& call) {
    constexpr uint32_t kLengthDelimited = 2;
    constexpr char kTag = (v1::CompileProfile::kCallsFieldNumber << 3) | kLengthDelimited;
    if (bytes[0] != kTag) return 0;
    google::protobuf::io::CodedInputStream stream(reinterpret_cast<const uint8_t*>(bytes.data()),
                                                  static_cast<int>(bytes.size()));
    uint32_t length = 0;
    if (!stream.Skip(1) || !stream.ReadVarint32(&length)) return 0;
    const auto start = static_cast<size_t>(stream.CurrentPosition());
    const size_t size = start + length;
    if (length > kLargestRecord.count() || size > bytes.size() || size < least) return 0;
    if (call.ParseFromArray(bytes.data() + start, static_cast<int>(length)) &&
        call.verdict() != v1::COMPILE_VERDICT_UNSPECIFIED &&
        v1::CompileVerdict_IsValid(call.verdict())) {
      return size;
    }
    wasted_ += Bytes(length);
    return 0;
  }

  // Whether the first `size` bytes end in another record. One that was cut within a string still
  // parses, with the bytes that follow it as the rest of that string.
  bool EndsInAnother(size_t size) {
    v1::CompileCall other;
    for (size_t start = 1; start < size && wasted_ < kMostDamage; ++start) {
      if (ParseFirst(rest_.substr(start), size - start, other) == 0) continue;
      wasted_ += Bytes(static_cast<int64_t>(size));
      return true;
    }
    return false;
  }

  absl::string_view rest_;
  Bytes wasted_;
};

template <typename Time>
void Clamp(Time& time, int64_t most_seconds) {
  time.set_seconds(std::clamp<int64_t>(time.seconds(), 0, most_seconds));
  time.set_nanos(std::clamp(time.nanos(), 0, 999'999'999));
}

void Sanitize(v1::CompileCall& call, const MaskText& mask) {
  // Masks before cutting, since part of a secret is not recognised.
  const auto clean = [&mask](std::string* text, size_t most) {
    if (!text->empty()) *text = Shorten(mask(*text), most);
  };
  call.DiscardUnknownFields();
  clean(call.mutable_unit(), kLongestPath);
  clean(call.mutable_detail(), kLongestPath);
  clean(call.mutable_compiler(), kLongestPhrase);
  clean(call.mutable_reason(), kLongestPhrase);
  Clamp(*call.mutable_start_time(), kLatestSeconds);
  for (auto* time : {call.mutable_time(), call.mutable_compile_time(), call.mutable_saved_time()}) {
    Clamp(*time, kLongestCallSeconds);
  }
  call.set_peak_memory_bytes(std::max<int64_t>(call.peak_memory_bytes(), 0));
  call.set_object_bytes(std::max<int64_t>(call.object_bytes(), 0));
  call.set_memory_retries(std::clamp(call.memory_retries(), 0, kMostOfOneCall));
  call.set_device_steps(std::clamp(call.device_steps(), 0, kMostOfOneCall));
  call.set_cached_device_steps(std::clamp(call.cached_device_steps(), 0, call.device_steps()));
  if (call.spans_size() > kMostSpans) {
    call.mutable_spans()->DeleteSubrange(kMostSpans, call.spans_size() - kMostSpans);
  }
  for (v1::CompileSpan& span : *call.mutable_spans()) {
    clean(span.mutable_name(), kLongestPhrase);
    Clamp(*span.mutable_start_time(), kLatestSeconds);
    Clamp(*span.mutable_time(), kLongestCallSeconds);
  }
}

void CountReason(const std::string& reason, google::protobuf::Map<std::string, int32_t>& counts) {
  const bool fits = counts.contains(reason) || counts.size() + 1 < kMostReasons;
  ++counts[fits && !reason.empty() ? reason : "other"];
}

int32_t SaturatedSum(int32_t a, int32_t b) {
  return static_cast<int32_t>(
      std::min<int64_t>(int64_t{a} + b, std::numeric_limits<int32_t>::max()));
}

void AddTime(const google::protobuf::Duration& time, google::protobuf::Duration& sum) {
  constexpr absl::Duration kCentury = absl::Hours(100 * 365 * 24);
  sum = ToProto(std::min(FromProto(sum) + FromProto(time), kCentury));
}

void CountCall(const v1::CompileCall& call, CompileCalls& calls) {
  v1::CompileUse& use = calls.use;
  switch (call.verdict()) {
    case v1::COMPILE_VERDICT_HIT:
      use.set_hits(use.hits() + 1);
      break;
    case v1::COMPILE_VERDICT_MISS:
      use.set_misses(use.misses() + 1);
      CountReason(call.reason(), *use.mutable_miss_reasons());
      break;
    case v1::COMPILE_VERDICT_UNCACHED:
      use.set_uncached(use.uncached() + 1);
      CountReason(call.reason(), *use.mutable_uncached_reasons());
      break;
    case v1::COMPILE_VERDICT_MISMATCH:
      use.set_mismatches(use.mismatches() + 1);
      if (calls.mismatched_units.size() < kMostNamedUnits) {
        calls.mismatched_units.push_back(call.unit());
      }
      break;
    default:
      use.set_failed(use.failed() + 1);
  }
  if (call.verified()) use.set_verified(use.verified() + 1);
  if (call.shared()) use.set_shared(use.shared() + 1);
  use.set_memory_retries(SaturatedSum(use.memory_retries(), call.memory_retries()));
  use.set_device_steps(SaturatedSum(use.device_steps(), call.device_steps()));
  use.set_cached_device_steps(SaturatedSum(use.cached_device_steps(), call.cached_device_steps()));
  AddTime(call.compile_time(), *use.mutable_compile_time());
  AddTime(call.saved_time(), *use.mutable_saved_time());
  if (call.verdict() != v1::COMPILE_VERDICT_FAILED) calls.recovered_kills += call.memory_retries();
}

std::string HitsAndMisses(int hits, int misses) {
  return absl::StrCat(Count(hits, "hit"), ", ", misses, misses == 1 ? " miss" : " misses");
}

}  // namespace

CompileCalls ParseCompileCalls(absl::string_view bytes, const MaskText& mask) {
  // Keeps Protobuf from logging each string that is not UTF-8.
  const google::protobuf::LogSilencer silencer;
  CompileCalls calls;
  Bytes kept;
  RecordReader records(bytes.substr(0, kMostCallBytes.count()));
  for (v1::CompileCall call; records.Next(call);) {
    Sanitize(call, mask);
    CountCall(call, calls);
    if (kept >= kLargestProfile) continue;
    const v1::CompileCall& copy = *calls.profile.add_calls() = call;
    kept += Bytes(static_cast<int64_t>(copy.SpaceUsedLong()));
  }
  return calls;
}

CompileCalls ReadCompileCalls(const AttemptFolder& folder, const MaskText& mask) {
  const absl::StatusOr<Fd> file =
      OpenRegularFile(folder.compile() / compile_folder::kShared / compile_folder::kCalls);
  if (!file.ok()) return {};
  const int64_t size = std::min(FileSize(file->get()).value_or(0), kMostCallBytes.count());
  return ParseCompileCalls(ReadAt(file->get(), 0, size).value_or(""), mask);
}

int64_t RecoveredMemoryKills(const AttemptFolder& folder) {
  return ReadCompileCalls(folder, [](absl::string_view) { return ""; }).recovered_kills;
}

std::string DescribeCompileUse(const v1::CompileUse& use) {
  std::string text = "compiler cache: " + HitsAndMisses(use.hits(), use.misses());
  const auto add = [&text](int count, absl::string_view words) {
    if (count > 0) absl::StrAppend(&text, ", ", count, " ", words);
  };
  add(use.uncached(), "uncached");
  add(use.failed(), "failed");
  add(use.verified(), "verified");
  add(use.mismatches(), "wrong");
  if (const absl::Duration saved = FromProto(use.saved_time()); saved > absl::ZeroDuration()) {
    absl::StrAppend(&text, "; saved ", HumanDuration(saved));
  }
  if (use.memory_retries() > 0) {
    absl::StrAppend(&text, "; compiled again after ", Count(use.memory_retries(), "kill"),
                    " for memory");
  }
  if (use.bazel_hits() > 0 || use.bazel_misses() > 0) {
    absl::StrAppend(&text, "; Bazel: ", HitsAndMisses(use.bazel_hits(), use.bazel_misses()));
  }
  return text;
}

void AddToOutcome(const CompileCalls& calls, v1::Outcome& outcome) {
  *outcome.mutable_compile() = calls.use;
  // A difference outranks the script's own failure, which it may have caused, but not a stop.
  const bool outranks = Succeeded(outcome) || outcome.failure() == v1::FAILURE_KIND_SCRIPT ||
                        outcome.failure() == v1::FAILURE_KIND_OUT_OF_MEMORY;
  if (calls.use.mismatches() == 0 || !outranks) return;
  const int64_t unnamed = calls.use.mismatches() - std::ssize(calls.mismatched_units);
  outcome.MergeFrom(
      Failure(v1::FAILURE_KIND_COMPILE_CHECK,
              absl::StrCat("compile.verify: the cache differs from what the compiler makes of ",
                           ListSome(calls.mismatched_units, kMostNamedUnits),
                           unnamed > 0 ? absl::StrCat(", and of ", unnamed, " more") : "")));
}

}  // namespace buildml::agent
