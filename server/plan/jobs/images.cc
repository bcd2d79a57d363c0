#include "server/plan/jobs/images.h"

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "common/api/pod_support.h"
#include "server/agents/connections.h"

namespace buildml::server {
namespace {

// The code that OnAgents returns when no agent that fits is in service.
constexpr absl::StatusCode kNobodyToAsk = absl::StatusCode::kAborted;
// The code that OnAgents returns for ImagesOnAgents::expects_host.
constexpr absl::StatusCode kHostMayCome = absl::StatusCode::kOutOfRange;

// The id of the image `name` on the agents that fit `need`. Hosts may each have built their own
// image under one name, so this prefers the id that the run already uses, if one of them has it.
absl::StatusOr<std::string> OnAgents(const PlanDeps& deps, RunPins& pins, const std::string& name,
                                     const ImageReference& reference, const HostRequirements& need,
                                     absl::Time since) {
  return pins.Pin(
      absl::StrCat("image id ", name, " for ", need.Signature()),
      [&]() -> absl::StatusOr<std::string> {
        // Listing images is slow, and an id that the run already uses needs no fresh list.
        if (const std::optional<std::string> usual = pins.Find("image id " + name)) {
          ASSIGN_OR_RETURN(const ImagesOnAgents known,
                           deps.agents->FindImage(need, reference, absl::InfinitePast()));
          if (absl::c_linear_search(known.ids, *usual)) return *usual;
        }
        ASSIGN_OR_RETURN(const ImagesOnAgents found,
                         deps.agents->FindImage(need, reference, since));
        if (found.ids.empty() && found.expects_host) return absl::Status(kHostMayCome, "");
        if (found.ids.empty()) {
          return absl::Status(found.asked ? absl::StatusCode::kNotFound : kNobodyToAsk,
                              found.has_cluster ? "; a Pod takes its image from a registry" : "");
        }
        ASSIGN_OR_RETURN(const std::string usual,
                         pins.Pin("image id " + name, [&found] { return found.ids.front(); }));
        return absl::c_linear_search(found.ids, usual) ? usual : found.ids.front();
      });
}

// The wait for a host that can be asked for `image`, which is in no registry.
Prepared::AwaitsAgent AwaitHostFor(const v1::Image& image, HostRequirements need) {
  v1::JobSpec spec;
  *spec.mutable_image() = image;
  need.not_in_pod = WhyNotInPod(spec);
  return {std::move(need)};
}

}  // namespace

absl::StatusOr<ImageOrWait> ResolveImage(const PlanDeps& deps, Registries& registries,
                                         RunPins& pins, const std::string& name,
                                         const HostRequirements& need, absl::Time since) {
  ASSIGN_OR_RETURN(const ImageReference reference, ImageReference::Parse(name));
  v1::Image image;
  image.set_reference(name);
  const auto with_digest = [&](const std::string& digest) {
    image.set_digest(digest);
    image.set_pinned_reference(absl::StrCat(reference.Repository(), "@", digest));
    return image;
  };
  if (!reference.digest.empty()) {
    RETURN_IF_ERROR(
        Annotate(registries.PinDigest(pins, name).status(), "cannot use image " + name));
    return with_digest(reference.digest);
  }

  absl::StatusOr<std::string> digest = absl::NotFoundError("");
  std::string note_on_pods;
  bool host_may_come = false;
  const bool registry_first =
      reference.host.empty() ? Registries::IsPinned(pins, name) : reference.host != "localhost";
  if (registry_first) digest = registries.PinDigest(pins, name);
  // Falls back to agents only if the image was not found. After a refusal or another error the
  // registry may well have a newer image than theirs.
  if (absl::IsNotFound(digest.status())) {
    const absl::StatusOr<std::string> id = OnAgents(deps, pins, name, reference, need, since);
    if (id.ok()) {
      image.set_local_id(*id);
      return image;
    }
    if (id.status().code() == kNobodyToAsk) return Prepared::AwaitsAgent{need};
    host_may_come = id.status().code() == kHostMayCome;
    if (!host_may_come && !absl::IsNotFound(id.status())) return id.status();
    note_on_pods = std::string(id.status().message());
    if (reference.host.empty()) digest = registries.PinDigest(pins, name);
  }
  if (digest.ok()) return with_digest(*digest);
  const absl::string_view said = digest.status().message();
  // For a name without a host, a denial counts as not found, since that is how Docker Hub answers
  // for a repository that does not exist.
  if (absl::IsNotFound(digest.status()) ||
      (!registry_first && absl::IsPermissionDenied(digest.status()))) {
    if (host_may_come) return AwaitHostFor(image, need);
    return absl::NotFoundError(absl::StrCat("image ", name,
                                            " was not found: no agent that fits the job has it",
                                            said.empty() ? "" : ", and ", said, note_on_pods));
  }
  return Annotate(digest.status(), absl::StrCat("cannot look up image ", name));
}

}  // namespace buildml::server
