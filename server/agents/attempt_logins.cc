#include "server/agents/attempt_logins.h"

#include <algorithm>

#include "common/api/interruptions.h"
#include "common/base/text.h"
#include "server/storage/db/executions.h"

namespace buildml::server {
namespace {

// An attempt that the server counts as lost may still be running, and its result may still count.
bool MayStillWork(const v1::Attempt& attempt) {
  return !attempt.has_outcome() || attempt.outcome().failure() == v1::FAILURE_KIND_AGENT_LOST ||
         WasInterrupted(attempt.outcome());
}

struct AttemptLogins {
  RegistryAccess access;
  std::vector<std::string> references;
  std::string image;
};

absl::StatusOr<AttemptLogins> ReadAttemptLogins(Database& database,
                                                const std::vector<RegistryRule>& registries,
                                                const v1::GetLoginRequest& request) {
  absl::Status ended = absl::PermissionDeniedError("the attempt has ended");
  const ExecutionId id{request.execution_id()};
  const absl::StatusOr<records::ExecutionRecord> execution = ReadExecution(database, id);
  if (absl::IsNotFound(execution.status())) return ended;
  RETURN_IF_ERROR(execution.status());
  const auto is_asking = [&request](const v1::Attempt& attempt) {
    return attempt.id() == request.attempt_id() && MayStillWork(attempt);
  };
  const bool is_helper = std::ranges::any_of(execution->attempts(), [&](const v1::Attempt& own) {
    return std::ranges::any_of(own.helpers(), is_asking);
  });
  if (!is_helper && std::ranges::none_of(execution->attempts(), is_asking)) return ended;
  ASSIGN_OR_RETURN(const records::ExecutionPlan plan, ReadExecutionPlan(database, id));
  const v1::JobSpec& spec = plan.spec();
  ASSIGN_OR_RETURN(RegistryAccess access,
                   RegistryAccess::Read(database, registries, spec.repository(), spec.scope()));
  return AttemptLogins{std::move(access), ImageReferencesOf(spec, is_helper),
                       spec.image().pinned_reference()};
}

}  // namespace

std::vector<std::string> ImageReferencesOf(const v1::JobSpec& spec, bool helper) {
  std::vector<std::string> written = {spec.commit_image().repository()};
  std::vector<std::string> read(spec.bake().base_images().begin(), spec.bake().base_images().end());
  read.push_back(spec.image().pinned_reference());
  const auto add = [&written](const v1::Exporter& exporter) {
    const auto ref = exporter.attributes().find("ref");
    if (ref != exporter.attributes().end()) written.push_back(ref->second);
  };
  for (const v1::BakeTarget& target : spec.bake().targets()) {
    add(target.ladder_export());
    for (const v1::Exporter& exporter : target.cache_exports()) add(exporter);
    written.push_back(target.repository());
    for (const v1::CacheImport& import : target.cache_imports()) read.push_back(import.reference());
  }
  if (helper) written.clear();
  written.insert(written.end(), read.begin(), read.end());
  std::erase(written, "");
  return written;
}

bool UsesHelperLogin(const RegistryAccess& access, const v1::JobSpec& spec) {
  return std::ranges::any_of(access.LoginsFor(ImageReferencesOf(spec, /*helper=*/false)),
                             &v1::RegistryLogin::from_helper);
}

absl::StatusOr<v1::RegistryLogin> CurrentLoginOf(const v1::GetLoginRequest& request,
                                                 bool only_to_pull, Readers& readers,
                                                 const std::vector<RegistryRule>& registries,
                                                 const std::function<bool()>& cancelled) {
  ASSIGN_OR_RETURN(const AttemptLogins own, readers.Get(ReadAttemptLogins, registries, request));
  const std::vector<std::string> references =
      only_to_pull ? std::vector{own.image} : own.references;
  for (const v1::RegistryLogin& listed : own.access.LoginsFor(references)) {
    if (listed.prefix() != request.prefix()) continue;
    absl::StatusOr<v1::RegistryLogin> login =
        own.access.CurrentLogins()(listed, request.refused_sha256(), cancelled);
    // To an agent, UNAVAILABLE says that the server is away, and it would wait without end.
    if (!absl::IsUnavailable(login.status())) return login;
    return absl::FailedPreconditionError(login.status().message());
  }
  return absl::PermissionDeniedError("the attempt has no login for " + Shorten(request.prefix()));
}

}  // namespace buildml::server
