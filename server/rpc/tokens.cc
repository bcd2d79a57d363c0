#include "server/rpc/tokens.h"

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "common/base/digest.h"
#include "common/base/status.h"
#include "common/rpc/connection.h"

namespace buildml::server {
namespace {

constexpr size_t kShortestToken = 16;
constexpr absl::string_view kScheme = "Bearer ";

absl::StatusOr<std::string> OpenToken(const Path& path) {
  if (!Exists(path)) RETURN_IF_ERROR(WriteFileDurably(path, RandomHex(32) + "\n", 0600));
  ASSIGN_OR_RETURN(std::string token, rpc::ReadTokenFile(path));
  if (token.size() >= kShortestToken) return token;
  return absl::InvalidArgumentError(
      absl::StrCat(path.string(), " holds fewer than ", kShortestToken,
                   " characters; delete it to have a new token made"));
}

}  // namespace

absl::StatusOr<Tokens> Tokens::Open(const Path& data_dir) {
  Tokens tokens;
  ASSIGN_OR_RETURN(tokens.admin_, OpenToken(data_dir / "admin.token"));
  ASSIGN_OR_RETURN(tokens.agent_, OpenToken(data_dir / "agent.token"));
  if (tokens.admin_ == tokens.agent_) {
    return absl::InvalidArgumentError(absl::StrCat(
        "admin.token and agent.token in ", data_dir.string(),
        " are the same, which would make every agent an admin; delete one to have it made anew"));
  }
  return tokens;
}

absl::Status Tokens::Authorize(absl::string_view authorization, absl::string_view method) const {
  if (!absl::StartsWithIgnoreCase(authorization, kScheme)) {
    return absl::UnauthenticatedError(
        "every call needs the header \"authorization: Bearer TOKEN\"");
  }
  const absl::string_view token = authorization.substr(kScheme.size());
  const bool is_admin = SecretsEqual(token, admin_);
  const bool is_agent = SecretsEqual(token, agent_);
  if (!is_admin && !is_agent) return absl::UnauthenticatedError("the token is not known here");
  if (absl::StartsWith(method, "/buildml.v1.AgentService/")) {
    return is_agent ? absl::OkStatus()
                    : absl::PermissionDeniedError("this call needs the agent token");
  }
  // Whatever is not named here, a service added later included, is the admin's alone.
  const bool is_for_both =
      absl::StartsWith(method, "/buildml.v1.BlobService/") || absl::StartsWith(method, "/grpc.");
  return is_admin || is_for_both ? absl::OkStatus()
                                 : absl::PermissionDeniedError("this call needs the admin token");
}

}  // namespace buildml::server
