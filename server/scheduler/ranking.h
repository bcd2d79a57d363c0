// TenantQueues in the order of the queue: by priority, then the fair share of the repository, then
// that of the scope, then rank.

#ifndef SERVER_SCHEDULER_RANKING_H_
#define SERVER_SCHEDULER_RANKING_H_

#include <string>
#include <vector>

#include "absl/container/node_hash_map.h"
#include "server/scheduler/need_queue.h"
#include "server/scheduler/rank_tree.h"
#include "server/scheduler/usage.h"

namespace buildml::server {

// A tree of repositories, each with a tree of scopes, each with a tree of TenantQueues. So a change
// to an owner's share moves one node, however much of the owner's is waiting.
class Ranking {
 public:
  // The arguments must outlive this object.
  Ranking(const SchedulerSettings& settings, const Usage& usage)
      : settings_(settings), usage_(usage) {}
  Ranking(const Ranking&) = delete;
  Ranking& operator=(const Ranking&) = delete;

  size_t size() const { return entries_.size(); }
  // Null if there is none.
  TenantQueue* First() const;
  // Whether the size of any TenantQueue passes.
  bool Any(SizeFilter filter) const;
  // Adds every TenantQueue to `found`, in no particular order.
  void All(std::vector<TenantQueue*>& found) const;
  // Adds the first TenantQueues whose size passes `filter`, and that are `wanted`, to `found`. They
  // are from `most` repositories at most. The first of those gives up to `most` scopes, and each
  // later one half as many as the one before, but one at least; scopes give TenantQueues likewise.
  // Each of these scopes and repositories also gives its very first TenantQueue.
  void Sample(size_t most, SizeFilter filter, absl::FunctionRef<bool(const TenantQueue&)> wanted,
              std::vector<TenantQueue*>& found) const;

  // Adds or moves a TenantQueue, which ranks as its execution `head`.
  void Put(TenantQueue& tenant_queue, const Execution& head);
  // Does nothing if the TenantQueue is not here.
  void Erase(const TenantQueue& tenant_queue);
  // Reads the usage of a scope, and of its repository, again.
  void Rerank(const std::string& repository, const std::string& scope);
  // Sets the time, and gives the credit for waiting that has been earned by then.
  void Age(absl::Time now);

 private:
  struct Repository;
  // The node of an owner has the key and the summary of its `members`, with its own share put in.
  struct Owner : RankNode {
    const std::string* name = nullptr;
    double used = 0;
    RankTree members;
  };
  struct Scope : Owner {
    Repository* repository = nullptr;
  };
  struct Repository : Owner {
    absl::node_hash_map<std::string, Scope> scopes;
  };
  struct Entry : RankNode {
    TenantQueue* tenant_queue = nullptr;
    Scope* scope = nullptr;
  };

  Scope& ScopeOf(const v1::JobSpec& spec);
  // Takes a scope and its repository out of their trees, so that they can be changed.
  void Unlink(const Scope& scope);
  // Puts them back, or forgets those that are empty.
  void Link(Scope& scope);
  int64_t PeriodsWaited(const Owner& owner) const;
  double ShareOf(const Owner& owner) const;

  const SchedulerSettings& settings_;
  const Usage& usage_;
  absl::Time now_;
  RankTree tree_;
  absl::node_hash_map<std::string, Repository> repositories_;
  absl::node_hash_map<const TenantQueue*, Entry> entries_;
};

}  // namespace buildml::server

#endif  // SERVER_SCHEDULER_RANKING_H_
