#include "server/agents/order_credentials.h"

#include "common/base/log.h"
#include "server/agents/attempt_logins.h"
#include "server/scheduler/pod_names.h"

namespace buildml::server {
namespace {

void AddLogins(v1::Assignment& assignment, const std::vector<std::string>& references,
               Readers& readers, const std::vector<RegistryRule>& registries) {
  const v1::JobSpec& spec = assignment.spec();
  if (references.empty() || registries.empty()) return;
  const absl::StatusOr<RegistryAccess> access =
      readers.Get(RegistryAccess::Read, registries, spec.repository(), spec.scope());
  if (!access.ok()) {
    return LogWarning("attempt ", assignment.attempt_id(), ": ", access.status().message());
  }
  for (v1::RegistryLogin& login : access->LoginsFor(references)) {
    assignment.add_logins()->Swap(&login);
  }
}

void AddSecrets(v1::Assignment& assignment, Readers& readers, const Vault& vault) {
  const v1::JobSpec& spec = assignment.spec();
  for (const v1::SecretUse& use : spec.secrets()) {
    const absl::StatusOr<SealedSecret> granted =
        readers.Get(GrantSecret, spec.repository(), spec.scope(), use.name());
    const absl::StatusOr<std::string> value =
        granted.ok() ? vault.Unseal(*granted) : granted.status();
    if (value.ok()) {
      (*assignment.mutable_secrets())[use.name()] = *value;
    } else {
      LogWarning("attempt ", assignment.attempt_id(), ": ", value.status().message());
    }
  }
}

// Takes out the job's scripts, variables, source and files.
void CutForController(v1::JobSpec& spec) {
  spec.clear_script();
  spec.clear_finally_script();
  spec.clear_steps();
  spec.clear_env();
  spec.clear_checkouts();
  spec.clear_sources();
  spec.clear_inputs();
  spec.clear_outputs();
  spec.clear_optional_outputs();
  if (spec.has_bake()) spec.mutable_bake()->clear_targets();
}

}  // namespace

Orders WithCredentials(Orders orders, Readers& readers, const std::vector<RegistryRule>& registries,
                       const Vault& vault, const compile::AttemptAccess& compile_access) {
  for (auto& [agent, message] : orders) {
    for (v1::Assignment& assignment : *message.mutable_start()) {
      const v1::JobSpec& spec = assignment.spec();
      if (assignment.grant().has_pod() && !IsPodStream(agent)) {
        CutForController(*assignment.mutable_spec());
        AddLogins(assignment, {spec.image().pinned_reference()}, readers, registries);
        continue;
      }
      AddLogins(assignment, ImageReferencesOf(spec, assignment.helper()), readers, registries);
      if (!assignment.helper()) AddSecrets(assignment, readers, vault);
      compile_access.AddCredentials(assignment);
    }
  }
  return orders;
}

}  // namespace buildml::server
