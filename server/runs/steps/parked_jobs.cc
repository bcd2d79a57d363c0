#include "server/runs/steps/parked_jobs.h"

#include <algorithm>
#include <utility>

#include "server/loop/server_step.h"

namespace buildml::server {

std::string JobWait::Reason() const {
  return WaitingFor(ticket->shown_remote(), ticket->start_time()) +
         (paused_until ? "; " + PausePhrase("it", *paused_until) : "");
}

void ParkedJobs::Add(DueJob job) {
  std::ranges::sort(job.tickets, {}, &RemoteCalls::Ticket::start_time);
  const int index = job.order.job.index;
  jobs_[index] = {.job = std::move(job)};
}

void ParkedJobs::Drop(const JobOrder& order) {
  const auto found = jobs_.find(order.job.index);
  if (found != jobs_.end() && found->second.job.order.request_id == order.request_id) {
    jobs_.erase(found);
  }
}

void ParkedJobs::Review(std::vector<DueJob>& due, std::vector<JobWait>& waits) {
  for (auto entry = jobs_.begin(); entry != jobs_.end();) {
    auto& [job, shown] = entry->second;
    const auto oldest = std::ranges::find_if_not(job.tickets, &RemoteCalls::Ticket::done);
    if (oldest == job.tickets.end()) {
      due.push_back(std::move(job));
      entry = jobs_.erase(entry);
      continue;
    }
    const std::optional<absl::Time> paused_until = (*oldest)->paused_until();
    if ((*oldest)->is_slow() && (*oldest != shown.ticket || paused_until != shown.paused_until)) {
      waits.push_back(shown = {job.order, *oldest, paused_until});
    }
    ++entry;
  }
}

}  // namespace buildml::server
