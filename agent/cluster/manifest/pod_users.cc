#include "agent/cluster/manifest/pod_users.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "agent/cluster/manifest/json_items.h"
#include "common/api/pod_builder_contract.h"
#include "common/api/pod_contract.h"
#include "common/base/text.h"

namespace buildml::agent {
namespace {

// The first user of most images that have one.
constexpr int64_t kUsualUserId = 1000;

void AddOnce(const std::string& name, nlohmann::json& list) {
  if (std::ranges::count(JsonItems(list), nlohmann::json(name)) == 0) list.push_back(name);
}

void RunAsFixedUser(const PodUser& user, nlohmann::json& context) {
  context["runAsUser"] = user.uid;
  context["runAsGroup"] = user.gid;
  context["runAsNonRoot"] = true;
  // A set-user-id program in the job's image would otherwise be a way to root.
  context.emplace("allowPrivilegeEscalation", false);
  AddOnce("ALL", context["capabilities"]["drop"]);
}

}  // namespace

std::optional<PodUser> FixedUserOf(const PodSettings& settings) {
  const PodTemplate& pod_template = settings.pod_template;
  bool bars_root = settings.restricted;
  std::optional<int64_t> uid;
  std::optional<int64_t> gid;
  for (const nlohmann::json* holder :
       {&pod_template.spec(), &pod_template.container(pod_contract::kAgentContainer),
        &pod_template.container(pod_contract::kJobContainer)}) {
    const nlohmann::json& context = MemberOf(*holder, "securityContext");
    bars_root |= MemberOf(context, "runAsNonRoot") == true;
    if (context.contains("runAsUser")) uid = context["runAsUser"].get<int64_t>();
    if (context.contains("runAsGroup")) gid = context["runAsGroup"].get<int64_t>();
  }
  if (!bars_root && uid.value_or(0) == 0) return std::nullopt;
  return PodUser{uid.value_or(kUsualUserId), gid.value_or(uid.value_or(kUsualUserId))};
}

void SecureAgentContainer(const PodSettings& settings, nlohmann::json& container) {
  nlohmann::json& context = container["securityContext"];
  context["allowPrivilegeEscalation"] = false;
  context.emplace("readOnlyRootFilesystem", true);
  if (const std::optional<PodUser> user = FixedUserOf(settings)) {
    return RunAsFixedUser(*user, context);
  }
  context["runAsUser"] = 0;
  context["runAsGroup"] = 0;
  AddOnce("ALL", context["capabilities"]["drop"]);
  for (const char* name : {"CHOWN", "DAC_OVERRIDE", "FOWNER"}) {
    AddOnce(name, context["capabilities"]["add"]);
  }
}

void SecureBuilderContainer(nlohmann::json& container) {
  nlohmann::json& context = container["securityContext"];
  context["runAsUser"] = pod_contract::kBuilderUser;
  context["runAsGroup"] = pod_contract::kBuilderUser;
  // The usual profiles forbid a new user namespace and mounts in it.
  context["seccompProfile"] = {{"type", "Unconfined"}};
  context["appArmorProfile"] = {{"type", "Unconfined"}};
  // newuidmap and newgidmap must gain these two. The steps' capabilities are their namespace's.
  context["allowPrivilegeEscalation"] = true;
  context["capabilities"] = {{"drop", nlohmann::json::array({"ALL"})},
                             {"add", nlohmann::json::array({"SETGID", "SETUID"})}};
  context.erase("readOnlyRootFilesystem");
}

absl::Status SecureJobContainer(const PodSettings& settings, const v1::ContainerSettings& asked,
                                nlohmann::json& container) {
  nlohmann::json& context = container["securityContext"];
  AddOnce("NET_RAW", context["capabilities"]["drop"]);
  for (const std::string& name : asked.capabilities()) {
    if (std::ranges::count(settings.capabilities, name) == 0) {
      return absl::InvalidArgumentError(
          absl::StrCat("container.capabilities has ", Shorten(name),
                       ", which is not among the cluster's \"capabilities\""));
    }
    AddOnce(name, context["capabilities"]["add"]);
  }
  const std::optional<PodUser> user = FixedUserOf(settings);
  if (!user) {
    // The job's program starts as root, looks the user up in the image, and becomes that.
    if (!asked.user().empty()) context["runAsUser"] = 0;
    return absl::OkStatus();
  }
  RunAsFixedUser(*user, context);
  const std::string both = absl::StrCat(user->uid, ":", user->gid);
  if (asked.user().empty() || asked.user() == both || asked.user() == absl::StrCat(user->uid)) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(absl::StrCat("container.user is ", Quote(asked.user()),
                                                 ", and this cluster runs every job as ", both,
                                                 "; remove it, or choose another pool"));
}

}  // namespace buildml::agent
