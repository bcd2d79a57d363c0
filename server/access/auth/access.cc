#include "server/access/auth/access.h"

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "server/access/auth/audit_log.h"
#include "server/access/auth/pod_tokens.h"
#include "server/access/auth/tokens.h"
#include "server/storage/db/blob_owners.h"

namespace buildml::server {

absl::StatusOr<std::string> SecretIn(absl::string_view authorization) {
  const std::pair<absl::string_view, absl::string_view> words =
      absl::StrSplit(authorization, absl::MaxSplits(' ', 1));
  const absl::string_view credentials = absl::StripAsciiWhitespace(words.second);
  if (absl::EqualsIgnoreCase(words.first, "Bearer")) return std::string(credentials);
  std::string login;
  if (absl::EqualsIgnoreCase(words.first, "Basic") && absl::Base64Unescape(credentials, &login)) {
    if (const size_t colon = login.find(':'); colon != std::string::npos) {
      // A token that was read from a file may have kept its line break.
      return std::string(absl::StripAsciiWhitespace(absl::string_view(login).substr(colon + 1)));
    }
  }
  return absl::UnauthenticatedError("every call needs the header \"authorization: Bearer TOKEN\"");
}

absl::StatusOr<std::unique_ptr<Access>> Access::Open(const Path& data_dir, const Vault& vault,
                                                     Readers& readers, Loop& loop) {
  auto tokens = std::make_unique<Tokens>(data_dir, readers, loop);
  RETURN_IF_ERROR(tokens->Load());
  return std::unique_ptr<Access>(new Access(vault, readers, loop, std::move(tokens)));
}

Access::Access(const Vault& vault, Readers& readers, Loop& loop, std::unique_ptr<Tokens> tokens)
    : readers_(readers),
      tokens_(std::move(tokens)),
      pod_tokens_(std::make_unique<PodTokens>(vault, *tokens_)),
      audit_log_(std::make_unique<AuditLog>(readers, loop)) {}

Access::~Access() = default;

absl::StatusOr<Caller> Access::Authenticate(absl::string_view authorization) const {
  ASSIGN_OR_RETURN(const std::string secret, SecretIn(authorization));
  return tokens_->Identify(secret);
}

absl::StatusOr<Caller> Access::AuthenticateRpc(absl::string_view authorization) const {
  ASSIGN_OR_RETURN(const std::string secret, SecretIn(authorization));
  return PodTokens::IsToken(secret) ? pod_tokens_->Identify(secret) : tokens_->Identify(secret);
}

absl::Status Access::CheckStillValid(const Caller& caller) const {
  return tokens_->CheckStillValid(caller);
}

absl::Status Access::CheckUserReadsBlob(const Caller& caller, const std::string& sha256) const {
  if (caller.SeesEverything()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const std::vector<std::string> makers, readers_.Get(ListBlobMakers, sha256));
  for (const std::string& repository : makers) {
    if (caller.MaySee(repository)) return absl::OkStatus();
  }
  return absl::PermissionDeniedError(
      absl::StrCat("no repository that the token \"", caller.name, "\" is for has that file"));
}

}  // namespace buildml::server
