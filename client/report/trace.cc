#include "client/report/trace.h"

#include <algorithm>
#include <cstdint>
#include <nlohmann/json.hpp>
#include <set>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/api/terms.h"
#include "common/api/times.h"
#include "common/base/text.h"

namespace buildml::client {
namespace {

using TraceValue = nlohmann::ordered_json;

// The latest time in a trace. A job can report any time, and Perfetto counts in 64-bit nanoseconds.
constexpr absl::Duration kLongestTrace = absl::Hours(24 * 365 * 100);

// A bar of the trace. Its times are in microseconds.
struct Slice {
  std::string name;
  std::string category;
  int64_t start = 0;
  int64_t end = 0;
  TraceValue args = TraceValue::object();
};

// A slice, followed by those that are drawn inside it.
using SliceGroup = std::vector<Slice>;

int64_t TraceTime(absl::Duration time) {
  return absl::ToInt64Microseconds(std::clamp(time, absl::ZeroDuration(), kLongestTrace));
}

TraceValue ArgsOf(const v1::CompileCall& call) {
  TraceValue args = {{"verdict", EnumWord(call.verdict())},
                     {"compiler", Printable(call.compiler())},
                     {"compile_seconds", absl::ToDoubleSeconds(FromProto(call.compile_time()))},
                     {"saved_seconds", absl::ToDoubleSeconds(FromProto(call.saved_time()))},
                     {"peak_memory_bytes", call.peak_memory_bytes()},
                     {"object_bytes", call.object_bytes()}};
  if (!call.reason().empty()) args["reason"] = Printable(call.reason());
  if (!call.detail().empty()) args["detail"] = Printable(call.detail());
  if (call.memory_retries() > 0) args["memory_retries"] = call.memory_retries();
  if (call.shared()) args["shared"] = true;
  if (call.verified()) args["verified"] = true;
  if (call.device_steps() > 0) {
    args["device_steps"] = call.device_steps();
    args["cached_device_steps"] = call.cached_device_steps();
  }
  return args;
}

// Adds the group of one call. The slices of a lane must nest, so a span that ran beside another
// gets a group of its own.
void AddGroups(const v1::CompileCall& call, absl::Time origin, std::vector<SliceGroup>& groups) {
  const int64_t start = TraceTime(FromProto(call.start_time()) - origin);
  const int64_t end = start + std::max<int64_t>(1, TraceTime(FromProto(call.time())));
  std::vector<Slice> spans;
  for (const v1::CompileSpan& span : call.spans()) {
    const absl::Duration since = FromProto(span.start_time()) - origin;
    const int64_t from = std::max(start, TraceTime(since));
    const int64_t to = std::min(end, TraceTime(since + FromProto(span.time())));
    if (from < to) spans.push_back({Printable(span.name()), "span", from, to});
  }
  std::ranges::stable_sort(spans, {},
                           [](const Slice& span) { return std::pair(span.start, -span.end); });

  SliceGroup group = {{Printable(call.unit()), EnumWord(call.verdict()), start, end, ArgsOf(call)}};
  std::vector<int64_t> open_until = {end};
  for (Slice& span : spans) {
    while (open_until.back() <= span.start) open_until.pop_back();
    if (span.end <= open_until.back()) {
      open_until.push_back(span.end);
      group.push_back(std::move(span));
    } else {
      span.args["unit"] = group.front().name;
      groups.push_back({std::move(span)});
    }
  }
  groups.push_back(std::move(group));
}

// Gives each slice the first lane that is free. Slices must come in the order of their starts.
class Lanes {
 public:
  // Returns the lane, from 1.
  int Take(const Slice& slice) {
    while (!busy_.empty() && busy_.begin()->first <= slice.start) {
      free_.insert(busy_.extract(busy_.begin()).value().second);
    }
    const int lane = free_.empty() ? ++count_ : free_.extract(free_.begin()).value();
    busy_.emplace(slice.end, lane);
    return lane;
  }
  int count() const { return count_; }

 private:
  std::set<std::pair<int64_t, int>> busy_;  // Each lane that is in use, after its slice's end.
  std::set<int> free_;
  int count_ = 0;
};

void AddHostEvents(const v1::CompileProfile& profile, const std::string& name, int process,
                   absl::Time origin, std::vector<std::string>& events) {
  // Perfetto takes a thread's id to be unique among all processes, and a process's id to be that of
  // its main thread.
  constexpr int64_t kIdsPerHost = 1'000'000;
  const int64_t pid = process * kIdsPerHost;
  const auto add = [&](int lane, TraceValue event) {
    event["pid"] = pid;
    event["tid"] = pid + lane;
    events.push_back(event.dump(-1, ' ', /*ensure_ascii=*/true));
  };
  add(0, {{"ph", "M"}, {"name", "process_name"}, {"args", {{"name", Printable(name)}}}});

  std::vector<SliceGroup> groups;
  for (const v1::CompileCall& call : profile.calls()) AddGroups(call, origin, groups);
  std::ranges::stable_sort(groups, {}, [](const SliceGroup& group) { return group.front().start; });
  Lanes lanes;
  for (const SliceGroup& group : groups) {
    const int lane = lanes.Take(group.front());
    for (const Slice& slice : group) {
      add(lane, {{"ph", "X"},
                 {"name", slice.name},
                 {"cat", slice.category},
                 {"ts", slice.start},
                 {"dur", slice.end - slice.start},
                 {"args", slice.args}});
    }
  }
  for (int lane = 1; lane <= lanes.count(); ++lane) {
    add(lane, {{"ph", "M"}, {"name", "thread_name"}, {"args", {{"name", "lane"}}}});
  }
}

}  // namespace

std::string TraceJson(const JobProfile& profile) {
  std::vector<const HostProfile*> hosts = {&profile.own};
  for (const HostProfile& helper : profile.helpers) hosts.push_back(&helper);
  std::erase_if(hosts, [](const HostProfile* host) { return !host->calls; });
  absl::Time origin = absl::InfiniteFuture();
  for (const HostProfile* host : hosts) {
    for (const v1::CompileCall& call : host->calls->calls()) {
      origin = std::min(origin, FromProto(call.start_time()));
    }
  }
  std::vector<std::string> events;
  int process = 0;
  for (const HostProfile* host : hosts) {
    const std::string role = host == &profile.own ? profile.job.name() : "helper";
    AddHostEvents(*host->calls, absl::StrCat(role, " on ", host->attempt.agent()), ++process,
                  origin, events);
  }
  return absl::StrCat("{\"traceEvents\":[\n", absl::StrJoin(events, ",\n"), "\n]}\n");
}

}  // namespace buildml::client
