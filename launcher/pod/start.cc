#include <fcntl.h>
#include <poll.h>
#include <sys/resource.h>

#include <cstdlib>
#include <string_view>

#include "common/api/pod_link.h"
#include "launcher/pod/commands.h"
#include "launcher/pod/system.h"
#include "launcher/pod/user.h"

namespace buildml::pod {
namespace {

// How often the supervisor's socket is tried.
constexpr int kRetryMilliseconds = 2;

// Sets the ulimits that follow the user in `request`.
std::optional<Refusal> SetLimits(const std::vector<std::string>& request) {
  for (size_t at = 1; at + 4 <= request.size(); at += 4) {
    const auto value = [&](size_t index) {
      return ParseNumber<rlim_t>(request[at + index]).value_or(RLIM_INFINITY);
    };
    const int resource = ParseNumber<int>(request[at + 1]).value_or(-1);
    const rlimit wanted = {.rlim_cur = value(2), .rlim_max = value(3)};
    if (setrlimit(resource, &wanted) == 0) continue;
    const std::string error = std::strerror(errno);
    const auto words = [](rlim_t limit) {
      return limit == RLIM_INFINITY ? "unlimited" : std::to_string(limit);
    };
    rlimit given = {};
    const bool is_above = getrlimit(resource, &given) == 0 && wanted.rlim_max > given.rlim_max;
    return Refusal{
        pod_link::kRefused,
        "container.ulimits asks for " + request[at] + " " + words(wanted.rlim_max) +
            (is_above ? ", and a Pod cannot go above the hard limit of its node's container "
                        "runtime, " +
                            words(given.rlim_max)
                      : ": " + error)};
  }
  return std::nullopt;
}

// Takes away the address of the API server, which the kubelet gives every container. Libraries such
// as JAX act on it, so a job would not behave as it does on a host. A Pod with a token keeps it.
void HideCluster() {
  if (access("/var/run/secrets/kubernetes.io/serviceaccount/token", F_OK) == 0) return;
  std::vector<std::string> names;
  for (char** variable = environ; *variable != nullptr; ++variable) {
    const std::string_view text = *variable;
    if (text.starts_with("KUBERNETES_SERVICE_") || text.starts_with("KUBERNETES_PORT")) {
      names.emplace_back(text.substr(0, text.find('=')));
    }
  }
  for (const std::string& name : names) unsetenv(name.c_str());
}

// Whether the agent closes its connection within `milliseconds`.
bool HangsUp(int agent, int milliseconds) {
  pollfd watched = {agent, POLLIN, 0};
  return poll(&watched, 1, milliseconds) > 0;
}

// The file that counts kills for memory, under cgroup v2 or v1, if it can be opened.
std::vector<int> OpenKillCounter() {
  for (const char* path :
       {"/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control"}) {
    if (const int fd = open(path, O_RDONLY | O_CLOEXEC); fd >= 0) return {fd};
  }
  return {};
}

int BecomeWrapper(int supervisor) {
  const std::optional<pod_link::Message> log = pod_link::Receive(supervisor);
  if (!log || log->descriptors.size() != 1) return 0;
  if (!pod_link::Send(supervisor, {}, OpenKillCounter())) return 0;
  // The kernel sends SIGIO when the supervisor's end closes, and the wrapper then exits.
  constexpr int kKept = pod_link::kWrapperDescriptor;
  if (dup2(log->descriptors[0], STDOUT_FILENO) < 0 || dup2(supervisor, kKept) < 0 ||
      fcntl(kKept, F_SETFD, 0) != 0 || fcntl(kKept, F_SETOWN, getpid()) != 0 ||
      fcntl(kKept, F_SETFL, O_ASYNC) != 0) {
    return Fail("cannot take over the job's output");
  }
  HideCluster();
  const std::string wrapper = std::string(kControlFolder) + "wrapper";
  execl("/bin/sh", "/bin/sh", wrapper.c_str(), nullptr);
  return Fail("cannot run /bin/sh");
}

}  // namespace

int Start() {
  const int agent = OpenSocket(std::string(pod_link::kFolder) + "/" + pod_link::kSocket, connect);
  if (agent < 0) return Fail("cannot reach the agent");
  const std::optional<pod_link::Message> request = pod_link::Receive(agent);
  if (!request || request->fields.empty()) return 0;

  std::optional<Refusal> refusal;
  if (getpid() != 1) {
    refusal = {pod_link::kRefused,
               "the job's container does not have a PID namespace of its own; the pool's Pod "
               "template must set neither shareProcessNamespace nor hostPID"};
  }
  if (!refusal) refusal = SetLimits(request->fields);
  if (!refusal && !request->fields[0].empty()) refusal = BecomeUser(request->fields[0]);
  if (refusal) {
    pod_link::Send(agent, {refusal->kind, refusal->reason});
    // An end of this container before the agent has reported would be taken for the cause.
    HangsUp(agent, -1);
    return 0;
  }

  pod_link::Send(agent, {pod_link::kReady, std::to_string(geteuid()), std::to_string(getegid())});
  do {
    const int supervisor =
        OpenSocket(std::string(kControlFolder) + pod_link::kSupervisorSocket, connect);
    if (supervisor >= 0) return BecomeWrapper(supervisor);
  } while (!HangsUp(agent, kRetryMilliseconds));
  return 0;
}

}  // namespace buildml::pod
