// A server and an agent on this machine, for as long as the command runs.

#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <optional>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "client/commands/commands.h"
#include "client/commands/connect.h"
#include "client/report/json.h"
#include "client/report/phrases.h"
#include "client/terminal/interrupt.h"
#include "common/base/status.h"
#include "common/base/subprocess.h"
#include "common/base/text.h"

namespace buildml::client {
namespace {

namespace fs = std::filesystem;

constexpr char kAgentName[] = "local";
constexpr int kBadUsage = 2;
constexpr absl::Duration kStartPoll = absl::Milliseconds(20);
constexpr absl::Duration kStopGrace = absl::Seconds(20);

struct DevFlags {
  std::string data_dir;
  std::string listen;
  std::string http_listen;
  std::string engine;
};

// A child process that runs a program from the same folder as this executable. Destruction asks it
// to stop, and then kills it.
class Sibling {
 public:
  explicit Sibling(std::string name) : name_(std::move(name)) {}
  Sibling(const Sibling&) = delete;
  Sibling& operator=(const Sibling&) = delete;
  ~Sibling() {
    if (!process_) return;
    process_->SignalGroup(SIGTERM);
    process_->Wait(kStopGrace);
  }

  absl::Status Start(std::vector<std::string> args) {
    std::error_code error;
    args.insert(args.begin(), fs::read_symlink("/proc/self/exe", error).replace_filename(name_));
    // The child's output goes to standard error, so that standard output has only the lines that
    // scripts wait for.
    ASSIGN_OR_RETURN(process_,
                     Process::Start({.argv = args}, {.out = STDERR_FILENO, .err = STDERR_FILENO}));
    return absl::OkStatus();
  }

  int exit_fd() const { return process_ ? process_->exit_fd() : -1; }

  absl::Status CheckAlive() {
    const std::optional<int> code = process_ ? process_->Wait(absl::ZeroDuration()) : std::nullopt;
    if (!code) return absl::OkStatus();
    const std::string message = absl::StrCat(name_, " exited with status ", *code);
    // A usage error is reported as bad input, since the refused flags came from the user.
    return *code == kBadUsage ? absl::InvalidArgumentError(message)
                              : absl::UnavailableError(message);
  }

 private:
  const std::string name_;
  std::optional<Process> process_;
};

struct Programs {
  // Waits, and gives an error as soon as either program ends or an interrupt comes.
  absl::Status Supervise(absl::Duration duration) {
    RETURN_IF_ERROR(AwaitInput({server.exit_fd(), agent.exit_fd()}, duration));
    RETURN_IF_ERROR(server.CheckAlive());
    return agent.CheckAlive();
  }

