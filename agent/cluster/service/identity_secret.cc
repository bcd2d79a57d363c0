#include "agent/cluster/service/identity_secret.h"

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "common/base/digest.h"
#include "common/base/json_members.h"
#include "common/base/status.h"
#include "common/rpc/connection.h"

namespace buildml::agent {
namespace {

constexpr char kInstanceKey[] = "instance-id";
constexpr char kJoinedKey[] = "identity.token";
constexpr char kProposedKey[] = "identity.new";

std::string DecodedData(const nlohmann::json& secret, const char* key) {
  std::string value;
  return absl::Base64Unescape(TextMember(MemberOf(secret, "data"), key), &value) ? value : "";
}

}  // namespace

IdentitySecret::IdentitySecret(kube::ApiClient& api, const std::string& name_space,
                               const std::string& agent_name, const Interrupt& stop)
    : api_(api),
      collection_(kube::CollectionPath(name_space, "secrets")),
      agent_name_(agent_name),
      name_("buildml-identity-" + agent_name),
      stop_(stop) {}

absl::StatusOr<ControllerIdentity> IdentitySecret::Load() {
  const kube::ApiReply reply = api_.Call({.path = collection_ + "/" + name_}, connections_, stop_);
  if (reply.not_found()) {
    ControllerIdentity identity = {.instance_id = RandomHex(16), .token = rpc::NewToken()};
    RETURN_IF_ERROR(Store(identity));
    return identity;
  }
  if (!reply.ok()) {
    return absl::UnavailableError(
        absl::StrCat("cannot read the Secret ", name_, ": ", reply.message));
  }
  const nlohmann::json secret = kube::ParseObject(reply.body);
  ControllerIdentity identity = {.instance_id = DecodedData(secret, kInstanceKey),
                                 .token = DecodedData(secret, kJoinedKey),
                                 .version = kube::MetadataText(secret, "resourceVersion")};
  identity.has_joined = !identity.token.empty();
  if (!identity.has_joined) identity.token = DecodedData(secret, kProposedKey);
  if (IsHex(identity.instance_id, 32) && !identity.token.empty()) return identity;
  return absl::DataLossError(absl::StrCat(
      "the Secret ", name_, " is damaged; delete it and run `buildctl-ml agents remove ",
      agent_name_, "` to get a new identity"));
}

absl::Status IdentitySecret::Store(ControllerIdentity& identity) {
  nlohmann::json secret = {{"apiVersion", "v1"}, {"kind", "Secret"}};
  secret["metadata"] = {{"name", name_}, {"resourceVersion", identity.version}};
  const std::string token = absl::Base64Escape(identity.token);
  secret["data"] = {{kInstanceKey, absl::Base64Escape(identity.instance_id)},
                    {identity.has_joined ? kJoinedKey : kProposedKey, token}};
  const bool is_new = identity.version.empty();
  const kube::ApiReply reply =
      api_.Call({.method = is_new ? http::Request::Method::kPost : http::Request::Method::kPut,
                 .path = is_new ? collection_ : collection_ + "/" + name_,
                 .body = kube::Serialize(secret)},
                connections_, stop_);
  if (!reply.ok()) {
    // A webhook that refuses an object may quote it.
    return absl::UnavailableError(absl::StrCat(
        "cannot write the Secret ", name_, ": ",
        absl::StrReplaceAll(reply.message, {{token, "***"}, {identity.token, "***"}})));
  }
  identity.version = kube::MetadataText(kube::ParseObject(reply.body), "resourceVersion");
  return absl::OkStatus();
}

}  // namespace buildml::agent
