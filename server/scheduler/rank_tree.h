// A search tree in the order of the queue, whose every node sums up the nodes below it.

#ifndef SERVER_SCHEDULER_RANK_TREE_H_
#define SERVER_SCHEDULER_RANK_TREE_H_

#include <compare>
#include <cstdint>

#include "absl/functional/function_ref.h"
#include "absl/time/time.h"
#include "server/scheduler/least_sizes.h"

namespace buildml::server {

// An execution's place in the queue. The lowest goes first.
struct RankKey {
  auto operator<=>(const RankKey&) const = default;

  int64_t minus_priority = 0;
  // The fraction of the fleet in use, less the credit for waiting.
  double repository_share = 0;
  double scope_share = 0;
  int64_t rank_seconds = 0;
  int32_t rank_nanos = 0;
  int64_t execution = 0;
};

// What is known of a number of TenantQueues without looking at each.
struct RankSummary {
  void Add(const RankSummary& other);

  LeastSizes sizes;
  // The earliest TenantQueue::served.
  absl::Time served = absl::InfiniteFuture();
  // When ageing first changes the share of one of their scopes.
  absl::Time next_credit = absl::InfiniteFuture();
};

// A node must stay where it is, with its `key` and `own` unchanged, while it is in a tree.
struct RankNode {
  RankKey key;
  RankSummary own;

  // The rest belongs to the tree. `all` covers this node and those below it.
  RankSummary all;
  RankNode* left = nullptr;
  RankNode* right = nullptr;
  uint64_t weight = 0;
};

// A treap that does not own its nodes. Its shape depends only on their keys, so a simulation
// replays.
class RankTree {
 public:
  using Filter = absl::FunctionRef<bool(const RankSummary&)>;
  using Visitor = absl::FunctionRef<bool(RankNode&)>;

  bool empty() const { return root_ == nullptr; }
  // The tree must not be empty for these two.
  RankNode& first() const;
  const RankSummary& summary() const { return root_->all; }

  void Insert(RankNode& node);
  void Erase(const RankNode& node);
  // Gives `visit` the nodes that pass `filter`, in order, until it returns false. A subtree whose
  // summary does not pass is not looked into.
  void Visit(Filter filter, Visitor visit) const;

 private:
  RankNode* root_ = nullptr;
};

}  // namespace buildml::server

#endif  // SERVER_SCHEDULER_RANK_TREE_H_
