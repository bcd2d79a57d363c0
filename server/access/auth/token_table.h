// The tokens in memory, so that checking one does no I/O.

#ifndef SERVER_ACCESS_AUTH_TOKEN_TABLE_H_
#define SERVER_ACCESS_AUTH_TOKEN_TABLE_H_

#include <map>
#include <optional>
#include <string>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "server/access/auth/caller.h"

namespace buildml::server {

// The holder of each token that is not revoked, by the SHA-256 of its secret. Thread-safe.
class TokenTable {
 public:
  void Add(const std::string& sha256, Caller holder);
  void Remove(TokenId token);

  std::optional<Caller> Find(const std::string& sha256) const;
  std::optional<Caller> Find(TokenId token) const;
  bool Has(TokenId token) const;

 private:
  mutable absl::Mutex mutex_;
  std::map<std::string, Caller> holders_ ABSL_GUARDED_BY(mutex_);
  std::map<TokenId, std::string> hashes_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace buildml::server

#endif  // SERVER_ACCESS_AUTH_TOKEN_TABLE_H_
