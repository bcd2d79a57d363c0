// Asking registries on behalf of a run, with its credentials and with retries.

#ifndef SERVER_PLAN_JOBS_REGISTRIES_H_
#define SERVER_PLAN_JOBS_REGISTRIES_H_

#include <functional>
#include <string>

#include "common/registry/registry.h"
#include "server/plan/jobs/plan_deps.h"
#include "server/plan/jobs/run_pins.h"

namespace buildml::server {

// When a name that includes a digest is looked up anyway, to check that the run may read the image.
// An agent may hold the image already, or have its host's own login, so knowing a digest proves no
// right to it.
enum class DigestCheck {
  // A run is trusted with an image if no other run has a login for it that this one lacks, and
  // either the image is under "localhost" or the run has the shared credentials and is no fork's.
  kUnlessTrusted,
  // For base images, whose content a builder's cache or a stored result could otherwise give away.
  kAlways,
};

// Registries is not thread-safe, and borrows `deps`.
class Registries {
 public:
  Registries(const PlanDeps& deps, const std::string& repository, const std::string& scope,
             std::function<bool()> cancelled = nullptr);

  const RegistryAccess& access() const { return access_; }
  // RegistryAccess::CheckTag, against what is committed.
  absl::Status CheckTag(const std::string& tag) const;

  // Calls `call` with the registry client on this thread, and retries under the retry policy while
  // the registry is unavailable. It takes none of the registry's workers, but shares its pause.
  absl::Status Do(const std::function<absl::Status(registry::Client&)>& call);
  // This function and those below ask through PlanningCalls, so their answer may be yet to come.
  absl::StatusOr<std::string> Digest(PlanningCalls& calls, const ImageReference& image) const;
  // The call that does `work` with a client of this run's, at the registry of `image`. `action`
  // names the work.
  using Work = std::function<absl::StatusOr<std::string>(registry::Client&)>;
  RemoteCall CallTo(const ImageReference& image, const std::string& action, Work work) const;
  // The digest of `name`, which is looked up once and then fixed for the whole run.
  absl::StatusOr<std::string> PinDigest(RunPins& pins, const std::string& name,
                                        DigestCheck check = DigestCheck::kUnlessTrusted);
  // Like PinDigest, but returns "host/name@sha256:…".
  absl::StatusOr<std::string> PinReference(RunPins& pins, const std::string& name,
                                           DigestCheck check = DigestCheck::kUnlessTrusted);
  static bool IsPinned(const RunPins& pins, const std::string& name);

 private:
  const PlanDeps& deps_;
  const std::string repository_;
  const std::string scope_;
  // The result of GetsSharedCredentials. False if the database could not be read; a registry's
  // refusal then says that the login is lacking.
  const bool gets_shared_;
  const bool is_fork_;
  const RegistryAccess access_;
  const std::function<bool()> cancelled_;
  const std::function<absl::Status(const std::string& host)> may_reach_;
  registry::Client client_;
};

}  // namespace buildml::server

#endif  // SERVER_PLAN_JOBS_REGISTRIES_H_
