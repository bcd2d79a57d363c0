#include "server/plan/registries.h"

#include "absl/strings/str_cat.h"

namespace buildml::server {
namespace {

std::string PinName(const std::string& image) { return "image digest " + image; }

}  // namespace

Registries::Registries(const PlanTools& tools, const std::string& repository,
                       const std::string& scope, std::function<bool()> cancelled)
    : tools_(tools),
      access_(tools.settings.registries, repository, scope),
      cancelled_(std::move(cancelled)),
      client_({.logins = access_.Logins(), .cancelled = cancelled_}) {}

absl::Status Registries::CheckTag(const std::string& tag) const {
  ASSIGN_OR_RETURN(const ImageReference reference, ImageReference::Parse(tag));
  return tools_.readers.Read(
      [&](Database& database) { return access_.CheckTag(database, reference); });
}

absl::Status Registries::Do(const std::function<absl::Status(registry::Client&)>& call) {
  const auto attempt = [&] { return call(client_); };
  return WithRetries(tools_.settings.retry, attempt, cancelled_);
}

absl::StatusOr<std::string> Registries::Digest(const ImageReference& image) {
  std::string digest;
  RETURN_IF_ERROR(Do([&](registry::Client& client) -> absl::Status {
    ASSIGN_OR_RETURN(digest, client.Digest(image));
    return absl::OkStatus();
  }));
  return digest;
}

absl::StatusOr<std::string> Registries::PinDigest(Pinboard& pins, const std::string& name) {
  ASSIGN_OR_RETURN(const ImageReference image, ImageReference::Parse(name));
  if (!image.digest.empty()) return image.digest;
  return pins.Pin(PinName(name), [&] { return Digest(image); });
}

absl::StatusOr<std::string> Registries::PinReference(Pinboard& pins, const std::string& name) {
  ASSIGN_OR_RETURN(const ImageReference image, ImageReference::Parse(name));
  if (image.host == "localhost") {
    return absl::InvalidArgumentError(
        absl::StrCat(name, " names an image on an agent; this one must be in a registry"));
  }
  const absl::StatusOr<std::string> digest = PinDigest(pins, name);
  RETURN_IF_ERROR(Annotate(digest.status(), "cannot look up image " + name));
  return absl::StrCat(image.Repository(), "@", *digest);
}

bool Registries::IsPinned(const Pinboard& pins, const std::string& name) {
  return pins.Find(PinName(name)).has_value();
}

}  // namespace buildml::server
