#include "server/access/auth/pod_tokens.h"

#include <algorithm>
#include <optional>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "common/base/digest.h"
#include "server/access/auth/tokens.h"
#include "server/access/policy/vault.h"

namespace buildml::server {
namespace {

// A credential is this, the claim in base64, "." and the signature of all before the ".".
constexpr absl::string_view kPodTokenPrefix = "bmlp_";
constexpr size_t kShortestInstance = 16;
constexpr size_t kLongestInstance = 128;

// An id below zero, from the first 60 bits of a SHA-256.
TokenId IdFromDigest(const std::string& sha256) {
  int64_t bits = 0;
  BUILDML_CHECK(absl::SimpleHexAtoi(sha256.substr(0, 15), &bits));
  return TokenId{-1 - bits};
}

// The caller that a signed claim describes, as far as the claim goes.
std::optional<Caller> DecodeClaim(absl::string_view encoded) {
  std::string text;
  if (!absl::WebSafeBase64Unescape(encoded, &text)) return std::nullopt;
  const std::vector<std::string> fields = absl::StrSplit(text, ' ');
  Caller caller = {.role = Role::kPod};
  int64_t controller = 0;
  if (fields.size() != 4 || !absl::SimpleAtoi(fields[0], &controller) ||
      !absl::SimpleAtoi(fields[2], &caller.pod.execution_id)) {
    return std::nullopt;
  }
  caller.pod.controller = TokenId{controller};
  caller.agent = fields[1];
  caller.pod.attempt_id = fields[3];
  return caller;
}

}  // namespace

std::string PodTokens::CredentialFor(const Caller& controller, int64_t execution_id,
                                     const std::string& attempt_id) const {
  const std::string claim =
      absl::StrCat(kPodTokenPrefix, absl::WebSafeBase64Escape(absl::StrCat(
                                        static_cast<int64_t>(controller.token), " ",
                                        controller.agent, " ", execution_id, " ", attempt_id)));
  return absl::StrCat(claim, ".", vault_.Sign(claim));
}

bool PodTokens::IsToken(absl::string_view secret) {
  return absl::StartsWith(secret, kPodTokenPrefix);
}

absl::StatusOr<Caller> ReadPodToken(absl::string_view token,
                                    absl::FunctionRef<std::string(absl::string_view)> sign) {
  const std::vector<absl::string_view> parts = absl::StrSplit(token, absl::MaxSplits('.', 2));
  std::optional<Caller> caller;
  if (PodTokens::IsToken(token) && parts.size() >= 2 && SecretsEqual(parts[1], sign(parts[0]))) {
    caller = DecodeClaim(parts[0].substr(kPodTokenPrefix.size()));
  }
  if (!caller) return absl::UnauthenticatedError("the Pod's credential is not known here");
  const absl::string_view instance = parts.size() == 3 ? parts[2] : "";
  if (instance.size() < kShortestInstance || instance.size() > kLongestInstance ||
      !std::ranges::all_of(instance, absl::ascii_isalnum)) {
    return absl::UnauthenticatedError(absl::StrCat("a Pod's token is its credential, \".\" and ",
                                                   kShortestInstance, " to ", kLongestInstance,
                                                   " letters and digits"));
  }
  caller->pod.instance = Sha256Hex(token);
  caller->token = IdFromDigest(caller->pod.instance);
  return *std::move(caller);
}

absl::StatusOr<Caller> PodTokens::Identify(absl::string_view token) const {
  const auto sign = [this](absl::string_view claim) { return vault_.Sign(claim); };
  ASSIGN_OR_RETURN(Caller caller, ReadPodToken(token, sign));
  // The name is compared too, since a database that lost its last changes gives an id out again.
  const std::optional<Caller> controller = tokens_.HolderOf(caller.pod.controller);
  if (!controller || controller->role != Role::kAgent || controller->agent != caller.agent) {
    return absl::UnauthenticatedError("the token of the Pod's cluster has been revoked");
  }
  caller.name = controller->name;
  caller.pool = controller->pool;
  caller.expiry = controller->expiry;
  return caller;
}

TokenId CredentialIdOf(const PodCaller& pod) { return IdFromDigest(Sha256Hex(pod.attempt_id)); }

}  // namespace buildml::server
