// The running attempts that are safe to repeat, and the choice of which to stop for an urgent job.

#ifndef SERVER_SCHEDULER_VICTIMS_H_
#define SERVER_SCHEDULER_VICTIMS_H_

#include <compare>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "server/scheduler/borrowing.h"
#include "server/scheduler/placement.h"

namespace buildml::server {

// The executions that are safe to repeat and have an attempt under way.
class VictimIndex {
 public:
  // The executions of one group are outranked by the same jobs, but for their scopes and runs.
  struct Group {
    bool foreground = false;
    std::string repository;
    int priority = 0;

    auto operator<=>(const Group&) const = default;
  };
  struct Entry {
    Execution* execution;
    // In the index, the attempt's agent. In a shortlist, the host or node whose room it takes.
    Agent* agent;
  };
  // By the start of each attempt, newest first.
  using Entries = std::map<std::pair<absl::Time, ExecutionId>, Entry, std::greater<>>;

  // Each does nothing for an execution that is not safe to repeat. The execution's terms and latest
  // attempt must stay the same from Add to Remove.
  void Add(Execution& execution, Agent& agent);
  void Remove(const Execution& execution);

  bool has_background() const { return !groups_.empty() && !groups_.begin()->first.foreground; }
  // Background work comes first.
  const std::map<Group, Entries>& groups() const { return groups_; }

 private:
  std::map<Group, Entries> groups_;
};

// One pass of choosing victims. It does a bounded amount of work, however many jobs ask.
class VictimChooser {
 public:
  struct Choice {
    Agent* agent = nullptr;
    std::vector<Execution*> victims;
    // The time that the victims lose together.
    absl::Duration loss;
  };

  // The first two must outlive this object. Without `has_quotas` nobody can borrow.
  VictimChooser(const VictimIndex& index, Placer& placer, bool has_quotas, absl::Time now);

  // Notes an execution that attempts are being stopped for, or one that is being stopped.
  void NoteClaimant(const Execution& claimant) { borrowing_.Expect(claimant, 1); }
  void NoteVictim(const Execution& victim) { borrowing_.Expect(victim, -1); }

  // The attempts on one host whose room lets `urgent` start, if they lose little enough beside the
  // wait that this spares it.
  std::optional<Choice> Choose(const Execution& urgent, const NeedQueue& need_queue);

  bool is_spent() const { return work_ >= kMostWork; }
  // Whether a later pass may choose what this one did not, though nothing but the time has changed.
  bool should_look_again() const { return found_too_costly_ || is_spent(); }

 private:
  // A step through the index counts as 1.
  static constexpr int kMostWork = 100'000;

  // The attempts that `urgent` may stop, on some of the hosts that it could use.
  std::map<std::string, std::vector<VictimIndex::Entry>> Shortlist(const Execution& urgent,
                                                                   const NeedQueue& need_queue);
  std::optional<Choice> ChooseOn(const Execution& urgent, const NeedQueue& need_queue,
                                 const std::vector<VictimIndex::Entry>& candidates,
                                 absl::Duration most_loss);

  const VictimIndex& index_;
  Placer& placer_;
  absl::Time now_;
  Borrowing borrowing_;
  // The attempts whose owners were past a share when the pass began, newest first.
  VictimIndex::Entries borrowed_;
  int work_ = 0;
  bool found_too_costly_ = false;
};

}  // namespace buildml::server

#endif  // SERVER_SCHEDULER_VICTIMS_H_
