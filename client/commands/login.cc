// The `login` and `logout` commands.

#include <unistd.h>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "buildml/v1/tokens.grpc.pb.h"
#include "client/commands/commands.h"
#include "client/commands/connect.h"
#include "client/remote/calls.h"
#include "client/report/json.h"
#include "client/terminal/interrupt.h"
#include "common/base/status.h"
#include "common/base/text.h"

namespace buildml::client {
namespace {

// The next line of standard input, trimmed.
absl::StatusOr<std::string> ReadAnswer() {
  std::string line;
  for (char next = 0; next != '\n' && line.size() < 4096; line += next) {
    RETURN_IF_ERROR(AwaitInput({STDIN_FILENO}));
    if (read(STDIN_FILENO, &next, 1) != 1) break;
  }
  absl::StripAsciiWhitespace(&line);
  return line;
}

// A line of standard input, which a terminal does not echo.
absl::StatusOr<std::string> AskForToken(const std::string& server, Console& console) {
  const EchoOff hidden(STDIN_FILENO);
  const bool terminal = isatty(STDIN_FILENO) == 1;
  if (terminal) {
    console.Print(absl::StrCat("Token for ", Printable(server), ": "), Console::Stream::kErr);
  }
  ASSIGN_OR_RETURN(std::string line, ReadAnswer());
  if (terminal) console.Note("");
  if (!line.empty()) return line;
  return absl::InvalidArgumentError(
      "no token was given; pass --token-file, set BUILDML_TOKEN or write it to standard input");
}

// Returns `server`, with "@PIN" added if no authority vouches for its certificate and the user at a
// terminal accepts it. Declining is an error.
absl::StatusOr<std::string> WithPinIfAgreed(const std::string& server, Console& console) {
  ASSIGN_OR_RETURN(const auto addresses, rpc::ServerAddress::ParseList(server));
  // Connect only opens a connection, so the placeholder token "-" is never sent.
  if (isatty(STDIN_FILENO) != 1 || absl::StrContains(server, '@') ||
      Server::Connect(server, "-").ok()) {
    return server;
  }
  std::string pin;
  std::vector<std::string> host_ports;
  host_ports.reserve(addresses.size());
  for (const rpc::ServerAddress& address : addresses) {
    if (pin.empty()) pin = address.ProbePin();
    host_ports.push_back(address.host_port);
  }
  if (pin.empty()) return server;
  const std::string unpinned = absl::StrJoin(host_ports, ",");
  console.Print(absl::StrCat(Printable(unpinned), " shows the certificate\n  ", pin,
                             "\nThe server prints its own in its log. Is it the same? [y/N] "),
                Console::Stream::kErr);
  ASSIGN_OR_RETURN(const std::string answer, ReadAnswer());
  if (absl::EqualsIgnoreCase(answer, "y") || absl::EqualsIgnoreCase(answer, "yes")) {
    return absl::StrCat(unpinned, "@", pin);
  }
  return absl::UnavailableError("the certificate was not accepted, and no token was sent");
}

absl::StatusOr<Exit> LoginCommand(const Options& options, Console& console) {
  ASSIGN_OR_RETURN(Login login, GivenLogin(options));
  if (login.server.empty()) {
    login.server = ReadLogin(LoginFile()).value_or(Login{.server = kDefaultServer}).server;
  }
  ASSIGN_OR_RETURN(login.server, WithPinIfAgreed(login.server, console));
  if (login.token.empty()) {
    ASSIGN_OR_RETURN(login.token, AskForToken(login.server, console));
  }
  ASSIGN_OR_RETURN(const Server server, Server::Connect(login.server, login.token));
  RETURN_IF_ERROR(
      AskOnce(server, &v1::TokenService::Stub::GetOwnToken, v1::GetOwnTokenRequest()).status());
  const std::string file = LoginFile();
  RETURN_IF_ERROR(WriteLogin(file, login));
  return Report(options, console,
                Json().With("server", Json(login.server)).With("file", Json(file)),
                absl::StrCat("logged in to ", login.server, "; saved in ", file));
}

absl::StatusOr<Exit> LogoutCommand(const Options& /*options*/, Console& console) {
  const bool saved = Exists(LoginFile());
  RETURN_IF_ERROR(RemoveTree(LoginFile()));
  console.Note(saved ? "logged out" : "no login was saved");
  return Exit::kSuccess;
}

}  // namespace

void AddLoginCommands(const Command& root, Options& options) {
  root.AddOnline("login", "Save a server's address and token", Bind(LoginCommand, options))
      .Text("SERVER", "", options.server,
            "HOST:PORT, or HOST:PORT@sha256:HEX to pin its certificate; standbys after commas");
  root.Add("logout", "Forget the saved address and token", Bind(LogoutCommand, options));
}

}  // namespace buildml::client
