#include "common/registry/documents.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "common/base/digest.h"
#include "common/base/json_members.h"
#include "common/base/status.h"

namespace buildml::registry {
namespace {

using Json = nlohmann::json;

// The deepest JSON accepted. Writing a value out recurses, so unbounded nesting could overflow the
// stack.
constexpr int kDeepestJson = 32;

bool NestsTooDeeply(absl::string_view text) {
  int depth = 0;
  bool quoted = false;
  for (size_t at = 0; at < text.size() && depth <= kDeepestJson; ++at) {
    const char c = text[at];
    if (c == '"') {
      quoted = !quoted;
    } else if (quoted) {
      if (c == '\\') ++at;
    } else if (c == '[' || c == '{') {
      ++depth;
    } else if (c == ']' || c == '}') {
      --depth;
    }
  }
  return depth > kDeepestJson;
}

// Text that is malformed or too deep gives a value with no members. The parser's callback could
// limit the depth, but with one it takes quadratic time over a list of objects.
Json ParseJson(absl::string_view text) {
  if (NestsTooDeeply(text)) return nullptr;
  return Json::parse(text.begin(), text.end(), nullptr, /*allow_exceptions=*/false);
}

std::string PlatformName(const Json& platform) {
  const std::string os = TextMember(platform, "os");
  const std::string arch = TextMember(platform, "architecture");
  if (os.empty() || arch.empty()) return "";
  std::string name = absl::StrCat(os, "/", arch);
  const std::string variant = TextMember(platform, "variant");
  const bool implied = (arch == "arm64" && variant == "v8") || (arch == "amd64" && variant == "v1");
  if (!variant.empty() && !implied) absl::StrAppend(&name, "/", variant);
  if (const std::string version = TextMember(platform, "os.version"); !version.empty()) {
    absl::StrAppend(&name, " ", version);
  }
  return name;
}

absl::StatusOr<Descriptor> ParseDescriptor(const Json& json) {
  const Json& size = MemberOf(json, "size");
  Descriptor part = {.media_type = TextMember(json, "mediaType"),
                     .digest = TextMember(json, "digest")};
  if (!IsDigest(part.digest) || !size.is_number_integer() || size.get<int64_t>() < 0) {
    return absl::FailedPreconditionError(
        "the manifest lists something without a SHA-256 digest and a size");
  }
  part.size = Bytes(size.get<int64_t>());
  part.platform = PlatformName(MemberOf(json, "platform"));
  part.attestation = TextMember(MemberOf(json, "annotations"), "vnd.docker.reference.type") ==
                     "attestation-manifest";
  part.foreign =
      !MemberOf(json, "urls").empty() && (absl::StrContains(part.media_type, ".foreign.") ||
                                          absl::StrContains(part.media_type, ".nondistributable."));
  part.json = json.dump();
  return part;
}

}  // namespace

bool IsDigest(absl::string_view text) {
  return absl::ConsumePrefix(&text, "sha256:") && IsSha256(text);
}

std::string DigestOf(absl::string_view bytes) { return "sha256:" + Sha256Hex(bytes); }

bool Descriptor::IsManifest() const {
  return media_type == kOciIndex || media_type == kOciManifest || media_type == kDockerIndex ||
         media_type == kDockerManifest;
}

absl::StatusOr<Manifest> Manifest::Parse(std::string bytes) {
  const Json json = ParseJson(bytes);
  const bool index = MemberOf(json, "manifests").is_array();
  // A missing mediaType means OCI, since only OCI's formats may leave it out.
  std::string type = TextMember(json, "mediaType");
  if (type.empty()) type = index ? kOciIndex : kOciManifest;
  const bool known =
      index ? type == kOciIndex || type == kDockerIndex
            : (type == kOciManifest || type == kDockerManifest) && json.contains("config");
  if (!known || MemberOf(json, "schemaVersion") != 2) {
    return absl::FailedPreconditionError("it is not an image manifest or index of OCI or Docker");
  }
  Manifest manifest = {.digest = DigestOf(bytes), .media_type = std::move(type)};
  manifest.bytes = std::move(bytes);
  if (!index) {
    ASSIGN_OR_RETURN(manifest.parts.emplace_back(), ParseDescriptor(MemberOf(json, "config")));
  }
  for (const Json& entry : MemberOf(json, index ? "manifests" : "layers")) {
    ASSIGN_OR_RETURN(manifest.parts.emplace_back(), ParseDescriptor(entry));
  }
  return manifest;
}

Manifest Manifest::Index(const std::vector<Descriptor>& entries) {
  Manifest index = {.media_type = kDockerIndex, .parts = entries};
  Json list = Json::array();
  for (const Descriptor& entry : entries) {
    if (entry.media_type != kDockerManifest) index.media_type = kOciIndex;
    list.push_back(ParseJson(entry.json));
  }
  index.bytes =
      Json{{"schemaVersion", 2}, {"mediaType", index.media_type}, {"manifests", list}}.dump();
  index.digest = DigestOf(index.bytes);
  return index;
}

Descriptor Manifest::Describe(absl::string_view config) const {
  const Json settings = ParseJson(config);
  Json platform = Json::object();
  for (const char* key : {"architecture", "os", "os.version", "variant"}) {
    if (const std::string value = TextMember(settings, key); !value.empty()) platform[key] = value;
  }
  return *ParseDescriptor({{"mediaType", media_type},
                           {"digest", digest},
                           {"size", bytes.size()},
                           {"platform", platform}});
}

std::vector<std::string> EnvIn(absl::string_view config) {
  const Json json = ParseJson(config);
  std::vector<std::string> variables;
  for (const Json& variable : MemberOf(MemberOf(json, "config"), "Env")) {
    if (variable.is_string()) variables.push_back(variable.get<std::string>());
  }
  return variables;
}

std::string TokenIn(absl::string_view reply) {
  const Json json = ParseJson(reply);
  std::string token = TextMember(json, "token");
  if (token.empty()) token = TextMember(json, "access_token");
  return std::all_of(token.begin(), token.end(), absl::ascii_isgraph) ? token : "";
}

std::string ErrorIn(absl::string_view reply) {
  const Json json = ParseJson(reply);
  const Json& errors = MemberOf(json, "errors");
  if (!errors.is_array() || errors.empty()) return "";
  return absl::StrCat(TextMember(errors[0], "code"), ": ", TextMember(errors[0], "message"));
}

}  // namespace buildml::registry
