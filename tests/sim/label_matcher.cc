#include "tests/sim/label_matcher.h"

#include <algorithm>
#include <optional>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "tests/sim/random.h"

namespace buildml::sim {
namespace {

class LabelMatcher : public Contender {
 public:
  LabelMatcher(World& world, const MatcherOptions& options, int seed)
      : world_(world), options_(options), random_(seed, Random::Purpose::kHostChoice) {}

  void Submit(int run) override {
    const std::vector<JobModel>& jobs = world_.workload().runs[run].jobs;
    for (int index = 0; index < std::ssize(jobs); ++index) {
      if (jobs[index].needs.empty()) Ready({run, index});
    }
  }

  void OnEnded(const Task& task) override {
    const std::string& key = world_.workload().job(task.job).key;
    if (options_.cache) results_.insert(key);
    Succeed(task.job);
    if (const auto sharing = followers_.extract(key)) {
      for (const JobId job : sharing.mapped()) Succeed(job);
    }
  }

  void Advance() override {
    std::vector<JobId> waiting;
    for (const JobId job : std::exchange(queue_, {})) {
      const JobModel& model = world_.workload().job(job);
      if (results_.contains(model.key)) {
        Succeed(job);
      } else if (const std::optional<int> host = ChooseHost(model.machine)) {
        world_.Start(job, *host);
      } else {
        waiting.push_back(job);
      }
    }
    const bool more_became_ready = !queue_.empty();
    queue_.insert(queue_.begin(), waiting.begin(), waiting.end());
    if (more_became_ready) Advance();
  }

 private:
  void Ready(JobId job) {
    const std::string& key = world_.workload().job(job).key;
    if (options_.share && !results_.contains(key)) {
      const auto [entry, is_first] = followers_.try_emplace(key);
      if (!is_first) return entry->second.push_back(job);
    }
    queue_.push_back(job);
  }

  void Succeed(JobId job) {
    world_.Succeed(job);
    const std::vector<JobModel>& jobs = world_.workload().runs[job.run].jobs;
    const auto met = [&](int need) { return world_.Succeeded({job.run, need}); };
    for (int index = job.index + 1; index < std::ssize(jobs); ++index) {
      const std::vector<int>& needs = jobs[index].needs;
      if (std::ranges::count(needs, job.index) != 0 && std::ranges::all_of(needs, met)) {
        Ready({job.run, index});
      }
    }
  }

  std::optional<int> ChooseHost(const Machine& need) {
    std::vector<int> hosts;
    for (int host = 0; host < std::ssize(world_.hosts()); ++host) {
      const bool matches = world_.workload().hosts[host].machine.gpu_kind == need.gpu_kind;
      if (matches && world_.hosts()[host].HasRoom(need)) hosts.push_back(host);
    }
    if (hosts.empty()) return std::nullopt;
    return hosts[options_.first_host ? 0 : random_.Below(hosts.size())];
  }

  World& world_;
  const MatcherOptions options_;
  Random random_;
  // Oldest first.
  std::vector<JobId> queue_;
  absl::flat_hash_set<std::string> results_;
  // By the key of each job under way, the jobs that wait for its result.
  absl::flat_hash_map<std::string, std::vector<JobId>> followers_;
};

}  // namespace

Measurements SimulateLabelMatcher(const Workload& workload, const MatcherOptions& options,
                                  int seed) {
  World world(workload);
  LabelMatcher matcher(world, options, seed);
  return world.Play(matcher);
}

}  // namespace buildml::sim
