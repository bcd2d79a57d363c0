// An index that finds the hosts with enough free resources, without looking at the others.

#ifndef SERVER_SCHEDULER_FREE_INDEX_H_
#define SERVER_SCHEDULER_FREE_INDEX_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/functional/function_ref.h"

namespace buildml::server {

struct Agent;

// A binary tree over the hosts, in which each node has the most of each resource on any host below.
class FreeIndex {
 public:
  enum Resource : uint8_t {
    kCpus,
    kMemory,
    kDisk,
    kDevices,
    // The CPUs and memory still open to jobs without devices under Agent::CpuJobAllowance: first
    // for a job that has other hosts, then for one that has none.
    kCpuJobCpus,
    kCpuJobMemory,
    kCpuJobCpusIfOnlyHost,
    kCpuJobMemoryIfOnlyHost,
    // The CPUs and memory that neither jobs nor helpers have, on a host that takes helpers.
    kHelperCpus,
    kHelperMemory,
    kResources,
  };
  using Amounts = std::array<int64_t, kResources>;
  using Visitor = absl::FunctionRef<bool(Agent&)>;

  // Adds a host, with nothing free until Set, and returns its slot.
  size_t Add(Agent& agent);
  void Remove(size_t slot);
  void Set(size_t slot, const Amounts& free);

  // Gives `visit` the hosts that have a CPU to spare and `wanted` free, until it returns false.
  // Returns whether it saw them all. Hosts with few free devices tend to come first if devices are
  // wanted, and otherwise those with many free CPUs.
  bool Visit(Amounts wanted, Visitor visit) const;

 private:
  bool VisitBelow(size_t node, const Amounts& wanted, Visitor visit) const;
  void Join(size_t node);
  void Grow();

  // The hosts by slot. The size is zero or a power of two.
  std::vector<Agent*> agents_;
  std::vector<size_t> free_slots_;
  // The root is at 1, the children of n at 2n and 2n + 1, and slot s at agents_.size() + s.
  std::vector<Amounts> nodes_;
};

}  // namespace buildml::server

#endif  // SERVER_SCHEDULER_FREE_INDEX_H_
