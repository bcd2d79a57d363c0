// The `agents` commands.

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "buildml/v1/fleet.grpc.pb.h"
#include "client/commands/commands.h"
#include "client/commands/connect.h"
#include "client/remote/calls.h"
#include "client/report/json.h"
#include "client/report/operations.h"
#include "common/api/terms.h"
#include "common/base/status.h"
#include "common/base/text.h"

namespace buildml::client {
namespace {

std::string AgentSentence(const v1::Agent& agent) {
  const std::string state = absl::StrCat(" is ", EnumWord(agent.state()));
  // A reason may begin by restating the state: "it is draining: new driver".
  const absl::string_view reason =
      absl::StripPrefix(absl::StripPrefix(agent.reason(), "it" + state), ": ");
  std::string text = absl::StrCat(agent.name(), state, reason.empty() ? "" : ": ", reason);
  if (!agent.jobs().empty()) absl::StrAppend(&text, "; it has ", Count(agent.jobs_size(), "job"));
  return text;
}

absl::StatusOr<Exit> AgentsListCommand(const Options& options, Console& console) {
  ASSIGN_OR_RETURN(const Server server, Connect(options));
  ASSIGN_OR_RETURN(const auto agents, server.ListAgents());
  console.Print(options.json ? Json::Array(agents).Document()
                             : AgentsText(agents, console.GetCanvas()));
  return Exit::kSuccess;
}

absl::StatusOr<Exit> AgentsDemandCommand(const Options& options, Console& console) {
  ASSIGN_OR_RETURN(const Server server, Connect(options));
  ASSIGN_OR_RETURN(const auto reply,
                   Ask(server, &v1::FleetService::Stub::ListDemand, v1::ListDemandRequest()));
  const std::vector<v1::Demand> demands(reply.demands().begin(), reply.demands().end());
  console.Print(options.json ? Json::Array(demands).Document()
                             : DemandText(demands, absl::Now(), console.GetCanvas()));
  return Exit::kSuccess;
}

absl::StatusOr<Exit> AgentsDrainCommand(const Options& options, Console& console) {
  ASSIGN_OR_RETURN(const Server server, Connect(options));
  ASSIGN_OR_RETURN(const v1::Agent agent, server.DrainAgent(options.name, options.reason));
  return Report(options, console, Json(agent), AgentSentence(agent));
}

absl::StatusOr<Exit> AgentsResumeCommand(const Options& options, Console& console) {
  ASSIGN_OR_RETURN(const Server server, Connect(options));
  ASSIGN_OR_RETURN(const v1::Agent agent, server.ResumeAgent(options.name));
  return Report(options, console, Json(agent), AgentSentence(agent));
}

absl::StatusOr<Exit> AgentsRemoveCommand(const Options& options, Console& console) {
  ASSIGN_OR_RETURN(const Server server, Connect(options));
  RETURN_IF_ERROR(server.RemoveAgent(options.name));
  return Report(options, console, Json(), "removed " + options.name);
}

}  // namespace

void AddAgentCommands(const Command& root, Options& options) {
  const Action list = Bind(AgentsListCommand, options);
  const Command agents = root.AddOnline("agents", "List and manage agents", list);
  agents.AddOnline("ls", "List agents", list);
  agents.AddOnline("demand", "List what waiting jobs need of a host",
                   Bind(AgentsDemandCommand, options));
  AddNamed(agents, "drain", "Give an agent no new jobs", Bind(AgentsDrainCommand, options), options)
      .Text("--reason", "TEXT", options.reason, "Shown beside the agent");
  AddNamed(agents, "resume", "Put an agent back in service", Bind(AgentsResumeCommand, options),
           options);
  AddNamed(agents, "remove", "Forget an agent that has stopped", Bind(AgentsRemoveCommand, options),
           options);
}

}  // namespace buildml::client
