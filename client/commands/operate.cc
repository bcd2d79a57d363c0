// Looking after agents, repositories and stored results.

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

constexpr int kResultsListed = 50;

// Prints what came of an action: `json`, or `sentence` for people.
Exit Report(const Options& options, Console& console, const Json& json,
            const std::string& sentence) {
  console.Print(options.json ? json.Document() : Printable(sentence) + "\n");
  return Exit::kSuccess;
}

std::string AgentSentence(const v1::Agent& agent) {
  const std::string state = absl::StrCat(" is ", EnumWord(agent.state()));
  // A reason may begin by restating the state: "it is draining: new driver".
  const absl::string_view reason =
      absl::StripPrefix(absl::StripPrefix(agent.reason(), "it" + state), ": ");
  std::string text = absl::StrCat(agent.name(), state, reason.empty() ? "" : ": ", reason);
  if (!agent.jobs().empty()) absl::StrAppend(&text, "; it has ", Count(agent.jobs_size(), "job"));
  return text;
}

v1::ResultFilter FilterOf(const Options& options) {
  v1::ResultFilter filter;
  filter.set_key(options.key);
  filter.set_repository(options.repository);
  filter.set_scope(options.scope);
  filter.set_job(options.job);
  return filter;
}

// The server would not know what a relative path is relative to.
std::string AbsoluteIfFolder(const std::string& url) {
  if (Path(url).is_absolute()) return url;
  std::error_code error;
  const Path path = std::filesystem::canonical(url, error);
  return error ? url : Printable(path.string());
}

}  // namespace

absl::StatusOr<Exit> AgentsListCommand(const Options& options, Console& console) {
  ASSIGN_OR_RETURN(const Server server, Connect(options));
  ASSIGN_OR_RETURN(const auto agents, server.ListAgents());
  console.Print(options.json ? Json::Array(agents).Document()
                             : AgentsText(agents, console.GetCanvas()));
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

absl::StatusOr<Exit> CacheListCommand(const Options& options, Console& console) {
  ASSIGN_OR_RETURN(const Server server, Connect(options));
  // A script that did not ask for a limit must not get part of the list unawares.
  const bool capped = !options.limit && !options.json;
  const int limit = capped ? kResultsListed + 1 : options.limit.value_or(0);
  ASSIGN_OR_RETURN(auto results, server.ListResults(FilterOf(options), limit));
  const bool more = capped && std::ssize(results) > kResultsListed;
  if (more) results.pop_back();
  console.Print(options.json ? Json::Array(results).Document()
                             : ResultsText(results, absl::Now(), console.GetCanvas()));
  if (more) console.Note("there are more; --limit 0 lists all");
  return Exit::kSuccess;
}

absl::StatusOr<Exit> CacheShowCommand(const Options& options, Console& console) {
  ASSIGN_OR_RETURN(const Server server, Connect(options));
  ASSIGN_OR_RETURN(const auto results, server.GetResults(options.key));
  std::string text;
  for (const v1::Result& result : results) {
    absl::StrAppend(&text, text.empty() ? "" : "\n",
                    ResultText(result, absl::Now(), console.GetCanvas()));
  }
  console.Print(options.json ? Json::Array(results).Document() : text);
  return Exit::kSuccess;
}

absl::StatusOr<Exit> CacheEvictCommand(const Options& options, Console& console) {
  const v1::ResultFilter filter = FilterOf(options);
  if (filter.ByteSizeLong() == 0 && !options.all) {
    return absl::InvalidArgumentError("say what to evict: a KEY, --repo, --scope, --job or --all");
  }
  ASSIGN_OR_RETURN(const Server server, Connect(options));
  ASSIGN_OR_RETURN(const auto reply, server.EvictResults(filter, options.all));
  return Report(options, console, Json(reply), "evicted " + Count(reply.evicted(), "result"));
}

absl::StatusOr<Exit> CachePruneCommand(const Options& options, Console& console) {
  ASSIGN_OR_RETURN(const Server server, Connect(options));
  ASSIGN_OR_RETURN(const auto reply, server.PruneStorage());
  return Report(options, console, Json(reply),
                absl::StrCat("removed the files and logs of ", Count(reply.expired(), "build"),
                             ", freeing ", FormatBytes(Bytes(reply.freed_bytes())), "; ",
                             FormatBytes(Bytes(reply.kept_bytes())), " kept"));
}

}  // namespace buildml::client
