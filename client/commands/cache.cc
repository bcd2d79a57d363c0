// The `cache` commands.

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "client/commands/commands.h"
#include "client/commands/connect.h"
#include "client/commands/long_list.h"
#include "client/report/json.h"
#include "client/report/operations.h"
#include "common/api/terms.h"
#include "common/base/status.h"
#include "common/base/text.h"

namespace buildml::client {
namespace {

v1::ResultFilter FilterOf(const Options& options) {
  v1::ResultFilter filter;
  filter.set_key(options.key);
  filter.set_repository(options.repository);
  filter.set_scope(options.scope);
  filter.set_job(options.job);
  return filter;
}

absl::StatusOr<Exit> CacheListCommand(const Options& options, Console& console) {
  ASSIGN_OR_RETURN(const Server server, Connect(options));
  ASSIGN_OR_RETURN(auto results, server.ListResults(FilterOf(options), LongListLimit(options)));
  return ReportLongList(options, console, std::move(results),
                        [](const std::vector<v1::Result>& shown, const Canvas& canvas) {
                          return ResultsText(shown, absl::Now(), canvas);
                        });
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

absl::StatusOr<Exit> EvictCompilesCommand(const Options& options, Console& console) {
  if (!options.key.empty() || !options.job.empty()) {
    return absl::InvalidArgumentError("--compiles takes neither a KEY nor --job");
  }
  v1::EvictCompilesRequest request;
  request.set_repository(options.repository);
  request.set_scope(options.scope);
  request.set_all(options.all);
  if (request.ByteSizeLong() == 0) {
    return absl::InvalidArgumentError("say which compiles to evict: --repo, --scope or --all");
  }
  ASSIGN_OR_RETURN(const Server server, Connect(options));
  ASSIGN_OR_RETURN(const auto reply, server.EvictCompiles(request));
  if (reply.evicted() == 0 && !options.all) {
    console.Note(
        "nothing matched; 'show RUN --json' has a run's repository and scope, such as "
        "\"local/app\" and \"refs/heads/topic\"");
  }
  return Report(
      options, console, Json(reply),
      absl::StrCat("evicted ", reply.evicted(), reply.evicted() == 1 ? " entry" : " entries",
                   " of the compiler cache, freeing ", FormatBytes(Bytes(reply.freed_bytes()))));
}

absl::StatusOr<Exit> CacheEvictCommand(const Options& options, Console& console) {
  if (options.compiles) return EvictCompilesCommand(options, console);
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
  std::string text = absl::StrCat("removed the files and logs of ", Count(reply.expired(), "build"),
                                  ", freeing ", FormatBytes(Bytes(reply.freed_bytes())), "; ",
                                  FormatBytes(Bytes(reply.kept_bytes())), " kept");
  if (reply.deleted_runs() + reply.deleted_mirrors() + reply.deleted_audit_entries() > 0) {
    absl::StrAppend(&text, "; deleted ", Count(reply.deleted_runs(), "run"), ", ",
                    Count(reply.deleted_mirrors(), "git mirror"), " and ",
                    Count(reply.deleted_audit_entries(), "line"), " of the audit log");
  }
  return Report(options, console, Json(reply), text);
}

}  // namespace

void AddCacheCommands(const Command& root, Options& options) {
  const auto add_filter = [&options](const Command& command) {
    command.Text("--repo", "NAME", options.repository, "Only this repository's results");
    command.Text("--scope", "SCOPE", options.scope, "Only this scope's");
    command.Text("--job", "JOB", options.job, "Only this job's, by its full or plain name");
  };
  const Command cache = root.AddOnline("cache", "Manage stored results");
  const Command ls =
      cache.AddOnline("ls", "List results, newest first", Bind(CacheListCommand, options));
  add_filter(ls);
  AddLongListFlag(ls, options);
  cache
      .AddOnline("show", "Print a result and the parts of its key", Bind(CacheShowCommand, options))
      .Text("KEY", "", options.key, "Its first six digits or more")
      .Required();
  const Command evict =
      cache.AddOnline("evict", "Make results misses from now on", Bind(CacheEvictCommand, options));
  evict.Text("KEY", "", options.key, "Its first six digits or more");
  add_filter(evict);
  evict.Switch("--all", options.all, "Every result, or every entry with --compiles");
  evict.Switch("--compiles", options.compiles,
               "Evict entries and profiles of the compiler cache, not results");
  cache.AddOnline("prune", "Apply the retention settings now", Bind(CachePruneCommand, options));
}

}  // namespace buildml::client
