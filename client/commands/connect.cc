#include "client/commands/connect.h"

#include <unistd.h>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "buildml/v1/provenance.grpc.pb.h"
#include "client/remote/calls.h"
#include "client/report/json.h"
#include "common/base/program.h"
#include "common/base/status.h"
#include "common/base/users.h"

namespace buildml::client {
namespace {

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

// Whether `given` has only addresses of `saved`. It may leave out their pins, and some of them.
bool NamesSavedServer(const std::string& given, const std::string& saved) {
  const auto wanted = rpc::ServerAddress::ParseList(given);
  const auto known = rpc::ServerAddress::ParseList(saved);
  if (!wanted.ok() || !known.ok()) return given == saved;
  return std::ranges::all_of(*wanted, [&known](const rpc::ServerAddress& one) {
    return std::ranges::any_of(*known, [&one](const rpc::ServerAddress& other) {
      return one.host_port == other.host_port && (other.tls || !one.tls) &&
             (one.pin.empty() || one.pin == other.pin);
    });
  });
}

}  // namespace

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

absl::StatusOr<Login> ChooseLogin(Login given, const std::vector<Login>& saved) {
  if (given.server.empty()) given.server = saved.empty() ? kDefaultServer : saved.front().server;
  for (const Login& login : saved) {
    if (given.token.empty() && NamesSavedServer(given.server, login.server)) given = login;
  }
  if (!given.token.empty()) return given;
  return absl::UnauthenticatedError(
      absl::StrCat("there is no token for the server at ", given.server,
                   "; run `buildctl-ml login`, set BUILDML_TOKEN, or start a server on this "
                   "machine with `buildctl-ml dev`"));
}

Path HomeFolder() {
  if (std::string home = EnvironmentVariable("HOME"); !home.empty()) return home;
  const std::optional<SystemUser> account = FindSystemUser(getuid());
  return account ? account->home : "";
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

absl::Status CheckServerKnows(const Server& server, absl::string_view what) {
  // Keys for cosign came in the same release. Any reader may ask for them, and that changes
  // nothing.
  ASSIGN_OR_RETURN(const auto keys, Ask(server, &v1::ProvenanceService::Stub::GetProvenanceKey,
                                        v1::GetProvenanceKeyRequest()));
  if (!keys.unprotected_cosign_key().empty()) return absl::OkStatus();
  return absl::AbortedError(absl::StrCat("the server at ", server.connection().address(),
                                         " is too old for ", what, ", so nothing was done"));
}

}  // namespace buildml::client
