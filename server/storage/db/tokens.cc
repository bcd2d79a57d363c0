#include "server/storage/db/tokens.h"

#include "server/storage/db/database.h"

namespace buildml::server {

namespace {

FoundToken FindToken(Database& database, absl::string_view sql, SqlValue value) {
  std::optional<StoredToken> found;
  RETURN_IF_ERROR(database.Query(sql, {value}, [&found](const Row& row) -> absl::Status {
    ASSIGN_OR_RETURN(v1::Token token, row.Parse<v1::Token>(2));
    found = StoredToken{row.Int(0), row.Text(1), std::move(token)};
    return absl::OkStatus();
  }));
  return found;
}

}  // namespace

FoundToken FindTokenById(Database& database, int64_t id) {
  return FindToken(database, "SELECT id, sha256, record FROM tokens WHERE id = ?", id);
}

FoundToken FindTokenByName(Database& database, const std::string& name) {
  return FindToken(database, "SELECT id, sha256, record FROM tokens WHERE name = ?", name);
}

FoundToken FindTokenByHash(Database& database, const std::string& sha256) {
  return FindToken(database, "SELECT id, sha256, record FROM tokens WHERE sha256 = ?", sha256);
}

absl::StatusOr<std::vector<v1::Token>> ListTokens(Database& database, const std::string& after,
                                                  int64_t most) {
  return database.Messages<v1::Token>(
      "SELECT record FROM tokens WHERE name > ? ORDER BY name LIMIT ?", {after, most});
}

absl::StatusOr<std::vector<std::string>> ListTokenNames(Database& database) {
  return database.Texts("SELECT name FROM tokens");
}

absl::Status InsertToken(Database& database, const std::string& sha256, const v1::Token& token) {
  return database.Execute("INSERT OR REPLACE INTO tokens VALUES (NULL, ?, ?, ?)",
                          {token.name(), sha256, Blob{token.SerializeAsString()}});
}

absl::Status DeleteToken(Database& database, int64_t id) {
  return database.Execute("DELETE FROM tokens WHERE id = ?", {id});
}

absl::StatusOr<std::optional<records::AgentRecord>> FindAgentRecord(Database& database,
                                                                    const std::string& name) {
  ASSIGN_OR_RETURN(
      std::vector<records::AgentRecord> found,
      database.Messages<records::AgentRecord>("SELECT record FROM agents WHERE name = ?", {name}));
  if (found.empty()) return std::nullopt;
  return std::move(found.front());
}

}  // namespace buildml::server
