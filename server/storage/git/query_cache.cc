#include "server/storage/git/query_cache.h"

namespace buildml::server {

std::optional<std::string> GitQueryCache::Find(const std::string& question) const {
  const absl::MutexLock lock(&mutex_);
  const auto found = answers_.find(question);
  if (found == answers_.end()) return std::nullopt;
  return found->second;
}

void GitQueryCache::Remember(const std::string& question, const std::string& answer) {
  const Bytes size(std::ssize(question) + std::ssize(answer));
  if (size > room_) return;
  const absl::MutexLock lock(&mutex_);
  if (used_ + size > room_) {
    answers_.clear();
    used_ = Bytes();
  }
  if (answers_.try_emplace(question, answer).second) used_ += size;
}

}  // namespace buildml::server
