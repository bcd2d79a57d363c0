// The `repo` commands.

#include <filesystem>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "client/commands/commands.h"
#include "client/commands/login.h"
#include "client/report/json.h"
#include "client/report/operations.h"
#include "common/api/terms.h"
#include "common/base/status.h"
#include "common/base/text.h"

namespace buildml::client {
namespace {

// The server would not know what a relative path is relative to.
std::string AbsoluteIfFolder(const std::string& url) {
  if (Path(url).is_absolute()) return url;
  std::error_code error;
  const Path path = std::filesystem::canonical(url, error);
  return error ? url : Printable(path.string());
}

absl::StatusOr<Exit> RepoAddCommand(const Options& options, Console& console) {
  v1::AddRepoRequest request;
  request.mutable_repo()->set_name(options.name);
  request.mutable_repo()->set_url(AbsoluteIfFolder(options.url));
  request.mutable_repo()->mutable_protected_refs()->Add(options.protect.begin(),
                                                        options.protect.end());
  request.set_replace(options.replace);
  ASSIGN_OR_RETURN(const Server server, Connect(options));
  ASSIGN_OR_RETURN(const v1::Repo repo, server.AddRepo(request));
  console.Print(options.json ? Json(repo).Document() : ReposText({repo}, console.GetCanvas()));
  return Exit::kSuccess;
}

absl::StatusOr<Exit> RepoListCommand(const Options& options, Console& console) {
  ASSIGN_OR_RETURN(const Server server, Connect(options));
  ASSIGN_OR_RETURN(const auto repos, server.ListRepos());
  console.Print(options.json ? Json::Array(repos).Document()
                             : ReposText(repos, console.GetCanvas()));
  return Exit::kSuccess;
}

absl::StatusOr<Exit> RepoRemoveCommand(const Options& options, Console& console) {
  ASSIGN_OR_RETURN(const Server server, Connect(options));
  RETURN_IF_ERROR(server.RemoveRepo(options.name));
  return Report(options, console, Json(), "removed " + options.name);
}

}  // namespace

void AddRepoCommands(const Command& root, Options& options) {
  const Command repo = root.AddOnline("repo", "Manage registered repositories");
  const Command add =
      AddNamed(repo, "add", "Register a repository", Bind(RepoAddCommand, options), options);
  add.Text("URL", "", options.url, "Where the server fetches it from").Required();
  add.Repeated("--protect", "PATTERN", options.protect,
               "Refs of the protected scope (default: the default branch)");
  add.Switch("--replace", options.replace, "Change the settings of a name already registered");
  repo.AddOnline("ls", "List repositories", Bind(RepoListCommand, options));
  AddNamed(repo, "remove", "Unregister a repository", Bind(RepoRemoveCommand, options), options);
}

}  // namespace buildml::client
