#include "server/scheduler/explain.h"

#include <algorithm>

#include "absl/algorithm/container.h"
#include "common/api/times.h"

namespace buildml::server {
namespace {

constexpr int kMostHosts = 100;
// Further back in the queue than this, an estimate would cost much and mean little.
constexpr int kMostJobsAhead = 2000;

// `why_not` speaks for the hosts that fit and are in service.
v1::QueueExplanation Verdicts(const Need& need, const Fleet& fleet,
                              const std::function<std::string(const Agent&)>& why_not) {
  v1::QueueExplanation out;
  for (const bool fitting : {true, false}) {
    for (const auto& [name, agent] : fleet.agents()) {
      if (out.hosts_size() == kMostHosts) return out;
      std::string reason = Misfit(need, agent.host());
      if (reason.empty() != fitting) continue;
      if (reason.empty()) reason = agent.Obstacle(need);
      v1::HostVerdict& verdict = *out.add_hosts();
      verdict.set_agent(name);
      verdict.set_fits(fitting);
      verdict.set_reason(reason.empty() ? why_not(agent) : reason);
    }
  }
  return out;
}

bool Compete(const Line& a, const Line& b) {
  return a.need.wants_devices() == b.need.wants_devices() &&
         absl::c_find_first_of(a.pools, b.pools) != a.pools.end();
}

// Starts each execution where it could start soonest, and returns when.
class Rehearsal {
 public:
  Rehearsal(const Placer& placer, absl::Time now) : placer_(placer), now_(now) {}

  std::optional<absl::Time> Start(const Execution& execution, const Line& line) {
    std::optional<Timeline::Slot> best;
    const Agent* chosen = nullptr;
    for (const Pool* pool : line.pools) {
      for (const auto& member : pool->members) {
        const Agent& agent = *member.second;
        if (!placer_.MayUse(execution, line, agent)) continue;
        const Timeline& timeline = timelines_.try_emplace(&agent, agent, now_).first->second;
        std::optional<Timeline::Slot> slot = timeline.Earliest([&](const Room& room, absl::Time) {
          return placer_.Grant(execution, line, agent, room);
        });
        if (slot && (!best || slot->start < best->start)) {
          best = std::move(slot);
          chosen = &agent;
        }
      }
    }
    if (!best) return std::nullopt;
    timelines_.at(chosen).Book(*best, Forecast::Of(execution, *chosen).time);
    return best->start;
  }

 private:
  const Placer& placer_;
  absl::Time now_;
  std::map<const Agent*, Timeline> timelines_;
};

}  // namespace

v1::QueueExplanation ExplainHosts(const Need& need, const Fleet& fleet) {
  return Verdicts(need, fleet, [](const Agent&) { return "it is being asked for the image"; });
}

v1::QueueExplanation ExplainWait(const Execution& execution, Executions& executions,
                                 const Fleet& fleet, const SchedulerSettings& settings,
                                 absl::Time now) {
  Queue& queue = executions.queue();
  const Line& line = queue.LineOf(execution);
  if (!line.problem.empty()) {
    v1::QueueExplanation out = ExplainHosts(line.need, fleet);
    const std::vector<Execution*> waiting = line.Executions();
    out.set_length(static_cast<int32_t>(waiting.size()));
    out.set_position(1 +
                     static_cast<int32_t>(absl::c_count_if(waiting, [&](const Execution* other) {
                       return InRankOrder()(other, &execution);
                     })));
    *out.mutable_deadline_time() =
        ToProto(line.DeadlineOf(FromProto(execution.record.queue_time()), settings));
    return out;
  }

  Placer placer(settings, now);
  for (Queue::Walk walk(queue, executions.usage(), now); const Execution* next = walk.Next();) {
    if (placer.Decide(*next, walk.line()).line_is_stuck) walk.SkipLine();
  }
  v1::QueueExplanation out = Verdicts(
      line.need, fleet, [&](const Agent& agent) { return placer.WhyNot(execution, line, agent); });

  Usage usage = executions.usage();
  Rehearsal rehearsal(placer, now);
  for (Queue::Walk walk(queue, usage, now); const Execution* next = walk.Next();) {
    if (!Compete(line, walk.line())) {
      walk.SkipLine();
      continue;
    }
    out.set_length(out.length() + 1);
    if (out.position() != 0) continue;
    usage.Charge(next->spec(), 1);
    const std::optional<absl::Time> start =
        out.length() <= kMostJobsAhead ? rehearsal.Start(*next, walk.line()) : std::nullopt;
    if (next != &execution) continue;
    out.set_position(out.length());
    if (start) {
      *out.mutable_estimated_start_time() = ToProto(placer.HeldStart(execution).value_or(*start));
    }
  }
  return out;
}

}  // namespace buildml::server
