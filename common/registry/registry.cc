#include "server/registry/registry.h"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "common/base/digest.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "server/registry/http_client.h"

namespace buildml::server {
namespace {

using Challenge = std::map<std::string, std::string>;

// A registry answers 404 for a manifest whose type is not listed.
constexpr char kAccept[] =
    "Accept: application/vnd.oci.image.index.v1+json, "
    "application/vnd.oci.image.manifest.v1+json, "
    "application/vnd.docker.distribution.manifest.list.v2+json, "
    "application/vnd.docker.distribution.manifest.v2+json";
// What the distribution specification lets a registry refuse.
constexpr Bytes kMaxManifest = MiB(4);

bool IsDockerHub(const ImageReference& image) {
  return image.host.empty() || image.host == "docker.io" || image.host == "index.docker.io";
}

std::string RepositoryName(const ImageReference& image) {
  const bool official = IsDockerHub(image) && !absl::StrContains(image.name, '/');
  return absl::StrCat(official ? "library/" : "", image.name);
}

absl::string_view TakeUntil(absl::string_view& text, absl::string_view stops) {
  const absl::string_view taken = text.substr(0, text.find_first_of(stops));
  text.remove_prefix(taken.size());
  return taken;
}

std::string TakeValue(absl::string_view& text) {
  if (!absl::ConsumePrefix(&text, "\"")) return std::string(TakeUntil(text, ", "));
  std::string value;
  while (!text.empty() && !absl::ConsumePrefix(&text, "\"")) {
    if (text.size() > 1) absl::ConsumePrefix(&text, "\\");
    value += text.front();
    text.remove_prefix(1);
  }
  return value;
}

// The parameters of the Bearer challenge in a WWW-Authenticate header, which may hold several.
Challenge BearerChallenge(absl::string_view header) {
  Challenge challenge;
  bool bearer = false;
  while (!header.empty()) {
    if (absl::ConsumePrefix(&header, ",") || absl::ConsumePrefix(&header, " ")) continue;
    const std::string word = absl::AsciiStrToLower(TakeUntil(header, "=, "));
    if (!absl::ConsumePrefix(&header, "=")) {
      bearer = word == "bearer";
    } else if (std::string value = TakeValue(header); bearer) {
      challenge[word] = std::move(value);
    }
  }
  return challenge;
}

// Empty unless `object` is a JSON object with text under `key`.
std::string TextAt(const nlohmann::json& object, const char* key) {
  const auto value = object.find(key);
  return value != object.end() && value->is_string() ? value->get<std::string>() : "";
}

absl::Status CheckStatus(const HttpReply& reply) {
  const std::string code = absl::StrCat(" (HTTP ", reply.status, ")");
  if (reply.status == 200) return absl::OkStatus();
  if (reply.status == 401 || reply.status == 403) {
    return absl::PermissionDeniedError("it wants credentials, or has no such image" + code);
  }
  if (reply.status == 404) return absl::NotFoundError("it has no such image" + code);
  if (reply.status == 429) return absl::UnavailableError("its rate limit is used up" + code);
  if (reply.status == 408 || reply.status >= 500) {
    return absl::UnavailableError("it is failing" + code);
  }
  return absl::FailedPreconditionError("it does not answer as a registry does" + code);
}

// One image's conversation with a registry.
class LookUp {
 public:
  LookUp(const ImageReference& image, absl::Duration timeout)
      : image_(image), deadline_(absl::Now() + timeout) {}

  absl::StatusOr<std::string> Digest(const std::vector<std::string>& urls) {
    ASSIGN_OR_RETURN(HttpReply reply, Reach(urls));
    if (reply.status == 401) {
      Challenge challenge = BearerChallenge(reply.Header("www-authenticate"));
      if (challenge["realm"].empty()) return CheckStatus(reply);
      ASSIGN_OR_RETURN(manifest_.bearer_token, Token(std::move(challenge)));
      ASSIGN_OR_RETURN(reply, Send(manifest_));
    }
    // Some registries refuse HEAD, and some leave the header out.
    if (reply.status == 405) return HashManifest();
    RETURN_IF_ERROR(CheckStatus(reply));
    std::string digest = reply.Header("docker-content-digest");
    if (!absl::StartsWith(digest, "sha256:")) return HashManifest();
    if (IsSha256(digest.substr(7))) return digest;
    return absl::FailedPreconditionError(
        absl::StrCat("it sent the malformed digest \"", Printable(digest.substr(0, 100)), "\""));
  }

 private:
  absl::StatusOr<HttpReply> Send(HttpRequest request) const {
    request.timeout = deadline_ - absl::Now();
    return Fetch(request);
  }

