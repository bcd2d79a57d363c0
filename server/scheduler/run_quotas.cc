// The part of Runs that counts their jobs against the quotas of queued jobs.

#include "absl/cleanup/cleanup.h"
#include "common/api/terms.h"
#include "common/base/status.h"
#include "server/scheduler/runs.h"

namespace buildml::server {
namespace {

Payers OpenPayers(Quotas& quotas, const records::RunRecord& run) {
  return quotas.Open(run.run().repository(), run.run().scope(), run.quota_token());
}

}  // namespace

void Runs::ChargeRun(const Run& run) {
  const bool has_ended = HasEnded(run.run().state());
  if (has_ended && !charged_.contains(run.id())) return;
  const auto [entry, is_new] = charged_.try_emplace(run.id());
  Charged& charged = entry->second;
  if (is_new) charged.payers = OpenPayers(executions_.quotas(), run.record());
  const int64_t queued = has_ended ? 0 : run.run().counts().pending();
  for (QuotaAccount* const account : charged.payers) {
    if (account != nullptr) account->queued_jobs += queued - charged.queued_jobs;
  }
  charged.queued_jobs = queued;
  if (!has_ended) return;
  Quotas::OnRunEnded(charged.payers);
  executions_.quotas().Close(charged.payers);
  charged_.erase(entry);
}

absl::Status Runs::CheckQuotas(const records::RunRecord& run, int64_t jobs) {
  Quotas& quotas = executions_.quotas();
  const Payers payers = OpenPayers(quotas, run);
  const absl::Cleanup close = [&] { quotas.Close(payers); };
  // The runs that this one supersedes make room for it.
  std::array<int64_t, 2> freed = {};
  const auto group = groups_.find(GroupOf(run.run()));
  if (run.cancel_in_progress() && group != groups_.end()) {
    for (const RunId id : group->second.members) {
      const auto older = charged_.find(id);
      for (size_t payer = 0; older != charged_.end() && payer < payers.size(); ++payer) {
        if (older->second.payers[payer] == payers[payer]) freed[payer] += older->second.queued_jobs;
      }
    }
  }
  return quotas.Admit(payers, jobs, freed);
}

absl::Status Runs::AdmitJobs(const records::RunRecord& run, int64_t jobs) {
  Quotas& quotas = executions_.quotas();
  const Payers payers = OpenPayers(quotas, run);
  const absl::Cleanup close = [&] { quotas.Close(payers); };
  return quotas.Admit(payers, jobs);
}

absl::Status Runs::CheckQuotasOfRetry(const Run& run, const std::vector<int>& jobs,
                                      const std::set<int>& expired) {
  Quotas& quotas = executions_.quotas();
  const Payers payers = OpenPayers(quotas, run.record());
  const absl::Cleanup close = [&] { quotas.Close(payers); };
  if (Quotas::HasRoom(payers, run.size())) return absl::OkStatus();
  // Only resetting the jobs tells how many others are reset with them.
  Run trial = run;
  RETURN_IF_ERROR(trial.Reset(jobs, expired));
  return quotas.Admit(payers, trial.run().counts().pending() - run.run().counts().pending());
}

}  // namespace buildml::server
