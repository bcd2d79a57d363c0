#include "client/report/profile.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "absl/strings/str_cat.h"
#include "client/report/phrases.h"
#include "common/api/compile_phrases.h"
#include "common/api/terms.h"
#include "common/api/times.h"
#include "common/base/text.h"
#include "common/base/units.h"

namespace buildml::client {
namespace {

// The most details that are named beside one reason.
constexpr size_t kMostDetails = 3;
// The most characters of a job's text in one cell, so that one long path cannot widen every row.
constexpr size_t kWidestCell = 80;

using Tally = std::map<std::string, int>;

// A compiler call, with the agent that it ran on.
struct PlacedCall {
  const v1::CompileCall* call;
  const std::string* agent;
};

std::string CellText(const std::string& text) { return CutMiddle(Printable(text), kWidestCell); }

std::string TimeCell(const google::protobuf::Duration& time) {
  return FromProto(time) > absl::ZeroDuration() ? HumanDuration(FromProto(time)) : "-";
}

std::vector<std::pair<std::string, int>> CommonestFirst(const Tally& tally) {
  std::vector<std::pair<std::string, int>> sorted(tally.begin(), tally.end());
  std::ranges::stable_sort(sorted, std::greater(), &std::pair<std::string, int>::second);
  return sorted;
}

// The job's own calls, except that a unit which a helper compiled for it has the helper's call in
// place of the job's hit.
std::vector<PlacedCall> CallsOfBuild(const JobProfile& profile) {
  std::vector<PlacedCall> calls;
  std::multiset<std::string> helped;
  for (const HostProfile& helper : profile.helpers) {
    if (!helper.calls) continue;
    for (const v1::CompileCall& call : helper.calls->calls()) {
      if (call.verdict() == v1::COMPILE_VERDICT_MISS) {
        helped.insert(call.unit());
      } else if (call.verdict() != v1::COMPILE_VERDICT_MISMATCH) {
        continue;
      }
      calls.push_back({&call, &helper.attempt.agent()});
    }
  }
  if (!profile.own.calls) return calls;
  for (const v1::CompileCall& call : profile.own.calls->calls()) {
    if (call.verdict() == v1::COMPILE_VERDICT_HIT && !helped.extract(call.unit()).empty()) continue;
    calls.push_back({&call, &profile.own.attempt.agent()});
  }
  return calls;
}

// The helper's attempt. One that was stopped when its job ended has no sums on record, so its
// misses are added up from its calls.
v1::Attempt WithMisses(const HostProfile& helper) {
  v1::Attempt attempt = helper.attempt;
  if (attempt.outcome().has_compile() || !helper.calls) return attempt;
  v1::CompileUse& use = *attempt.mutable_outcome()->mutable_compile();
  absl::Duration time;
  for (const v1::CompileCall& call : helper.calls->calls()) {
    time += FromProto(call.compile_time());
    if (call.verdict() != v1::COMPILE_VERDICT_MISS) continue;
    use.set_misses(use.misses() + 1);
    ++(*use.mutable_miss_reasons())[call.reason()];
  }
  *use.mutable_compile_time() = ToProto(time);
  return attempt;
}

std::string SumsText(const v1::CompileUse& use, const Canvas& canvas) {
  Table table;
  const auto fact = [&table](const char* name, const std::string& value) {
    table.Add({{name, Style::kDim}, {value}});
  };
  fact("calls", VerdictsPhrase(use));
  if (CallCount(use) != 0) {
    fact("time compiling", HumanDuration(FromProto(use.compile_time())));
    fact("time saved", HumanDuration(FromProto(use.saved_time())));
  }
  if (use.device_steps() > 0) {
    fact("device steps",
         absl::StrCat(use.cached_device_steps(), " of ", use.device_steps(), " reused"));
  }
  if (use.shared() > 0) {
    fact("shared", Count(use.shared(), "call") + " waited for another job or host to compile");
  }
  if (use.verified() > 0) fact("verified", Count(use.verified(), "call"));
  if (use.memory_retries() > 0) fact("memory retries", absl::StrCat(use.memory_retries()));
  if (use.bazel_hits() > 0 || use.bazel_misses() > 0) {
    fact("Bazel actions", absl::StrCat(use.bazel_hits(), " of ",
                                       int64_t{use.bazel_hits()} + use.bazel_misses(), " cached"));
  }
  return table.Text(canvas);
}

// The commonest details of the calls with this verdict and reason, such as "a.h (7), b.h (2)".
std::string DetailsPhrase(const std::vector<PlacedCall>& calls, v1::CompileVerdict verdict,
                          const std::string& reason) {
  Tally details;
  for (const auto& [call, agent] : calls) {
    if (call->verdict() == verdict && call->reason() == reason && !call->detail().empty()) {
      ++details[call->detail()];
    }
  }
  std::vector<std::string> items;
  for (const auto& [detail, count] : CommonestFirst(details)) {
    items.push_back(absl::StrCat(CellText(detail), " (", count, ")"));
  }
  return ListSome(items, kMostDetails);
}

// The counts come from the sums, which outlast the calls.
std::string ReasonsText(const JobProfile& profile, const std::vector<PlacedCall>& calls,
                        const Canvas& canvas) {
  const v1::CompileUse& own = profile.own.attempt.outcome().compile();
  Tally misses = SortedByKey(own.miss_reasons());
  for (const HostProfile& helper : profile.helpers) {
    const v1::Attempt attempt = WithMisses(helper);
    for (const auto& [reason, count] : attempt.outcome().compile().miss_reasons()) {
      misses[reason] += count;
    }
  }
  if (misses.empty() && own.uncached_reasons().empty()) return "";
  Table table({"VERDICT", "CALLS", "REASON", "ABOUT"});
  const auto add = [&](v1::CompileVerdict verdict, const Tally& reasons) {
    for (const auto& [reason, count] : CommonestFirst(reasons)) {
      table.Add({{EnumWord(verdict)},
                 {absl::StrCat(count)},
                 {CellText(reason)},
                 {DetailsPhrase(calls, verdict, reason)}});
    }
  };
  add(v1::COMPILE_VERDICT_MISS, misses);
  add(v1::COMPILE_VERDICT_UNCACHED, SortedByKey(own.uncached_reasons()));
  return "\n" + table.Text(canvas);
}

// Lays out lists of units, which all have the same columns.
struct UnitLists {
  // The calls that `wanted` picks, with the greatest `rank` first.
  template <typename Wanted, typename Rank>
  std::string Text(const char* heading, Wanted wanted, Rank rank) const {
    std::vector<PlacedCall> chosen = calls;
    std::erase_if(chosen, [&](const PlacedCall& each) { return !wanted(*each.call); });
    if (chosen.empty()) return "";
    std::ranges::stable_sort(chosen, std::greater(),
                             [&](const PlacedCall& each) { return rank(*each.call); });
    chosen.resize(std::min(chosen.size(), most));
    Table table({heading, "VERDICT", "COMPILING", "SAVED", "MEMORY", "COMPILER", "HOST"});
    for (const auto& [call, agent] : chosen) {
      const Bytes peak(call->peak_memory_bytes());
      table.Add({{CellText(call->unit())},
                 {EnumWord(call->verdict())},
                 {TimeCell(call->compile_time())},
                 {TimeCell(call->saved_time())},
                 {peak > Bytes() ? FormatBytes(peak) : "-"},
                 {CellText(call->compiler())},
                 {*agent}});
    }
    return "\n" + table.Text(canvas);
  }

