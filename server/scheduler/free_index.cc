#include "server/scheduler/free_index.h"

#include <algorithm>

namespace buildml::server {

size_t FreeIndex::Add(Agent& agent) {
  if (free_slots_.empty()) Grow();
  const size_t slot = free_slots_.back();
  free_slots_.pop_back();
  agents_[slot] = &agent;
  return slot;
}

void FreeIndex::Remove(size_t slot) {
  Set(slot, {});
  agents_[slot] = nullptr;
  free_slots_.push_back(slot);
}

void FreeIndex::Set(size_t slot, const Amounts& free) {
  size_t node = agents_.size() + slot;
  // Indexes a host with no free CPU as having nothing free, so that its free memory does not lead
  // searches into its subtree.
  nodes_[node] = free[kCpus] > 0 ? free : Amounts{};
  for (node /= 2; node > 0; node /= 2) Join(node);
}

bool FreeIndex::Visit(Amounts wanted, Visitor visit) const {
  wanted[kCpus] = std::max<int64_t>(wanted[kCpus], 1);
  return agents_.empty() || VisitBelow(1, wanted, visit);
}

bool FreeIndex::VisitBelow(size_t node, const Amounts& wanted, Visitor visit) const {
  for (size_t resource = 0; resource < kResources; ++resource) {
    // Skips a subtree that lacks a wanted resource. Resources that are not wanted are ignored,
    // since an overcommitted host has a negative amount free.
    if (wanted[resource] > 0 && nodes_[node][resource] < wanted[resource]) return true;
  }
  if (node >= agents_.size()) return visit(*agents_[node - agents_.size()]);
  const Amounts& left = nodes_[2 * node];
  const Amounts& right = nodes_[2 * node + 1];
  const bool right_first =
      wanted[kDevices] > 0 ? right[kDevices] < left[kDevices] : right[kCpus] > left[kCpus];
  const size_t first = 2 * node + (right_first ? 1 : 0);
  return VisitBelow(first, wanted, visit) && VisitBelow(first ^ 1, wanted, visit);
}

void FreeIndex::Join(size_t node) {
  for (size_t resource = 0; resource < kResources; ++resource) {
    nodes_[node][resource] = std::max(nodes_[2 * node][resource], nodes_[2 * node + 1][resource]);
  }
}

void FreeIndex::Grow() {
  const size_t old_size = agents_.size();
  const size_t size = std::max<size_t>(2 * old_size, 1);
  std::vector<Amounts> nodes(2 * size);
  for (size_t slot = 0; slot < old_size; ++slot) nodes[size + slot] = nodes_[old_size + slot];
  nodes_ = std::move(nodes);
  agents_.resize(size);
  for (size_t node = size - 1; node > 0; --node) Join(node);
  for (size_t slot = size; slot > old_size; --slot) free_slots_.push_back(slot - 1);
}

}  // namespace buildml::server
