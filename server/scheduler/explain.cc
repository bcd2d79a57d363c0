#include "server/scheduler/explain.h"

#include <algorithm>
#include <tuple>

#include "absl/algorithm/container.h"
#include "common/api/times.h"

namespace buildml::server {
namespace {

constexpr int kMostHosts = 100;
// The most pairs of job and host to try when estimating a start time. More would hold up the
// scheduler for an estimate that means little.
constexpr size_t kMostTries = 50'000;
// How much of the queue is played forward to find a job's place: the TenantQueues of each group,
// and the executions in all.
constexpr size_t kMostTenantQueuesAhead = 256;
constexpr int kMostExecutionsAhead = 2000;

// Says for each host, up to kMostHosts and fitting ones first, why it does not take the job.
// `why_not` gives the reason for a host that fits and is in service.
v1::QueueExplanation Verdicts(const HostRequirements& need, const Fleet& fleet,
                              const std::function<std::string(const Agent&)>& why_not) {
  v1::QueueExplanation out;
  for (const bool fitting : {true, false}) {
    fleet.JudgeHosts(
        need, [&](const std::string& name, const Agent& agent, const std::string& why_unfit) {
          if (out.hosts_size() == kMostHosts) return false;
          if (why_unfit.empty() != fitting) return true;
          const std::string reason = fitting ? agent.WhyUnavailable(need) : why_unfit;
          v1::HostVerdict& verdict = *out.add_hosts();
          verdict.set_agent(name);
          verdict.set_fits(fitting);
          verdict.set_reason(reason.empty() ? why_not(agent) : reason);
          return true;
        });
  }
  return out;
}

bool Compete(const Queue& queue, const NeedQueue& a, const NeedQueue& b) {
  const std::vector<const Cohort*>& cohorts = queue.CohortsOf(a);
  return a.need.wants_devices() == b.need.wants_devices() &&
         absl::c_find_first_of(cohorts, queue.CohortsOf(b)) != cohorts.end();
}

// The execution's place among those that compete with it, by priority and rank alone.
int32_t PlaceByRank(const Queue& queue, const Execution& execution) {
  int32_t place = 1;
  for (const auto& [signature, other] : queue.need_queues()) {
    if (!Compete(queue, *execution.need_queue, other)) continue;
    for (const auto& [tenant, tenant_queue] : other.tenant_queues) {
      for (const Execution* ahead : tenant_queue.executions) {
        if (!InRankOrder()(ahead, &execution)) break;
        ++place;
      }
    }
  }
  return place;
}

int32_t CountSuiting(const Cohort& cohort, const HostRequirements& need) {
  const v1::Host& offer = cohort.offer();
  const v1::Requirements& asked = need.requirements;
  const bool suits_all = need.local_image.empty() &&
                         asked.millicpus() <= offer.millicpus() / 8 * 7 &&
                         asked.memory_bytes() <= offer.memory_bytes() / 8 * 7 &&
                         asked.disk_bytes() <= offer.disk_bytes() / 8 * 7;
  if (suits_all) return static_cast<int32_t>(cohort.members().size());
  return static_cast<int32_t>(absl::c_count_if(
      cohort.members(), [&need](const auto& member) { return member.second->Suits(need); }));
}

// Estimates start times by simulation: Start books an execution on the host where it could start
// soonest, and returns that time.
class QueueEstimator {
 public:
  QueueEstimator(const Placer& placer, absl::Time now) : placer_(placer), now_(now) {}

