#include "server/api/web/web_user.h"

#include <algorithm>
#include <set>

#include "common/api/terms.h"
#include "server/api/web/parts.h"
#include "server/storage/db/repos.h"
#include "server/storage/db/runs.h"

namespace buildml::server::web {
namespace {

// A repository's runs, newest first. Runs of working trees need `with_trees`: nobody has pushed
// their code, so they are private even in a public repository.
absl::StatusOr<std::vector<v1::Run>> RunsOf(Database& database, const std::string& repository,
                                            bool with_trees, RunId before, int64_t most) {
  v1::ListRunsRequest filter;
  filter.set_repository(repository);
  std::vector<v1::Run> runs;
  while (std::ssize(runs) < most) {
    ASSIGN_OR_RETURN(const std::vector<v1::Run> found, ListRuns(database, filter, before, most));
    for (const v1::Run& run : found) {
      if (with_trees || !IsWorkingTree(run)) runs.push_back(run);
    }
    if (std::ssize(found) < most) break;
    before = RunId{found.back().id()};
  }
  return runs;
}

absl::StatusOr<std::set<std::string>> PublicRepositories(Database& database) {
  ASSIGN_OR_RETURN(const std::vector<v1::Repo> repos, ListRepos(database, "", -1));
  std::set<std::string> names;
  for (const v1::Repo& repo : repos) {
    if (repo.is_public()) names.insert(repo.name());
  }
  return names;
}

}  // namespace

WebUser::WebUser(const Access& access, const HttpRequest& request) {
  const std::string authorization = request.Header("authorization");
  const absl::StatusOr<Caller> caller = access.Authenticate(authorization);
  if (authorization.empty()) {
    standing_ = absl::UnauthenticatedError("sign in as __token__, with a token as the password");
  } else if (!caller.ok()) {
    standing_ = caller.status();
  } else if (!kReaders.Has(caller->role)) {
    standing_ = absl::PermissionDeniedError("an agent's token does not open these pages");
  } else {
    caller_ = *caller;
  }
}

absl::StatusOr<v1::Run> WebUser::FindRun(Database& database, RunId id) const {
  const absl::StatusOr<records::RunRecord> record = ReadRun(database, id);
  if (record.ok()) {
    const v1::Run& run = record->run();
    if (caller_.MaySee(run.repository())) return run;
    ASSIGN_OR_RETURN(const std::set<std::string> open, PublicRepositories(database));
    if (open.contains(run.repository()) && !IsWorkingTree(run)) return run;
  } else if (!absl::IsNotFound(record.status())) {
    return record.status();
  } else {
    // Signing in would show no more, and this tells nothing of the run.
    ASSIGN_OR_RETURN(const bool deleted, WasRunDeleted(database, id));
    if (deleted) return record.status();
  }
  RETURN_IF_ERROR(standing_);
  return absl::NotFoundError(absl::StrCat("there is no run ", Raw(id)));
}

absl::StatusOr<std::vector<v1::Run>> WebUser::FindRuns(Database& database,
                                                       const std::string& repository, RunId before,
                                                       int64_t most) const {
  if (caller_.SeesEverything()) return RunsOf(database, repository, true, before, most);
  ASSIGN_OR_RETURN(std::set<std::string> names, PublicRepositories(database));
  names.insert(caller_.repositories.begin(), caller_.repositories.end());
  if (!repository.empty())
    std::erase_if(names, [&](const auto& name) { return name != repository; });
  if (names.empty()) RETURN_IF_ERROR(standing_);
  std::vector<v1::Run> runs;
  for (const std::string& name : names) {
    ASSIGN_OR_RETURN(const auto more, RunsOf(database, name, caller_.MaySee(name), before, most));
    runs.insert(runs.end(), more.begin(), more.end());
  }
  std::ranges::sort(runs, std::greater(), &v1::Run::id);
  if (std::ssize(runs) > most) runs.resize(most);
  return runs;
}

}  // namespace buildml::server::web
