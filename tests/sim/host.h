// What a simulated host holds, and so how long a job takes there, whoever scheduled it.

#ifndef TESTS_SIM_HOST_H_
#define TESTS_SIM_HOST_H_

#include <deque>
#include <list>
#include <map>
#include <set>
#include <string>

#include "tests/sim/workload.h"

namespace buildml::sim {

class Host {
 public:
  struct CacheCopy {
    CacheModel content;
    bool in_use = false;
    // False until the job that made it has ended.
    bool filled = false;
  };
  // One job's time on the host.
  struct Visit {
    absl::Duration total() const { return setup + script + upload; }

    absl::Duration setup;
    absl::Duration script;
    absl::Duration upload;
    CacheCopy* cache = nullptr;
  };

  explicit Host(const Machine& machine) : free_(machine) {}

  bool HasRoom(const Machine& need) const;
  // There must be room.
  Visit Begin(const RunModel& run, const JobModel& job, absl::Time now);
  // Without `is_done` the job leaves no output, and its named cache as it found it.
  void End(const JobModel& job, const Visit& visit, bool is_done);

  // Each with the time at which its pull ends.
  const std::map<std::string, absl::Time>& images() const { return images_; }
  const std::list<CacheCopy>& caches() const { return caches_; }
  const std::set<std::string>& mirrors() const { return mirrors_; }
  const std::deque<std::string>& blobs() const { return blobs_; }

 private:
  void Occupy(const Machine& need, int sign);
  CacheCopy& TakeCache(const CacheModel& wanted);
  // Whether the host already had it.
  bool UseBlob(const std::string& name);

  Machine free_;
  std::map<std::string, absl::Time> images_;
  // The copy used last comes first.
  std::list<CacheCopy> caches_;
  std::set<std::string> mirrors_;
  std::deque<std::string> blobs_;
};

inline std::string RepositoryOf(const RunModel& run) { return run.nightly ? "nightly" : "commits"; }

}  // namespace buildml::sim

#endif  // TESTS_SIM_HOST_H_