  Sibling server{"buildd-ml"};
  Sibling agent{"buildagent-ml"};  // Declared last, so that the agent stops before the server.
};

void AddFlag(std::vector<std::string>& args, const std::string& flag, const std::string& value) {
  if (!value.empty()) args.insert(args.end(), {flag, value});
}

// Starts the server, waits until it has written endpoints.json, and returns that file's content.
absl::StatusOr<Json> StartServer(const DevFlags& flags, const Path& folder, Programs& programs) {
  // Waits for the file's time to change: an existing file was left by a crashed server, or belongs
  // to another server that still uses the folder.
  const Path file = folder / "endpoints.json";
  std::error_code error;
  const fs::file_time_type earlier = fs::last_write_time(file, error);

  std::vector<std::string> args = {"--data-dir", folder};
  AddFlag(args, "--listen", flags.listen);
  AddFlag(args, "--http-listen", flags.http_listen);
  RETURN_IF_ERROR(programs.server.Start(args));
  while (true) {
    RETURN_IF_ERROR(programs.Supervise(kStartPoll));
    if (fs::last_write_time(file, error) == earlier) continue;
    Json endpoints = Json::Parse(ReadFile(file).value_or(""));
    if (!endpoints.Text("grpc").empty()) return endpoints;
  }
}

// Removes the server's record of an earlier local agent, whose state folder has been deleted, so
// that a new agent can take its name.
absl::Status FreeAgentName(const Server& server) {
  ASSIGN_OR_RETURN(const std::vector<v1::Agent> agents, server.ListAgents());
  for (const v1::Agent& agent : agents) {
    if (agent.name() == kAgentName) return server.RemoveAgent(kAgentName);
  }
  return absl::OkStatus();
}

absl::Status StartAgent(const DevFlags& flags, const Path& folder, const Login& login,
                        Programs& programs) {
  std::vector<std::string> args = {
      "--server",       login.server, "--token-file", folder / "agent.token", "--state-dir",
      folder / "agent", "--name",     kAgentName,     "--allow-host-jobs"};
  AddFlag(args, "--engine", flags.engine);
  ASSIGN_OR_RETURN(const Server server, Server::Connect(login.server, login.token));
  if (!Exists(folder / "agent")) RETURN_IF_ERROR(FreeAgentName(server));
  RETURN_IF_ERROR(programs.agent.Start(args));
  const auto is_attached = [](const v1::Agent& agent) {
    return agent.name() == kAgentName && agent.state() != v1::AGENT_STATE_OFFLINE;
  };
  while (true) {
    RETURN_IF_ERROR(programs.Supervise(kStartPoll));
    ASSIGN_OR_RETURN(const std::vector<v1::Agent> agents, server.ListAgents());
    if (std::any_of(agents.begin(), agents.end(), is_attached)) return absl::OkStatus();
  }
}

std::string Welcome(const Path& folder, const Json& endpoints, const Login& login, bool saved) {
  std::string text =
      absl::StrCat("buildml is ready at ", login.server, "\n",  //
                   "  data     ", folder.string(), "\n",        //
                   "  metrics  ", endpoints.Text("http_url"), "/metrics, with a token\n");
  const Login other = ReadLogin(LoginFile()).value_or(login);
  if (!saved || other != login) {
    absl::StrAppend(&text, saved ? "You are logged in to " + other.server + ". " : "",
                    "To use this server in another terminal:\n",
                    "  export BUILDML_SERVER=", ShellWord(login.server), " BUILDML_TOKEN=\"$(cat ",
                    ShellWord((folder / "admin.token").string()), ")\"\n");
  }
  absl::StrAppend(&text, "Start a build from another terminal with `buildctl-ml run FILE`. ",
                  "Ctrl-C here stops the server.\n");
  return PrintableLines(text);
}

// Runs the server and the agent. Returns only with an error, such as the one for Ctrl-C.
absl::Status Serve(const DevFlags& flags, const Path& folder, Console& console) {
  Programs programs;
  ASSIGN_OR_RETURN(const Json endpoints, StartServer(flags, folder, programs));
  const std::string pin = endpoints.Text("grpc_pin");
  Login login = {.server = absl::StrCat(endpoints.Text("grpc"), pin.empty() ? "" : "@", pin)};
  ASSIGN_OR_RETURN(login.token, rpc::ReadTokenFile(folder / "admin.token"));
  RETURN_IF_ERROR(StartAgent(flags, folder, login, programs));

  const absl::Status saved = WriteLogin(DevLoginFile(), login);
  if (!saved.ok()) console.Note(absl::StrCat("warning: ", saved.message()));
  const absl::Cleanup forget = [&login] {
    // Removes the login file only if it is still this command's; a later `dev` may have replaced
    // it.
    if (ReadLogin(DevLoginFile()).value_or(Login()) == login) unlink(DevLoginFile().c_str());
  };
  console.Print(Welcome(folder, endpoints, login, saved.ok()));
  while (true) RETURN_IF_ERROR(programs.Supervise(absl::InfiniteDuration()));
}

absl::StatusOr<Exit> DevCommand(const Options& /*options*/, const DevFlags& flags,
                                Console& console) {
  std::signal(SIGPIPE, SIG_IGN);  // Dying of SIGPIPE would leave the server and the agent running.
  std::error_code error;
  const Path folder = flags.data_dir.empty() ? UserFolder("XDG_STATE_HOME", ".local/state") / "dev"
                                             : fs::absolute(flags.data_dir, error);
  RETURN_IF_ERROR(MakeDirectories(folder, 0700));
  absl::Status status = Serve(flags, folder, console);
  if (Interrupted()) return Exit::kSuccess;
  return status;
}

}  // namespace

void AddDevCommand(const Command& root, Options& options) {
  const auto flags = std::make_shared<DevFlags>();
  const Command dev =
      root.Add("dev", "Run a server and an agent here", Bind(DevCommand, options, flags));
  dev.Text("--data-dir", "DIR", flags->data_dir,
           "Where to keep state (default ~/.local/state/buildml/dev)");
  dev.Text("--listen", "HOST:PORT", flags->listen, "For the API (default 127.0.0.1:7420)");
  dev.Text("--http-listen", "HOST:PORT", flags->http_listen, "For HTTP (default 127.0.0.1:7421)");
  dev.Text("--engine", "", flags->engine, "The container engine").OneOf({"docker", "podman"});
}

}  // namespace buildml::client
