#include "server/access/auth/token_table.h"

#include <utility>

namespace buildml::server {

void TokenTable::Add(const std::string& sha256, Caller holder) {
  const absl::MutexLock lock(&mutex_);
  hashes_[holder.token] = sha256;
  holders_[sha256] = std::move(holder);
}

void TokenTable::Remove(TokenId token) {
  const absl::MutexLock lock(&mutex_);
  if (const auto hash = hashes_.extract(token)) holders_.erase(hash.mapped());
}

std::optional<Caller> TokenTable::Find(const std::string& sha256) const {
  const absl::ReaderMutexLock lock(&mutex_);
  const auto found = holders_.find(sha256);
  return found == holders_.end() ? std::nullopt : std::optional(found->second);
}

std::optional<Caller> TokenTable::Find(TokenId token) const {
  const absl::ReaderMutexLock lock(&mutex_);
  const auto found = hashes_.find(token);
  return found == hashes_.end() ? std::nullopt : std::optional(holders_.at(found->second));
}

bool TokenTable::Has(TokenId token) const {
  const absl::ReaderMutexLock lock(&mutex_);
  return hashes_.contains(token);
}

}  // namespace buildml::server
