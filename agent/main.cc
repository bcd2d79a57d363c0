// buildagent-ml: runs a buildml server's jobs on this host.

#include <CLI/CLI.hpp>
#include <cstring>
#include <limits>

#include "agent/main/cluster.h"
#include "agent/main/doctor.h"
#include "agent/main/exit_status.h"
#include "agent/main/going_away.h"
#include "agent/main/join.h"
#include "agent/main/pod.h"
#include "agent/main/serve.h"
#include "agent/os/files.h"
#include "agent/runners/bake/builder_init.h"
#include "agent/runners/bake/runc_wrapper.h"
#include "agent/runners/select/runners.h"
#include "common/api/pod_contract.h"
#include "common/base/program.h"
#include "common/base/service.h"

namespace buildml::agent {
namespace {

void AddFlags(CLI::App& app, Flags& flags) {
  app.option_defaults()->take_last();
  const auto option = [&app](const char* name, auto& target, const char* type, const char* help) {
    return app.add_option(name, target, help)->type_name(type);
  };
  const auto flag = [&app](const char* name, std::optional<bool>& target, const char* help) {
    app.add_flag_function(
        name, [&target](int64_t count) { target = count > 0; }, help);
  };
  option("--server", flags.server, "ADDR",
         "HOST:PORT, or HOST:PORT@sha256:HEX to pin its certificate; standbys after commas "
         "(default 127.0.0.1:7420)");
  option("--token-file", flags.token_file, "FILE",
         "Holds a join token, which is needed only to join; - is standard input");
  option("--state-dir", flags.state_dir, "DIR", "For workspaces, mirrors and caches");
  option("--name", flags.name, "NAME", "This agent's name (default: the host name)");
  option("--config", flags.config, "FILE", "A YAML settings file; flags override it");
  option("--engine", flags.engine, "ENGINE",
         "podman, docker or none (default: the first that is installed)");
  flag("--allow-host-jobs", flags.allow_host_jobs,
       "Run jobs that have no image directly on this host, as this user");
  option("--cpus", flags.cpus, "N", "CPUs to offer (default: all)");
  option("--memory", flags.memory, "SIZE", "Memory to offer, such as 64Gi (default: all)");
  option("--label", flags.labels, "K=V", "A label for runs_on; may be repeated")
      ->take_all()
      ->allow_extra_args(false);
  flag("--ephemeral", flags.ephemeral, "Take one job, and then exit");
  option("--log-format", flags.log_format, "FORMAT", "text or json (default: text)");
}

CLI::App& AddPodCommand(CLI::App& app, PodFlags& flags) {
  CLI::App& pod = *app.add_subcommand(
      pod_contract::kCommand,
      "Run the one job of the Pod that this is in; a cluster's controller starts it");
  const auto option = [&pod](const char* name, auto& target, const char* type, const char* help) {
    return pod.add_option(name, target, help)->type_name(type);
  };
  option(pod_contract::kServerFlag, flags.server, "ADDR", "The server's address")->required();
  option(pod_contract::kStopGraceFlag, flags.stop_grace, "TIME",
         "The time between SIGTERM and SIGKILL when the job is stopped (default 10s)");
  option(pod_contract::kFinallyTimeoutFlag, flags.finally_timeout, "TIME",
         "The time limit of `finally` (default 5m)");
  option(pod_contract::kCacheCopiesFlag, flags.cache_copies, "N,...",
         "The copy of each named cache that the job has from the pool's volume")
      ->take_all()
      ->delimiter(',');
  option(pod_contract::kCacheRetentionFlag, flags.cache_retention, "TIME",
         "How long that volume keeps an unused cache (default 30d)");
  option(pod_contract::kLogFormatFlag, flags.log_format, "FORMAT", "text or json (default: text)");
  option("--volumes", flags.volumes, "DIR", "Where the Pod's volumes are (default /buildml)");
  return pod;
}

CLI::App& AddClusterCommand(CLI::App& app, ControllerFlags& flags) {
  CLI::App& cluster = *app.add_subcommand(
      "cluster", "Run the server's jobs as Pods of the Kubernetes cluster that this runs in");
  cluster.option_defaults()->take_last();
  const auto option = [&cluster](const char* name, auto& target, const char* type,
                                 const char* help) {
    return cluster.add_option(name, target, help)->type_name(type);
  };
  option("--config", flags.config, "FILE", "A YAML settings file; flags override it")->required();
  option("--server", flags.server, "ADDR", "The server, as for an agent");
  option("--name", flags.name, "NAME", "The cluster's name among the agents");
  option("--token-file", flags.token_file, "FILE",
         "Holds a join token, which is needed only to join");
  option("--namespace", flags.name_space, "NAME",
         "Where Pods are made (default: the controller's own)");
  option("--owner", flags.owner, "NAME", "A ConfigMap there, whose deletion deletes the Pods too");
  option("--health-listen", flags.health_listen, "ADDR",
         "IP:PORT for /healthz, /readyz and /metrics");
  option("--api-rate", flags.api_rate, "N",
         "The most calls to the API server in a second (default 100)");
  option("--service-account-dir", flags.service_account_dir, "DIR",
         "Holds token, ca.crt and namespace (default: where a Pod has them)");
  option("--log-format", flags.log_format, "FORMAT", "text or json (default: text)");
  return cluster;
}

int Main(int argc, char** argv) {
  if (argc > 0 && IsStartedAsRunc(argv[0])) return WrapRunc(argv);
  // Jobs' files must be readable by a container's user; the folders above them are private.
  MakeNewFilesWorldReadable();
  if (argc == 3 && absl::string_view(argv[1]) == "supervise") {
    return ServeSupervisors({argv[2], std::strlen(argv[2])});
  }
  if (argc == 2 && absl::string_view(argv[1]) == kInitBuilderCommand) return InitBuilder();
  Flags flags;
  CLI::App app("Runs a buildml server's jobs on this host.", "buildagent-ml");
  AddFlags(app, flags);
  app.set_version_flag("--version", std::string("buildagent-ml ") + ProgramVersion());
  pid_t reloaded = 0;
  app.add_option("--reload", reloaded,
                 "Have the agent in this process read its settings again, say whether it took "
                 "them, and exit")
      ->type_name("PID")
      ->check(CLI::Range(1, std::numeric_limits<pid_t>::max()).description(""));
  app.require_subcommand(0, 1);

  JoinFlags join_flags;
  CLI::App& join = *app.add_subcommand(
      "join", "Join a server, write the flags to /etc/buildml/agent.yml, and start the service");
  AddFlags(join, flags);
  join.add_option("--user", join_flags.user, "Who will run the agent (default: buildml-agent)")
      ->type_name("NAME");
  join.add_flag("--no-start", join_flags.no_start, "Only say how to start the service");

  ControllerFlags controller_flags;
  const CLI::App& cluster = AddClusterCommand(app, controller_flags);

  bool json = false;
  CLI::App& doctor = *app.add_subcommand(
      "doctor", "Check the engine, devices, disk and server, and say how to mend what is wrong");
  AddFlags(doctor, flags);
  doctor.add_flag("--json", json, "Print the findings as JSON");

  GoingAwayFlags going_flags;
  CLI::App& going = *app.add_subcommand(
      "going-away",
      "Tell the agent that this machine is going away, so that it hands its jobs back");
  going.add_option("--config", flags.config, "The agent's settings file")->type_name("FILE");
  going.add_option("--state-dir", flags.state_dir, "The agent's state folder")->type_name("DIR");
  going.add_option("--reason", going_flags.reason, "Shown with the agent and its jobs")
      ->type_name("TEXT");
  going.add_option("--wait", going_flags.wait, "How long to wait for the jobs to go (default 20s)")
      ->type_name("TIME");
  going.add_flag("--undo", going_flags.undo,
                 "Withdraw the notice, so that the host takes jobs again");

  PodFlags pod_flags;
  const CLI::App& pod = AddPodCommand(app, pod_flags);

  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kBadUsage;
  }
  if (reloaded != 0) return Conclude(RequestReload(reloaded));
  if (pod.parsed()) ServePod(pod_flags);
  if (cluster.parsed()) return Conclude(ServeCluster(controller_flags));
  if (join.parsed()) return Conclude(Join(flags, join_flags));
  if (!doctor.parsed() && !going.parsed()) return Conclude(Serve(flags));
  const absl::StatusOr<bool> fit =
      going.parsed() ? AnnounceGoingAway(flags, going_flags) : RunDoctor(flags, json);
  if (!fit.ok()) return Conclude(fit.status());
  return *fit ? 0 : kFoundProblems;
}

}  // namespace
}  // namespace buildml::agent

int main(int argc, char** argv) { return buildml::agent::Main(argc, argv); }
