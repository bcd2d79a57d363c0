#include "server/scheduler/turns.h"

#include <utility>

#include "common/pipeline/selector.h"

namespace buildml::server {

bool TakesTurns(const records::JobRecord& job) {
  return job.max_parallel() > 0 || job.has_concurrency();
}

Turns::Key Turns::ParallelKey(const Run& run, int index) {
  return {run.id(), pipeline::PlainName(run.job(index).job().name()), "", ""};
}

Turns::Key Turns::GroupKey(const Run& run, int index) {
  return {RunId{}, run.run().repository(), run.run().scope(), run.job(index).concurrency().group()};
}

const Turns::Line& Turns::Find(const Key& key) const {
  static const Line kEmpty;
  const auto found = lines_.find(key);
  return found == lines_.end() ? kEmpty : found->second;
}

void Turns::Hold(const Run& run, int index) {
  for (const Key& key : KeysOf(run, index)) {
    Line& line = lines_[key];
    line.waiting.erase({run.id(), index});
    line.holders.insert({run.id(), index});
    changed_.insert(key);
  }
}

void Turns::Wait(const Run& run, int index) {
  for (const Key& key : KeysOf(run, index)) lines_[key].waiting.insert({run.id(), index});
}

void Turns::Leave(const Run& run, int index) {
  for (const Key& key : KeysOf(run, index)) {
    const auto found = lines_.find(key);
    if (found == lines_.end()) continue;
    Line& line = found->second;
    line.waiting.erase({run.id(), index});
    if (line.holders.erase({run.id(), index}) != 0) changed_.insert(key);
    if (line.holders.empty() && line.waiting.empty()) lines_.erase(found);
  }
}

void Turns::Touch(const Run& run, int index) {
  for (Key& key : KeysOf(run, index)) changed_.insert(std::move(key));
}

bool Turns::KeepsReason(const Key& key, const std::string& reason) {
  const auto found = lines_.find(key);
  return found == lines_.end() || std::exchange(found->second.reviewed_reason, reason) == reason;
}

std::vector<Turns::Key> Turns::KeysOf(const Run& run, int index) {
  std::vector<Key> keys;
  if (run.job(index).max_parallel() > 0) keys.push_back(ParallelKey(run, index));
  if (run.job(index).has_concurrency()) keys.push_back(GroupKey(run, index));
  return keys;
}

}  // namespace buildml::server
