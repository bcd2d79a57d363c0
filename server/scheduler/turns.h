// Who has a turn under `max_parallel` or a job's own `concurrency`, and who waits for one.

#ifndef SERVER_SCHEDULER_TURNS_H_
#define SERVER_SCHEDULER_TURNS_H_

#include <map>
#include <set>
#include <string>
#include <tuple>
#include <vector>

#include "server/scheduler/run.h"

namespace buildml::server {

// Whether the job runs only when it has its turn.
bool TakesTurns(const records::JobRecord& job);

// A line is the jobs that share one limit: the cells of a job with `max_parallel`, or the jobs of a
// concurrency group in one repository and scope. A job stands in at most one of each kind.
class Turns {
 public:
  // The run and the job's plain name, or the repository, the scope and the group.
  using Key = std::tuple<RunId, std::string, std::string, std::string>;
  struct Line {
    std::set<JobRef> holders;
    // Oldest run first.
    std::set<JobRef> waiting;
    // Why the line was full when it was last reviewed.
    std::string reviewed_reason;
  };

  static Key ParallelKey(const Run& run, int index);
  static Key GroupKey(const Run& run, int index);

  // The line with this key, or an empty one.
  const Line& Find(const Key& key) const;
  void Hold(const Run& run, int index);
  void Wait(const Run& run, int index);
  // Takes the job out of its lines, whether it held a turn or waited for one.
  void Leave(const Run& run, int index);

  // Marks the job's lines as changed, as any change of their holders does.
  void Touch(const Run& run, int index);
  bool HasChangedLines() const { return !changed_.empty(); }
  Key TakeChangedLine() { return changed_.extract(changed_.begin()).value(); }
  // Notes why a line is full, and returns whether that is what it was before.
  bool KeepsReason(const Key& key, const std::string& reason);

 private:
  static std::vector<Key> KeysOf(const Run& run, int index);

  std::map<Key, Line> lines_;
  std::set<Key> changed_;
};

}  // namespace buildml::server

#endif  // SERVER_SCHEDULER_TURNS_H_
