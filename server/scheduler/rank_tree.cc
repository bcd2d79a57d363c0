#include "server/scheduler/rank_tree.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "common/base/status.h"

namespace buildml::server {
namespace {

// A number that looks random, so that rising ids give a balanced tree.
uint64_t Scramble(int64_t id) {
  auto bits = static_cast<uint64_t>(id);
  for (int round = 0; round < 3; ++round) {
    bits *= 0x9e3779b97f4a7c15;
    bits ^= bits >> 32;
  }
  return bits;
}

RankNode* SumUp(RankNode* node) {
  node->all = node->own;
  if (node->left != nullptr) node->all.Add(node->left->all);
  if (node->right != nullptr) node->all.Add(node->right->all);
  return node;
}

// Parts a tree into the nodes before `key` and the rest.
std::pair<RankNode*, RankNode*> SplitTree(RankNode* root, const RankKey& key) {
  if (root == nullptr) return {};
  if (root->key < key) {
    const auto [before, after] = SplitTree(root->right, key);
    root->right = before;
    return {SumUp(root), after};
  }
  const auto [before, after] = SplitTree(root->left, key);
  root->left = after;
  return {before, SumUp(root)};
}

RankNode* JoinTrees(RankNode* before, RankNode* after) {
  if (before == nullptr || after == nullptr) return before == nullptr ? after : before;
  if (before->weight > after->weight) {
    before->right = JoinTrees(before->right, after);
    return SumUp(before);
  }
  after->left = JoinTrees(before, after->left);
  return SumUp(after);
}

RankNode* WithNode(RankNode* root, RankNode& node) {
  if (root == nullptr || node.weight > root->weight) {
    std::tie(node.left, node.right) = SplitTree(root, node.key);
    return SumUp(&node);
  }
  RankNode*& side = node.key < root->key ? root->left : root->right;
  side = WithNode(side, node);
  return SumUp(root);
}

RankNode* WithoutNode(RankNode* root, const RankNode& node) {
  BUILDML_CHECK(root != nullptr);
  if (root == &node) return JoinTrees(node.left, node.right);
  RankNode*& side = node.key < root->key ? root->left : root->right;
  side = WithoutNode(side, node);
  return SumUp(root);
}

bool VisitTree(RankNode* root, RankTree::Filter filter, RankTree::Visitor visit) {
  if (root == nullptr || !filter(root->all)) return true;
  return VisitTree(root->left, filter, visit) && (!filter(root->own) || visit(*root)) &&
         VisitTree(root->right, filter, visit);
}

}  // namespace

void RankSummary::Add(const RankSummary& other) {
  sizes.Add(other.sizes);
  served = std::min(served, other.served);
  next_credit = std::min(next_credit, other.next_credit);
}

RankNode& RankTree::first() const {
  RankNode* node = root_;
  while (node->left != nullptr) node = node->left;
  return *node;
}

void RankTree::Insert(RankNode& node) {
  node.weight = Scramble(node.key.execution);
  root_ = WithNode(root_, node);
}

void RankTree::Erase(const RankNode& node) { root_ = WithoutNode(root_, node); }

void RankTree::Visit(Filter filter, Visitor visit) const { VisitTree(root_, filter, visit); }

}  // namespace buildml::server
