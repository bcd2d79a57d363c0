#include "server/repos/secret_commands.h"

#include "absl/time/clock.h"
#include "common/api/times.h"
#include "common/base/digest.h"
#include "server/plan/jobs/repo_names.h"

namespace buildml::server {

absl::StatusOr<v1::Secret> SetSecret(Readers& readers, Loop& loop, const Vault& vault,
                                     const v1::SetSecretRequest& request) {
  v1::Secret secret = request.secret();
  *secret.mutable_update_time() = ToProto(absl::Now());
  ASSIGN_OR_RETURN(const std::optional<SealedSecret> old,
                   readers.Get(FindSecret, secret.repository(), secret.name()));
  // Keeps the revision if the value is unchanged, as when a provisioning script sets it again. The
  // revision is part of job keys, so a new one would rebuild the jobs that use the secret.
  const bool is_same = old && vault.Unseal(*old).value_or("") == request.value();
  secret.set_revision(is_same ? old->secret.revision() : RandomHex(8));
  ASSIGN_OR_RETURN(const SealedSecret sealed, vault.Seal(secret, request.value()));
  RETURN_IF_ERROR(loop.Call([&](LoopContext& ctx) -> absl::Status {
    if (!secret.repository().empty()) {
      RETURN_IF_ERROR(CheckTreeRepository(ctx.database, secret.repository()));
    }
    return SaveSecret(ctx.database, sealed);
  }));
  return secret;
}

}  // namespace buildml::server
