// Tokens in the database, which holds only their hashes.

#ifndef SERVER_STORAGE_DB_TOKENS_H_
#define SERVER_STORAGE_DB_TOKENS_H_

#include <optional>
#include <string>
#include <vector>

#include "buildml/store/v1/records.pb.h"
#include "buildml/v1/tokens.pb.h"
#include "server/storage/db/readers.h"

namespace buildml::server {

struct StoredToken {
  int64_t id = 0;
  std::string sha256;
  v1::Token token;
};
using FoundToken = absl::StatusOr<std::optional<StoredToken>>;

FoundToken FindTokenById(Database& database, int64_t id);
FoundToken FindTokenByName(Database& database, const std::string& name);
FoundToken FindTokenByHash(Database& database, const std::string& sha256);
// By name, starting past `after`.
absl::StatusOr<std::vector<v1::Token>> ListTokens(Database& database, const std::string& after,
                                                  int64_t most);
absl::StatusOr<std::vector<std::string>> ListTokenNames(Database& database);

// Replaces any token of the same name. The new one has a new id.
absl::Status InsertToken(Database& database, const std::string& sha256, const v1::Token& token);
absl::Status DeleteToken(Database& database, int64_t id);

// The record of the agent that has this name, which a joining agent may not take.
absl::StatusOr<std::optional<records::AgentRecord>> FindAgentRecord(Database& database,
                                                                    const std::string& name);

}  // namespace buildml::server

#endif  // SERVER_STORAGE_DB_TOKENS_H_
