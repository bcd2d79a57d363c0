#include "absl/strings/escaping.h"
#include "common/base/status.h"
#include "server/access/auth/pod_tokens.h"
#include "tests/fuzz/targets/targets.h"

namespace buildml::fuzz {
namespace {

// Every claim has the signature "s", so that a search gets past it.
bool FuzzPodToken(absl::string_view input) {
  const absl::StatusOr<server::Caller> caller =
      server::ReadPodToken(input, [](absl::string_view) { return std::string("s"); });
  const auto other_key = [](absl::string_view) { return std::string("t"); };
  if (!caller.ok()) return false;
  BUILDML_CHECK(!server::ReadPodToken(input, other_key).ok());
  BUILDML_CHECK(caller->role == server::Role::kPod && caller->token < server::TokenId{0});
  return true;
}

}  // namespace

Target PodTokenTarget() {
  const std::string claim = "bmlp_" + absl::WebSafeBase64Escape("3 k8s 7 attempt");
  return {"pod_token", FuzzPodToken, {claim + ".s.0123456789abcdef"}};
}

}  // namespace buildml::fuzz
