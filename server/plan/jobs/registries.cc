#include "server/plan/jobs/registries.h"

#include "absl/strings/str_cat.h"
#include "server/access/policy/sharing.h"
#include "server/storage/db/repos.h"
#include "server/storage/git/fork_hosts.h"

namespace buildml::server {
namespace {

std::string PinName(const std::string& image) { return "image digest " + image; }

// Whether the run gets the registry logins that name no repository. False if the database cannot be
// read; a registry's refusal then says that the login is lacking.
bool GetsShared(const PlanDeps& deps, const std::string& repository, const std::string& scope) {
  return !deps.settings.registries.empty() &&
         deps.readers.Get(GetsSharedCredentials, repository, scope).value_or(false);
}

absl::Status CheckHost(const PlanDeps& deps, const std::string& repository,
                       const std::string& scope, const std::string& host) {
  if (TrustOf(scope) != Trust::kFork) return absl::OkStatus();
  ASSIGN_OR_RETURN(const v1::Repo repo, deps.readers.Get(ReadRepo, repository));
  return CheckForkMayReach(repo, host);
}

}  // namespace

Registries::Registries(const PlanDeps& deps, const std::string& repository,
                       const std::string& scope, std::function<bool()> cancelled)
    : deps_(deps),
      access_(deps.settings.registries, repository, scope, GetsShared(deps, repository, scope)),
      cancelled_(std::move(cancelled)),
      may_reach_([&deps, repository, scope](const std::string& host) {
        return CheckHost(deps, repository, scope, host);
      }),
      may_use_hosts_logins_([&deps, repository, scope] {
        return TrustOf(scope) != Trust::kFork &&
               deps.readers.Get(GetsSharedCredentials, repository, scope).value_or(false);
      }),
      client_({.logins = access_.Logins(), .cancelled = cancelled_, .may_reach = may_reach_}) {}

absl::Status Registries::CheckTag(const std::string& tag) const {
  ASSIGN_OR_RETURN(const ImageReference reference, ImageReference::Parse(tag));
  return deps_.readers.Read(
      [&](Database& database) { return access_.CheckTag(database, reference); });
}

absl::Status Registries::Do(const std::function<absl::Status(registry::Client&)>& call) {
  const auto attempt = [&] { return call(client_); };
  return WithRetries(deps_.settings.retry, attempt, cancelled_);
}

absl::StatusOr<std::string> Registries::Digest(const ImageReference& image) {
  std::string digest;
  absl::Status status = Do([&](registry::Client& client) -> absl::Status {
    ASSIGN_OR_RETURN(digest, client.Digest(image));
    return absl::OkStatus();
  });
  if (status.ok()) return digest;
  const std::string why = absl::IsPermissionDenied(status) ? access_.WhyNoLogin(image) : "";
  if (why.empty()) return status;
  return absl::PermissionDeniedError(absl::StrCat(status.message(), "; ", why));
}

absl::StatusOr<std::string> Registries::PinDigest(RunPins& pins, const std::string& name) {
  ASSIGN_OR_RETURN(const ImageReference image, ImageReference::Parse(name));
  // Skips the look-up of a digest only if this run could not gain access by it. An agent may hold
  // the image already, or have its host's own login, so knowing a digest proves no right to the
  // image.
  if (!image.digest.empty() && !access_.OthersLogInFor(image) &&
      (image.host == "localhost" || may_use_hosts_logins_())) {
    // Still checks that the run may reach the registry's host, since an agent will pull from it.
    const std::string repository = image.Repository();
    RETURN_IF_ERROR(may_reach_(repository.substr(0, repository.find('/'))));
    return image.digest;
  }
  return pins.Pin(PinName(name), [&] { return Digest(image); });
}

absl::StatusOr<std::string> Registries::PinReference(RunPins& pins, const std::string& name) {
  ASSIGN_OR_RETURN(const ImageReference image, ImageReference::Parse(name));
  if (image.host == "localhost") {
    return absl::InvalidArgumentError(
        absl::StrCat(name, " names an image on an agent; this one must be in a registry"));
  }
  const absl::StatusOr<std::string> digest = PinDigest(pins, name);
  RETURN_IF_ERROR(Annotate(digest.status(), "cannot look up image " + name));
  return absl::StrCat(image.Repository(), "@", *digest);
}

bool Registries::IsPinned(const RunPins& pins, const std::string& name) {
  return pins.Find(PinName(name)).has_value();
}

}  // namespace buildml::server
