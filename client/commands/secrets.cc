#include "client/commands/secrets.h"

#include <poll.h>
#include <termios.h>
#include <unistd.h>

#include <array>
#include <cerrno>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "client/commands/commands.h"
#include "client/commands/connect.h"
#include "client/report/json.h"
#include "client/report/operations.h"
#include "client/terminal/interrupt.h"
#include "common/base/status.h"
#include "common/base/text.h"

namespace buildml::client {
namespace {

constexpr Bytes kMaxValue = KiB(64);
// The longest line that a terminal takes. Linux silently drops what is typed beyond it.
constexpr size_t kTerminalLine = 4096;

// The message that replaces an error which would quote what may be a secret's value.
constexpr char kSecretInArgument[] =
    "`secret set` takes only a NAME and its flags; the value comes from standard input or "
    "--from-file, since others can see a command's arguments";

absl::StatusOr<std::string> ReadInput(int fd, bool one_line) {
  std::string value;
  std::array<char, kTerminalLine> piece = {};
  while (!one_line || !absl::EndsWith(value, "\n")) {
    RETURN_IF_ERROR(AwaitInput({fd}));
    const ssize_t got = read(fd, piece.data(), piece.size());
    if (got == 0) break;
    if (got < 0 && errno != EINTR) {
      return absl::InvalidArgumentError(ErrnoError("cannot read the value").message());
    }
    if (got > 0) value.append(piece.data(), got);
    if (std::ssize(value) > kMaxValue.count() + 1) {
      return absl::InvalidArgumentError("the value is larger than " + FormatBytes(kMaxValue));
    }
  }
  return value;
}

absl::StatusOr<std::string> ReadTyped(int fd, const std::string& name, Console& console) {
  const EchoOff hidden(fd);
  console.Print(absl::StrCat("Value of ", Printable(name), ": "), Console::Stream::kErr);
  absl::StatusOr<std::string> line = ReadInput(fd, /*one_line=*/true);
  console.Note("");
  RETURN_IF_ERROR(line.status());
  pollfd rest = {.fd = fd, .events = POLLIN};
  if (line->size() < kTerminalLine && poll(&rest, 1, 0) != 1) return line;
  // Discards the unread lines of a paste, which the shell would otherwise run.
  tcflush(fd, TCIFLUSH);
  return absl::InvalidArgumentError(
      "a terminal takes a value of one line under 4 KiB; use --from-file or a pipe");
}

std::string Whose(const std::string& repository) {
  return repository.empty() ? "repositories with --shared-credentials, and admins' working trees"
                            : repository;
}

absl::StatusOr<Exit> SecretListCommand(const Options& options, Console& console) {
  ASSIGN_OR_RETURN(const Server server, Connect(options));
  ASSIGN_OR_RETURN(const auto secrets, server.ListSecrets());
  console.Print(options.json ? Json::Array(secrets).Document()
                             : SecretsText(secrets, absl::Now(), console.GetCanvas()));
  return Exit::kSuccess;
}

absl::StatusOr<Exit> SecretRemoveCommand(const Options& options, Console& console) {
  ASSIGN_OR_RETURN(const Server server, Connect(options));
  RETURN_IF_ERROR(server.RemoveSecret(options.name, options.repository));
  return Report(options, console, Json(), "removed " + options.name);
}

}  // namespace

absl::StatusOr<std::string> ReadSecretValue(int fd, const std::string& name, Console& console) {
  ASSIGN_OR_RETURN(std::string value, isatty(fd) == 1 ? ReadTyped(fd, name, console)
                                                      : ReadInput(fd, /*one_line=*/false));
  if (absl::EndsWith(value, "\n")) value.pop_back();
  if (!value.empty()) return value;
  return absl::InvalidArgumentError(
      "no value was given; write it to standard input, or pass --from-file");
}

absl::StatusOr<Exit> SecretSetCommand(const Options& options, Console& console) {
  // Refuses NAME=VALUE here, since the server's error for a bad name would repeat the secret value.
  if (absl::StrContains(options.name, '=')) return absl::InvalidArgumentError(kSecretInArgument);
  ASSIGN_OR_RETURN(const Server server, Connect(options));
  v1::SetSecretRequest request;
  request.mutable_secret()->set_name(options.name);
  request.mutable_secret()->set_repository(options.repository);
  request.mutable_secret()->set_unprotected(options.unprotected);
  const absl::StatusOr<std::string> value =
      options.file.empty() ? ReadSecretValue(STDIN_FILENO, options.name, console)
                           : ReadFile(options.file, kMaxValue);
  if (!value.ok()) return absl::InvalidArgumentError(value.status().message());
  request.set_value(*value);
  ASSIGN_OR_RETURN(const v1::Secret secret, server.SetSecret(request));
  const std::string sentence =
      absl::StrCat("set ", secret.name(), " for ", secret.unprotected() ? "all" : "the protected",
                   " runs of ", Whose(secret.repository()));
  return Report(options, console, Json(secret), sentence);
}

void AddSecretCommands(const Command& root, Options& options) {
  const Command secret = root.AddOnline("secret", "Manage the secrets that jobs take");
  const Command set = AddNamed(secret, "set", "Store a secret, read from standard input",
                               Bind(SecretSetCommand, options), options);
  set.HideStrayArguments(kSecretInArgument);
  set.Text("--repo", "NAME", options.repository,
           "For this repository's runs (default: for those with --shared-credentials)");
  set.Switch("--unprotected", options.unprotected, "For runs of unprotected refs too");
  set.Text("--from-file", "FILE", options.file, "Take the value from this file, byte for byte");
  secret.AddOnline("ls", "List secrets, without their values", Bind(SecretListCommand, options));
  AddNamed(secret, "remove", "Remove a secret", Bind(SecretRemoveCommand, options), options)
      .Text("--repo", "NAME", options.repository, "The repository that it was set for");
}

}  // namespace buildml::client
