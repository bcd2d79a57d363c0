#include "client/commands/login.h"

#include <pwd.h>
#include <unistd.h>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "buildml/v1/tokens.grpc.pb.h"
#include "client/remote/calls.h"
#include "client/report/json.h"
#include "client/terminal/interrupt.h"
#include "common/base/program.h"
#include "common/base/status.h"
#include "common/base/text.h"

namespace buildml::client {
namespace {

// What the flags and the environment say; either part may be empty.
absl::StatusOr<Login> GivenLogin(const Options& options) {
  Login login = {
      .server = options.server.empty() ? EnvironmentVariable("BUILDML_SERVER") : options.server,
      .token = EnvironmentVariable("BUILDML_TOKEN")};
  absl::StripAsciiWhitespace(&login.token);
  if (!options.token_file.empty()) {
    ASSIGN_OR_RETURN(login.token, rpc::ReadTokenFile(options.token_file));
    if (login.token.empty()) return absl::InvalidArgumentError(options.token_file + " is empty");
  }
  return login;
}

absl::StatusOr<absl::Duration> Patience(const Options& options) {
  if (options.reconnect_timeout) return *options.reconnect_timeout;
  constexpr char kName[] = "BUILDML_RECONNECT_TIMEOUT";
  const std::string text = EnvironmentVariable(kName);
  if (text.empty()) return absl::Hours(1);
  absl::StatusOr<absl::Duration> patience = ParseDuration(text);
  if (!patience.ok()) return Annotate(patience.status(), kName);
  return patience;
}

absl::StatusOr<std::vector<Login>> SavedLogins() {
  std::vector<Login> logins;
  for (const Path& file : {LoginFile(), DevLoginFile()}) {
    const absl::StatusOr<Login> login = ReadLogin(file);
    if (absl::IsNotFound(login.status())) continue;
    RETURN_IF_ERROR(login.status());
    logins.push_back(*login);
  }
  return logins;
}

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

// For a certificate that nothing vouches for, offers a person at a terminal to pin it.
absl::StatusOr<std::string> WithPinIfAgreed(const std::string& server, Console& console) {
  ASSIGN_OR_RETURN(const rpc::ServerAddress address, rpc::ServerAddress::Parse(server));
  // No token is sent: this only connects.
  if (isatty(STDIN_FILENO) != 1 || !address.pin.empty() || Server::Connect(server, "-").ok())
    return server;
  const std::string pin = address.ProbePin();
  if (pin.empty()) return server;
  console.Print(absl::StrCat(Printable(address.host_port), " shows the certificate\n  ", pin,
                             "\nThe server prints its own in its log. Is it the same? [y/N] "),
                Console::Stream::kErr);
  ASSIGN_OR_RETURN(const std::string answer, ReadAnswer());
  if (absl::EqualsIgnoreCase(answer, "y") || absl::EqualsIgnoreCase(answer, "yes")) {
    return absl::StrCat(address.host_port, "@", pin);
  }
  return absl::UnavailableError("the certificate was not accepted, and no token was sent");
}

}  // namespace

absl::StatusOr<Login> ChooseLogin(Login given, const std::vector<Login>& saved) {
  if (given.server.empty()) given.server = saved.empty() ? kDefaultServer : saved.front().server;
  for (const Login& login : saved) {
    // The address alone, without its pin, names the same login.
    if (given.token.empty() &&
        (login.server == given.server || login.server.starts_with(given.server + "@")))
      given = login;
  }
  if (!given.token.empty()) return given;
  return absl::UnauthenticatedError(
      absl::StrCat("there is no token for the server at ", given.server,
                   "; run `buildctl-ml login`, set BUILDML_TOKEN, or start a server on this "
                   "machine with `buildctl-ml dev`"));
}

Path HomeFolder() {
  if (std::string home = EnvironmentVariable("HOME"); !home.empty()) return home;
  const passwd* account = getpwuid(getuid());
  return account == nullptr ? "" : account->pw_dir;
}

Path UserFolder(const char* variable, const Path& fallback) {
  const Path base = EnvironmentVariable(variable);
  return (base.is_absolute() ? base : HomeFolder() / fallback) / "buildml";
}

Path LoginFile() { return UserFolder("XDG_CONFIG_HOME", ".config") / "login.json"; }
Path DevLoginFile() { return LoginFile().replace_filename("dev.json"); }

absl::StatusOr<Login> ReadLogin(const Path& file) {
  if (!Exists(file)) return absl::NotFoundError(absl::StrCat("there is no ", file.string()));
  ASSIGN_OR_RETURN(const std::string text, ReadFile(file, KiB(16)));
  const Json json = Json::Parse(text);
  Login login = {.server = json.Text("server"), .token = json.Text("token")};
  if (!login.server.empty() && !login.token.empty()) return login;
  return absl::InvalidArgumentError(
      absl::StrCat(file.string(), " is damaged; remove it and log in again"));
}

absl::Status WriteLogin(const Path& file, const Login& login) {
  RETURN_IF_ERROR(MakeDirectories(file.parent_path(), 0700));
  const Json json = Json().With("server", Json(login.server)).With("token", Json(login.token));
  return WriteFileDurably(file, json.Document(), 0600);
}

absl::StatusOr<Server> Connect(const Options& options) {
  ASSIGN_OR_RETURN(Login login, GivenLogin(options));
  if (login.server.empty() || login.token.empty()) {
    ASSIGN_OR_RETURN(const std::vector<Login> saved, SavedLogins());
    ASSIGN_OR_RETURN(login, ChooseLogin(login, saved));
  }
  return Server::Connect(login.server, login.token);
}

absl::StatusOr<Server> ConnectPatiently(const Options& options, Console& console) {
  ASSIGN_OR_RETURN(const absl::Duration patience, Patience(options));
  ASSIGN_OR_RETURN(Server server, Connect(options));
  server.SetPatience(patience, [&console](const std::string& news) { console.Note(news); });
  return server;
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
  console.Print(options.json
                    ? Json().With("server", Json(login.server)).With("file", Json(file)).Document()
                    : Printable(absl::StrCat("logged in to ", login.server, "; saved in ", file)) +
                          "\n");
  return Exit::kSuccess;
}

absl::StatusOr<Exit> LogoutCommand(const Options& /*options*/, Console& console) {
  const bool saved = Exists(LoginFile());
  RETURN_IF_ERROR(RemoveTree(LoginFile()));
  console.Note(saved ? "logged out" : "no login was saved");
  return Exit::kSuccess;
}

void AddLoginCommands(const Command& root, Options& options) {
  root.AddOnline("login", "Save a server's address and token", Bind(LoginCommand, options))
      .Text("SERVER", "", options.server,
            "HOST:PORT, or HOST:PORT@sha256:HEX to pin its certificate");
  root.Add("logout", "Forget the saved address and token", Bind(LogoutCommand, options));
}

}  // namespace buildml::client
