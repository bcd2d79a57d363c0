#include "server/storage/git/query_cache.h"

namespace buildml::server {

std::optional<std::string> GitQueryCache::Find(const std::string& question) const {
  const std::scoped_lock lock(mutex_);
  const auto found = query_cache_.find(question);
  if (found == query_cache_.end()) return std::nullopt;
  return found->second;
}

void GitQueryCache::Remember(const std::string& question, const std::string& answer) {
  const Bytes size(std::ssize(question) + std::ssize(answer));
  if (size > room_) return;
  const std::scoped_lock lock(mutex_);
  if (used_ + size > room_) {
    query_cache_.clear();
    used_ = Bytes();
  }
  if (query_cache_.try_emplace(question, answer).second) used_ += size;
}

}  // namespace buildml::server
