#include "server/api/health/quota_metrics.h"

#include <prometheus/counter.h>
#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>

#include <algorithm>

#include "common/api/terms.h"
#include "server/api/health/gauges.h"
#include "server/maintenance/quota_report.h"

namespace buildml::server {
namespace {

// The most pairs of an owner and a limit that get series of their own, the fullest first.
constexpr size_t kMostQuotaSeries = 500;
// The most owners whose held builds get series of their own.
constexpr size_t kMostHeldOwners = 100;

struct LimitInUse {
  // A limit of zero is full as soon as anything is used.
  double Fullness() const { return used / std::max(most, 1e-3); }

  const OwnerId* owner = nullptr;
  const char* name = "";
  double used = 0;
  double most = 0;
};

Labels LabelsOfOwner(const OwnerId& owner) {
  return {{"kind", EnumWord(owner.kind)}, {"owner", owner.name}};
}

void AddLimits(const std::map<OwnerId, v1::Quota>& quotas, Gauges& gauges) {
  std::vector<LimitInUse> all;
  for (const auto& entry : quotas) {
    if (entry.first.name.empty()) continue;
    const auto add = [&](const char* name, int64_t used, int64_t most, double unit) {
      if (most == kNoQuota) return;
      all.push_back(
          {&entry.first, name, static_cast<double>(used) / unit, static_cast<double>(most) / unit});
    };
    const v1::QuotaUsage& usage = entry.second.usage();
    const v1::QuotaLimits& limits = entry.second.limits();
    add("queued_jobs", usage.queued_jobs(), limits.queued_jobs(), 1);
    add("cpus", usage.millicpus(), limits.millicpus(), 1000);
    add("max_cpus", usage.millicpus(), limits.max_millicpus(), 1000);
    add("accelerators", usage.accelerators(), limits.accelerators(), 1);
    add("max_accelerators", usage.accelerators(), limits.max_accelerators(), 1);
    add("stored_bytes", usage.stored_bytes(), limits.stored_bytes(), 1);
  }
  std::ranges::stable_sort(all, std::greater(), &LimitInUse::Fullness);
  all.resize(std::min(all.size(), kMostQuotaSeries));
  LabelBudget owners(kMostQuotaSeries);
  for (const LimitInUse& limit : all) {
    const Labels labels = WithLabel(owners.Admit(LabelsOfOwner(*limit.owner)), "limit", limit.name);
    gauges.Add("buildml_quota_used", "What an owner uses of a limit.", labels, limit.used);
    gauges.Add("buildml_quota_limit", "An owner's limit.", labels, limit.most);
  }
}

void AddHeldBuilds(const std::map<OwnerId, HeldBuilds>& held, Gauges& gauges) {
  LabelBudget owners(kMostHeldOwners);
  const auto add = [&gauges](const Labels& labels, const HeldBuilds& builds) {
    constexpr char kHelp[] = "Queued builds that would take their owner past its share or its cap.";
    gauges.Add("buildml_quota_held_builds", kHelp, WithLabel(labels, "past", "share"),
               static_cast<double>(builds.borrowing));
    gauges.Add("buildml_quota_held_builds", kHelp, WithLabel(labels, "past", "cap"),
               static_cast<double>(builds.capped));
  };
  // The series of the owners past the bound is always there, so that a sum is never empty.
  add({{"kind", "other"}, {"owner", "other"}}, {});
  for (const auto& [owner, builds] : held) add(owners.Admit(LabelsOfOwner(owner)), builds);
}

// Every series is there from the start, so that a rate over it counts the first event.
std::string RenderRefusals(std::map<Quotas::Limit, int64_t> refusals) {
  prometheus::Registry registry;
  auto& family = prometheus::BuildCounter()
                     .Name("buildml_quota_refusals_total")
                     .Help("Runs, retries and jobs that a quota refused.")
                     .Register(registry);
  for (const v1::OwnerKind kind : kOwnerKinds) {
    for (const char* const limit :
         {"queued_jobs", "max_cpus", "max_accelerators", "stored_bytes"}) {
      family.Add({{"kind", EnumWord(kind)}, {"limit", limit}})
          .Increment(static_cast<double>(refusals[{kind, limit}]));
    }
  }
  return prometheus::TextSerializer().Serialize(registry.Collect());
}

}  // namespace

std::string RenderQuotas(Readers& readers, Loop& loop) {
  std::map<OwnerId, HeldBuilds> held;
  std::map<Quotas::Limit, int64_t> refusals;
  const absl::Status sampled = loop.Call([&](LoopContext& ctx) {
    held = ctx.scheduler.CountHeldBuilds();
    refusals = ctx.scheduler.quotas().refusals();
    return absl::OkStatus();
  });
  const absl::StatusOr<std::map<OwnerId, v1::Quota>> quotas = ReportQuotas(readers, loop);
  if (!sampled.ok() || !quotas.ok()) return "";
  Gauges gauges;
  AddLimits(*quotas, gauges);
  AddHeldBuilds(held, gauges);
  return gauges.Render() + RenderRefusals(std::move(refusals));
}

}  // namespace buildml::server