  std::optional<absl::Time> Start(const Execution& execution, const NeedQueue& need_queue) {
    std::optional<Timeline::Slot> best;
    const Agent* chosen = nullptr;
    for (const Cohort* cohort : need_queue.cohorts) {
      if (cohort->sample().node && !IsForeseeable(execution, cohort->sample())) continue;
      tries_ += cohort->members().size();
      if (tries_ > kMostTries) return std::nullopt;
      for (const auto& member : cohort->members()) {
        const Agent& agent = *member.second;
        if (!placer_.MayUse(execution, need_queue, agent)) continue;
        const Timeline& timeline = timelines_.try_emplace(&agent, agent, now_).first->second;
        std::optional<Timeline::Slot> slot =
            timeline.Earliest([&](const FreeResources& available, absl::Time) {
              return placer_.Grant(execution, need_queue, agent, available);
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
  // Whether the ends of buildml's own attempts decide when the job starts in the node's group.
  bool IsForeseeable(const Execution& execution, const Agent& node) const {
    return !node.node->is_future && node.node->group->unschedulable.empty() &&
           placer_.ClusterAdmits(execution, node);
  }

  const Placer& placer_;
  absl::Time now_;
  size_t tries_ = 0;
  std::map<const Agent*, Timeline> timelines_;
};

v1::Demand DemandFor(const HostRequirements& need, const Fleet& fleet) {
  v1::Demand demand;
  *demand.mutable_requirements() = need.requirements;
  demand.set_runner(need.container ? "container" : "host");
  if (need.bake) demand.set_runner("bake");
  const DriverNeed driver = DriverNeed::Of(need.requirements.accelerator());
  demand.set_min_driver(driver.version);
  demand.set_min_driver_source(driver.source);
  for (const Cohort* cohort : fleet.CohortsServing(need)) {
    demand.set_fitting_hosts(demand.fitting_hosts() + CountSuiting(*cohort, need));
  }
  return demand;
}

// Needs can differ in what a Demand does not show, such as why no Pod could have them.
std::vector<v1::Demand> MergeAlike(std::map<std::string, v1::Demand> by_need) {
  std::vector<v1::Demand> demands;
  // The index in `demands`, by all that one shows of its jobs and their hosts.
  std::map<std::tuple<std::string, std::string, int>, size_t> places;
  for (auto& [signature, demand] : by_need) {
    const HostRequirements shown = {.requirements = demand.requirements()};
    const auto [place, is_new] = places.try_emplace(
        {shown.Signature(), demand.runner(), demand.fitting_hosts()}, demands.size());
    if (is_new) {
      demands.push_back(std::move(demand));
      continue;
    }
    v1::Demand& first = demands[place->second];
    first.set_jobs(first.jobs() + demand.jobs());
    if (FromProto(demand.oldest_queue_time()) < FromProto(first.oldest_queue_time())) {
      *first.mutable_oldest_queue_time() = demand.oldest_queue_time();
    }
  }
  return demands;
}

}  // namespace

v1::QueueExplanation ExplainHosts(const HostRequirements& need, const Fleet& fleet) {
  return Verdicts(need, fleet, [](const Agent&) { return "it is being asked for the image"; });
}

v1::QueueExplanation ExplainWait(const Execution& execution, Executions& executions,
                                 const Fleet& fleet, const SchedulerSettings& settings,
                                 absl::Time now) {
  Queue& queue = executions.queue();
  queue.Refresh(*execution.need_queue, now);
  const NeedQueue& need_queue = *execution.need_queue;
  if (!need_queue.has_host) {
    v1::QueueExplanation out = ExplainHosts(need_queue.need, fleet);
    const std::vector<Execution*> waiting = need_queue.Executions();
    out.set_length(static_cast<int32_t>(waiting.size()));
    out.set_position(1 +
                     static_cast<int32_t>(absl::c_count_if(waiting, [&](const Execution* other) {
                       return InRankOrder()(other, &execution);
                     })));
    *out.mutable_deadline_time() =
        ToProto(queue.DeadlineOf(need_queue, FromProto(execution.record.queue_time())));
    return out;
  }

  Placer placer(settings, fleet, now);
  executions.HoldClaims(placer, now);
  Queue::Walk pass(queue, executions.usage(), now);
  while (const Execution* const next = pass.Next()) {
    if (placer.Decide(*next, pass.need_queue()).need_queue_is_stuck) pass.SkipNeedQueue();
  }
  placer.ReserveHosts();
  const std::string quota = pass.WhyHeld(execution);
  v1::QueueExplanation out = Verdicts(need_queue.need, fleet, [&](const Agent& agent) {
    const bool has_room = placer.Grant(execution, need_queue, agent, agent.available).has_value();
    const bool is_capped = Quotas::Judge(execution) == Standing::kCapped;
    if (agent.node && is_capped) return std::string("the job waits for its quota");
    if (agent.node) return placer.WhyNotInGroup(execution, need_queue, agent);
    return has_room && is_capped ? std::string("it has room, but the job waits for its quota")
                                 : placer.WhyNot(execution, need_queue, agent);
  });
  out.set_quota(quota);

  for (const auto& [signature, other] : queue.need_queues()) {
    if (Compete(queue, need_queue, other)) out.set_length(out.length() + other.size);
  }
  Usage usage = executions.usage();
  QueueEstimator estimator(placer, now);
  Queue::Walk walk(queue, usage, now, kMostTenantQueuesAhead);
  int32_t ahead = 0;
  while (ahead < kMostExecutionsAhead) {
    const Execution* const next = walk.Next();
    if (next == nullptr) break;
    if (!Compete(queue, need_queue, walk.need_queue())) {
      walk.SkipNeedQueue();
      continue;
    }
    usage.Charge(next->spec(), 1);
    const std::optional<absl::Time> start = estimator.Start(*next, walk.need_queue());
    ++ahead;
    if (next != &execution) continue;
    out.set_position(ahead);
    if (start) {
      *out.mutable_estimated_start_time() =
          ToProto(placer.ReservedStart(execution).value_or(*start));
    }
    return out;
  }
  out.set_position(std::min(std::max(ahead + 1, PlaceByRank(queue, execution)), out.length()));
  return out;
}

std::map<OwnerId, HeldBuilds> CountHeldBuilds(const Queue& queue) {
  std::map<OwnerId, HeldBuilds> held;
  for (const auto& [signature, need_queue] : queue.need_queues()) {
    const Compute wanted = ComputeOf(need_queue.need.requirements);
    for (const auto& [tenant, tenant_queue] : need_queue.tenant_queues) {
      if (tenant_queue.executions.empty()) continue;
      for (const QuotaAccount* const account : tenant_queue.head().payers) {
        if (account == nullptr) continue;
        const Standing standing =
            std::max(account->StandingOf(kComputeCpus, wanted[kComputeCpus]),
                     account->StandingOf(kComputeDevices, wanted[kComputeDevices]));
        if (standing == Standing::kWithinShare) continue;
        HeldBuilds& builds = held[account->owner];
        (standing == Standing::kCapped ? builds.capped : builds.borrowing) +=
            std::ssize(tenant_queue.executions);
      }
    }
  }
  return held;
}

std::vector<v1::Demand> ListDemand(const Queue& queue, const Runs& runs, const Fleet& fleet) {
  std::map<std::string, v1::Demand> by_need;
  const auto add = [&](const std::string& signature, const HostRequirements& need, int jobs,
                       absl::Time since) {
    const auto [entry, is_new] = by_need.try_emplace(signature);
    v1::Demand& demand = entry->second;
    if (is_new) demand = DemandFor(need, fleet);
    demand.set_jobs(demand.jobs() + jobs);
    if (is_new || since < FromProto(demand.oldest_queue_time())) {
      *demand.mutable_oldest_queue_time() = ToProto(since);
    }
  };
  for (const auto& [signature, need_queue] : queue.need_queues()) {
    absl::Time oldest = absl::InfiniteFuture();
    for (const Execution* execution : need_queue.Executions()) {
      oldest = std::min(oldest, FromProto(execution->record.queue_time()));
    }
    if (need_queue.size > 0) add(signature, need_queue.need, need_queue.size, oldest);
  }
  for (const auto& [job, awaiting] : runs.awaiting()) {
    add(awaiting.need.Signature(), awaiting.need, 1,
        FromProto(runs.Find(job.run)->job(job.index).job().queue_time()));
  }
  return MergeAlike(std::move(by_need));
}

}  // namespace buildml::server
