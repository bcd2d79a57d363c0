// What an attempt may do with the compiler cache, and the token that proves it on the HTTP port.

#ifndef SERVER_COMPILE_ATTEMPT_ACCESS_H_
#define SERVER_COMPILE_ATTEMPT_ACCESS_H_

#include <optional>
#include <string>

#include "absl/synchronization/mutex.h"
#include "buildml/v1/agent.pb.h"
#include "server/access/policy/vault.h"
#include "server/compile/store.h"
#include "server/storage/db/readers.h"

namespace buildml::server::compile {

// What an attempt of a job with `compile` was given.
struct AttemptFacts {
  // Nullopt for a job without `compile`.
  static std::optional<AttemptFacts> Of(const std::string& attempt_id, int64_t execution_id,
                                        const v1::JobSpec& spec);

  std::string attempt_id;
  int64_t execution_id = 0;
  std::string repository;
  std::string scope;
  bool no_cache = false;
};

struct TokenHolder {
  std::string attempt_id;
  View view;
};

// Thread-safe. A token is an attempt's facts and the server's signature, so nothing is stored.
class AttemptAccess {
 public:
  AttemptAccess(Readers& readers, const Vault& vault) : readers_(readers), vault_(vault) {}

  // Sets the address at which others reach the HTTP port.
  void SetServerUrl(const std::string& url);
  // Sets `cache_url` and `cache_token`, if the job has `compile`.
  void AddCredentials(v1::Assignment& assignment) const;

  // Tells an attempt's token from a user's, without checking it.
  static bool IsToken(absl::string_view secret);
  // kUnauthenticated unless this server made the token and ViewOf allows its attempt.
  absl::StatusOr<TokenHolder> CheckToken(absl::string_view token) const;
  // kPermissionDenied once the attempt has ended or no job wants it. That includes the attempts of
  // a repository that has been removed.
  absl::StatusOr<View> ViewOf(const AttemptFacts& facts) const;

 private:
  Readers& readers_;
  const Vault& vault_;
  mutable absl::Mutex mutex_;
  std::string server_url_ ABSL_GUARDED_BY(mutex_);
};

// The attempt or helper attempt with this id, or null.
const v1::Attempt* FindAttemptOrHelper(
    const google::protobuf::RepeatedPtrField<v1::Attempt>& attempts, const std::string& id);

}  // namespace buildml::server::compile

#endif  // SERVER_COMPILE_ATTEMPT_ACCESS_H_