  const std::vector<PlacedCall>& calls;
  size_t most;
  const Canvas& canvas;
};

// Ranks what was compiled by its time, and after it the hits by the time that they saved.
std::pair<bool, absl::Duration> Slowness(const v1::CompileCall& call) {
  const bool compiled = call.verdict() != v1::COMPILE_VERDICT_HIT;
  return {compiled, FromProto(compiled ? call.compile_time() : call.saved_time())};
}

std::string UnitsText(const UnitLists& lists) {
  using Call = v1::CompileCall;
  const auto is_faulty = [](const Call& call) {
    return call.verdict() == v1::COMPILE_VERDICT_FAILED ||
           call.verdict() == v1::COMPILE_VERDICT_MISMATCH;
  };
  const auto was_retried = [](const Call& call) { return call.memory_retries() > 0; };
  const auto was_measured = [](const Call& call) { return call.peak_memory_bytes() > 0; };
  const auto any = [](const Call& /*call*/) { return true; };
  const auto verdict = [](const Call& call) { return call.verdict(); };
  const auto memory = [](const Call& call) { return call.peak_memory_bytes(); };
  return absl::StrCat(lists.Text("FAILED", is_faulty, verdict),
                      lists.Text("RETRIED FOR MEMORY", was_retried, memory),
                      lists.Text("SLOWEST", any, Slowness),
                      lists.Text("LARGEST", was_measured, memory));
}

std::string HelpersText(const std::vector<HostProfile>& helpers, const Canvas& canvas) {
  if (helpers.empty()) return "";
  Table table({"HELPER", "WORK"});
  for (const HostProfile& helper : helpers) {
    table.Add({{helper.attempt.agent()}, {HelperPhrase(WithMisses(helper))}});
    if (!helper.calls) continue;
    std::vector<std::string> units;
    for (const v1::CompileCall& call : helper.calls->calls()) {
      if (call.verdict() == v1::COMPILE_VERDICT_MISS) units.push_back(CellText(call.unit()));
    }
    if (!units.empty()) table.Add({{""}, {ListSome(units, kMostDetails), Style::kDim}});
  }
  return "\n" + table.Text(canvas);
}

Json HostJson(const HostProfile& host) {
  const Json null = Json::Parse("null");
  const v1::Outcome& outcome = host.attempt.outcome();
  return Json()
      .With("agent", Json(host.attempt.agent()))
      .With("attempt_id", Json(host.attempt.id()))
      .With("compile", outcome.has_compile() ? Json(outcome.compile()) : null)
      .With("calls", host.calls ? Json::Array(host.calls->calls()) : null);
}

}  // namespace

std::string ProfileText(const JobProfile& profile, size_t most_units, const Canvas& canvas) {
  const v1::Attempt& attempt = profile.own.attempt;
  std::string title =
      absl::StrCat(profile.job.name(), ": attempt ", attempt.number(), " on ", attempt.agent());
  if (!attempt.before_retry()) {
    if (profile.job.cached()) title += ", of the earlier build whose result it took";
    if (profile.job.shared()) title += ", of a build that another job started";
  }
  const std::vector<PlacedCall> calls = CallsOfBuild(profile);
  return absl::StrCat(canvas.Paint(Style::kBold, Printable(title)), "\n",
                      SumsText(attempt.outcome().compile(), canvas),
                      ReasonsText(profile, calls, canvas), UnitsText({calls, most_units, canvas}),
                      HelpersText(profile.helpers, canvas));
}

Json ProfileJson(const JobProfile& profile) {
  std::vector<Json> hosts = {HostJson(profile.own)};
  for (const HostProfile& helper : profile.helpers) hosts.push_back(HostJson(helper));
  return Json()
      .With("job", Json(profile.job.name()))
      .With("attempt", Json(int64_t{profile.own.attempt.number()}))
      .With("hosts", Json(hosts));
}

std::string CompilesText(const std::vector<v1::Job>& jobs, const Canvas& canvas) {
  Table table({"COMPILE", "CALLS"});
  bool any = false;
  for (const v1::Job& job : jobs) {
    const v1::Attempt* const attempt = MainAttempt(job);
    if (job.cached() || attempt == nullptr) continue;
    const v1::Outcome& outcome = attempt->outcome();
    if (!outcome.has_compile() && attempt->helpers().empty()) continue;
    table.Add({{job.name()}, {outcome.has_compile() ? CompilePhrase(outcome.compile()) : "-"}});
    for (const v1::Attempt& helper : attempt->helpers()) {
      table.Add({{"  helper " + helper.agent(), Style::kDim}, {HelperPhrase(helper)}});
    }
    any = true;
  }
  return any ? "\n" + table.Text(canvas) : "";
}

}  // namespace buildml::client
