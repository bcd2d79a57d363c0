#include "common/base/image_reference.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/base/digest.h"
#include "common/base/text.h"

namespace buildml {
namespace {

bool IsWord(absl::string_view text, absl::string_view punctuation) {
  return !text.empty() && IsMadeOf(text, punctuation);
}

// Whether `text` is a host name or a bracketed IPv6 address, with an optional port.
bool IsHost(absl::string_view text) {
  if (const size_t colon = text.rfind(':');
      colon != absl::string_view::npos && text.back() != ']') {
    const absl::string_view port = text.substr(colon + 1);
    if (port.empty() || !std::all_of(port.begin(), port.end(), absl::ascii_isdigit)) return false;
    text = text.substr(0, colon);
  }
  if (absl::StartsWith(text, "[") && absl::EndsWith(text, "]")) {
    return IsWord(text.substr(1, text.size() - 2), ".:");
  }
  return IsWord(text, ".-") && absl::ascii_isalnum(text.front());
}

// The canonical spelling of a registry's host and port. Grants and the order of tag moves go by
// name, so one registry must have one name.
std::string CanonicalHost(absl::string_view text) {
  absl::string_view port;
  if (const size_t colon = text.rfind(':');
      colon != absl::string_view::npos && text.back() != ']') {
    port = text.substr(colon + 1);
    text = text.substr(0, colon);
    while (port.size() > 1 && port[0] == '0') port.remove_prefix(1);
  }
  std::string host = absl::AsciiStrToLower(absl::StripSuffix(text, "."));
  if (host == "index.docker.io" || host == "registry-1.docker.io") host = "docker.io";
  // A name with no dot keeps a final dot or its port, or it would not be parsed as a host.
  if (port.empty() && host != "localhost" && host.find_first_of(".:") == std::string::npos)
    return host + ".";
  if (port.empty() || (port == "443" && absl::StrContains(host, '.'))) return host;
  return absl::StrCat(host, ":", port);
}

bool IsNamePart(absl::string_view part) {
  return IsWord(part, "._-") && absl::ascii_isalnum(part.front()) &&
         absl::ascii_isalnum(part.back()) && absl::AsciiStrToLower(part) == part;
}

}  // namespace

absl::StatusOr<ImageReference> ImageReference::Parse(absl::string_view text) {
  const auto refuse = [text](absl::string_view why) {
    return absl::InvalidArgumentError(
        absl::StrCat("\"", Printable(text), "\" is not an image name: ", why));
  };
  ImageReference image;
  if (const size_t at = text.find('@'); at != absl::string_view::npos) {
    image.digest = std::string(text.substr(at + 1));
    if (!absl::StartsWith(image.digest, "sha256:") || !IsSha256(image.digest.substr(7))) {
      return refuse("a digest is \"sha256:\" and 64 hex digits");
    }
    text = text.substr(0, at);
  }
  if (const size_t slash = text.find('/'); slash != absl::string_view::npos) {
    const absl::string_view first = text.substr(0, slash);
    if (first == "localhost" || first.find_first_of(".:") != absl::string_view::npos) {
      if (!IsHost(first)) return refuse("its host is malformed");
      image.host = CanonicalHost(first);
      text.remove_prefix(slash + 1);
    }
  }
  if (const size_t colon = text.find(':'); colon != absl::string_view::npos) {
    image.tag = std::string(text.substr(colon + 1));
    if (!IsPlainName(image.tag, 128)) {
      return refuse("a tag is up to 128 letters, digits, \".\", \"_\" or \"-\"");
    }
    text = text.substr(0, colon);
  }
  const std::vector<absl::string_view> parts = absl::StrSplit(text, '/');
  if (!std::all_of(parts.begin(), parts.end(), IsNamePart) || text.size() > 255) {
    return refuse(
        "a name is lower-case letters and digits, joined by \".\", \"_\", \"-\" or \"/\"");
  }
  image.name = std::string(text);
  if (image.tag.empty() && image.digest.empty()) image.tag = "latest";
  return image;
}

std::string ImageReference::Repository() const {
  if (!host.empty() && host != "docker.io") return absl::StrCat(host, "/", name);
  return absl::StrCat("docker.io/", absl::StrContains(name, '/') ? "" : "library/", name);
}

bool ImageReference::Names(const ImageReference& other) const {
  const bool built_locally = host.empty() && other.host == "localhost" && name == other.name;
  if (!built_locally && Repository() != other.Repository()) return false;
  return digest.empty() ? tag == other.tag : digest == other.digest;
}

}  // namespace buildml