  // The reply of the first address that speaks its scheme. A TLS port hangs up on plain HTTP, or
  // answers 400.
  absl::StatusOr<HttpReply> Reach(const std::vector<std::string>& urls) {
    manifest_.url = urls.front();
    absl::StatusOr<HttpReply> first = Send(manifest_);
    if (urls.size() == 1 || (first.ok() && first->status != 400)) return first;
    manifest_.url = urls.back();
    absl::StatusOr<HttpReply> second = Send(manifest_);
    if (second.ok()) return second;
    const absl::Status plain = first.ok() ? CheckStatus(*first) : first.status();
    // Only a port that speaks TLS has anything to add to the first failure.
    const bool tls_port = first.ok() || absl::StrContains(second.status().message(), "certificate");
    if (!tls_port) return plain;
    return absl::FailedPreconditionError(
        absl::StrCat(plain.message(), "; over HTTPS: ", second.status().message()));
  }

  absl::StatusOr<std::string> Token(Challenge challenge) const {
    const std::string& realm = challenge["realm"];
    const std::string service = absl::StrCat("its token service ", Printable(realm.substr(0, 200)));
    if (absl::StartsWith(manifest_.url, "https:") && !absl::StartsWithIgnoreCase(realm, "https:")) {
      return absl::FailedPreconditionError(absl::StrCat(service, " does not use HTTPS"));
    }
    challenge.emplace("scope", absl::StrCat("repository:", RepositoryName(image_), ":pull"));
    std::string url = absl::StrCat(realm, absl::StrContains(realm, '?') ? "&" : "?",
                                   "scope=", UrlEscape(challenge["scope"]));
    if (challenge.contains("service")) {
      absl::StrAppend(&url, "&service=", UrlEscape(challenge["service"]));
    }
    const absl::StatusOr<HttpReply> reply = Send({.url = url});
    if (!reply.ok()) return Annotate(reply.status(), service);
    if (reply->status != 404) RETURN_IF_ERROR(Annotate(CheckStatus(*reply), service));
    const auto json = nlohmann::json::parse(reply->body, nullptr, /*allow_exceptions=*/false);
    std::string token = TextAt(json, "token");
    if (token.empty()) token = TextAt(json, "access_token");
    // It goes into a header line.
    if (token.empty() || !std::all_of(token.begin(), token.end(), absl::ascii_isgraph)) {
      return absl::FailedPreconditionError(absl::StrCat(service, " sent no usable token"));
    }
    return token;
  }

  absl::StatusOr<std::string> HashManifest() {
    manifest_.method = HttpRequest::Method::kGet;
    ASSIGN_OR_RETURN(const HttpReply reply, Send(manifest_));
    RETURN_IF_ERROR(CheckStatus(reply));
    // Otherwise any web server's front page would pass for an image.
    if (!nlohmann::json::parse(reply.body, nullptr, /*allow_exceptions=*/false)
             .contains("schemaVersion")) {
      return absl::FailedPreconditionError("its reply is not an image manifest");
    }
    return absl::StrCat("sha256:", Sha256Hex(reply.body));
  }

  const ImageReference& image_;
  const absl::Time deadline_;
  HttpRequest manifest_ = {
      .method = HttpRequest::Method::kHead, .headers = {kAccept}, .max_body = kMaxManifest};
};

}  // namespace

std::vector<std::string> ManifestUrls(const ImageReference& image, const RegistryOptions& options) {
  const std::string host = IsDockerHub(image) ? "registry-1.docker.io" : image.host;
  const std::string rest = absl::StrCat(host, "/v2/", RepositoryName(image), "/manifests/",
                                        image.digest.empty() ? image.tag : image.digest);
  const bool listed = std::any_of(
      options.insecure_hosts.begin(), options.insecure_hosts.end(),
      [&host](const std::string& insecure) { return absl::EqualsIgnoreCase(insecure, host); });
  if (listed || IsLoopbackHost(host)) return {"http://" + rest, "https://" + rest};
  return {"https://" + rest};
}

absl::StatusOr<std::string> LookUpDigest(const ImageReference& image,
                                         const RegistryOptions& options) {
  absl::StatusOr<std::string> digest =
      LookUp(image, options.timeout).Digest(ManifestUrls(image, options));
  if (digest.ok() && !image.digest.empty() && *digest != image.digest) {
    digest = absl::FailedPreconditionError(absl::StrCat("it answered with ", *digest));
  }
  if (digest.ok()) return digest;
  return Annotate(digest.status(),
                  absl::StrCat("registry ", IsDockerHub(image) ? "docker.io" : image.host,
                               ", asked for ", RepositoryName(image),
                               image.digest.empty() ? ":" + image.tag : "@" + image.digest));
}

}  // namespace buildml::server
