// The `shell` and `resume` commands.

#include <poll.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

#include <array>
#include <stop_token>
#include <thread>

#include "absl/strings/str_cat.h"
#include "buildml/v1/shell.grpc.pb.h"
#include "client/commands/commands.h"
#include "client/commands/connect.h"
#include "client/remote/calls.h"
#include "client/report/phrases.h"
#include "common/base/program.h"
#include "common/base/text.h"

namespace buildml::client {
namespace {

using ShellStream = grpc::ClientReaderWriter<v1::OpenShellRequest, v1::OpenShellResponse>;

struct ShellFlags {
  std::vector<std::string> command;
  bool terminal = false;
  bool force = false;
};

// While this object lives, every key goes to the job as it is, Ctrl-C included.
class RawKeyboard {
 public:
  RawKeyboard() : changed_(tcgetattr(STDIN_FILENO, &before_) == 0) {
    termios raw = before_;
    cfmakeraw(&raw);
    if (changed_) tcsetattr(STDIN_FILENO, TCSADRAIN, &raw);
  }
  RawKeyboard(const RawKeyboard&) = delete;
  RawKeyboard& operator=(const RawKeyboard&) = delete;
  ~RawKeyboard() {
    if (changed_) tcsetattr(STDIN_FILENO, TCSADRAIN, &before_);
  }

 private:
  termios before_ = {};
  const bool changed_;
};

v1::WindowSize OwnWindow() {
  winsize size = {.ws_row = 24, .ws_col = 80};
  ioctl(STDIN_FILENO, TIOCGWINSZ, &size);
  v1::WindowSize window;
  window.set_rows(size.ws_row);
  window.set_columns(size.ws_col);
  return window;
}

// Sends standard input, and each new size of the window, until either side ends.
void SendShellInput(const std::stop_token& stop, ShellStream& stream, v1::ShellStart start) {
  constexpr int kLookAgainMs = 50;
  std::array<char, size_t{32} << 10> buffer = {};
  while (!stop.stop_requested()) {
    pollfd input = {STDIN_FILENO, POLLIN, 0};
    v1::OpenShellRequest message;
    if (poll(&input, 1, kLookAgainMs) > 0) {
      const ssize_t size = read(STDIN_FILENO, buffer.data(), buffer.size());
      if (size <= 0) break;
      message.set_input(buffer.data(), size);
    }
    if (start.has_window() &&
        OwnWindow().SerializeAsString() != start.window().SerializeAsString()) {
      *message.mutable_resize() = *start.mutable_window() = OwnWindow();
    }
    if (message.ByteSizeLong() > 0 && !stream.Write(message)) return;
  }
  stream.WritesDone();
}

std::string DescribeEntry(const v1::ShellEntry& entry, const Options& options) {
  std::string text = absl::StrCat("in ", entry.job(), " on ", entry.agent());
  if (entry.may_succeed()) {
    text += "; its result will not be cached, but later jobs take and may publish what it makes";
  }
  if (entry.held()) {
    absl::StrAppend(&text, "\nit is held; `buildctl-ml resume ", options.run_id, " ",
                    ShellWord(options.job), "` makes it go on");
  }
  return text;
}

// Relays a shell's input and output until it ends. Returns nullopt if the stream broke.
std::optional<v1::ShellEnd> RelayShell(ShellStream& stream, const v1::ShellStart& start,
                                       Console& console) {
  std::optional<RawKeyboard> raw;
  if (start.has_window()) raw.emplace();
  const std::jthread sender(SendShellInput, std::ref(stream), start);
  for (v1::OpenShellResponse piece; stream.Read(&piece);) {
    console.Print(piece.output());
    console.Print(piece.errors(), Console::Stream::kErr);
    if (piece.has_end()) return piece.end();
  }
  return std::nullopt;
}

absl::StatusOr<v1::ShellStart> ShellStartOf(const Options& options, const ShellFlags& flags,
                                            const Console& console) {
  if (!std::ranges::all_of(flags.command, IsUtf8)) {
    return absl::InvalidArgumentError("the command is not UTF-8 text");
  }
  if (options.json) return absl::InvalidArgumentError("`shell` has no --json");
  v1::ShellStart start;
  start.set_run_id(options.run_id);
  start.set_job(options.job);
  start.mutable_command()->Assign(flags.command.begin(), flags.command.end());
  start.set_force(flags.force);
  if (flags.terminal ||
      (flags.command.empty() && isatty(STDIN_FILENO) == 1 && console.IsTerminal())) {
    *start.mutable_window() = OwnWindow();
    start.set_term(Printable(EnvironmentVariable("TERM")));
  }
  return start;
}

absl::StatusOr<Exit> ShellCommand(const Options& options, const ShellFlags& flags,
                                  Console& console) {
  v1::OpenShellRequest first;
  ASSIGN_OR_RETURN(*first.mutable_start(), ShellStartOf(options, flags, console));
  ASSIGN_OR_RETURN(const Server server, Connect(options));
  v1::ShellService::Stub stub(server.connection().channel());
  const Call call(server.connection());
  const std::unique_ptr<ShellStream> stream = stub.OpenShell(call.context());
  std::optional<v1::ShellEnd> end;
  if (v1::OpenShellResponse greeting; stream->Write(first) && stream->Read(&greeting)) {
    console.Note(DescribeEntry(greeting.entry(), options));
    end = RelayShell(*stream, first.start(), console);
  }
  const grpc::Status finished = stream->Finish();
  // UNAVAILABLE on a working channel means that the job's agent was lost, so it is not reported as
  // a lost server.
  const bool lost_agent =
      finished.error_code() == grpc::UNAVAILABLE && server.connection().IsConnected();
  if (lost_agent) return rpc::FromGrpc(finished);
  RETURN_IF_ERROR(call.Result(finished));
  if (!end) return absl::AbortedError("the shell ended without an exit status");
  if (!end->reason().empty()) console.Note("the shell was closed: " + end->reason());
  return static_cast<Exit>(end->exit_code());
}

absl::StatusOr<Exit> ResumeJobCommand(const Options& options, Console& console) {
  ASSIGN_OR_RETURN(const Server server, Connect(options));
  v1::ResumeJobRequest request;
  request.set_run_id(options.run_id);
  request.set_job(options.job);
  ASSIGN_OR_RETURN(const auto reply, AskOnce(server, &v1::ShellService::Stub::ResumeJob, request));
  return Report(options, console, Json(reply), reply.job() + " goes on");
}

}  // namespace

void AddShellCommands(const Command& root, Options& options) {
  const auto flags = std::make_shared<ShellFlags>();
  const Command shell =
      AddForRun(root, "shell", "Open a shell, or run a command, in a job that is running or held",
                Bind(ShellCommand, options, flags), options);
  AddJobArgument(shell, options).Required();
  shell.Rest("COMMAND", flags->command, "After --, a program and its arguments (default: a shell)");
  shell.Switch("-t,--tty", flags->terminal, "Give the command a terminal");
  shell.Switch("--force", flags->force, "Enter a protected build that may still be published");
  AddJobArgument(AddForRun(root, "resume", "Make a job that is held go on",
                           Bind(ResumeJobCommand, options), options),
                 options)
      .Required();
}

}  // namespace buildml::client
