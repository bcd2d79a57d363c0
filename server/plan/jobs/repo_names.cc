#include "server/plan/jobs/repo_names.h"

#include <algorithm>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/base/text.h"
#include "server/storage/db/repos.h"
#include "server/storage/git/remote.h"

namespace buildml::server {
namespace {

constexpr absl::string_view kUnregistered = "local/";

}  // namespace

absl::StatusOr<std::string> IdentifyTree(Database& database, const v1::IdentifyTreeRequest& tree) {
  ASSIGN_OR_RETURN(const std::vector<v1::Repo> repos, ListRepos(database, "", -1));
  std::vector<std::string> urls = {tree.directory()};
  urls.insert(urls.end(), tree.remote_urls().begin(), tree.remote_urls().end());
  for (const std::string& url : urls) {
    for (const v1::Repo& repo : repos) {
      if (CanonicalUrl(repo.url()) == CanonicalUrl(url)) return repo.name();
    }
  }
  std::string folder = Path(tree.directory()).filename().string().substr(0, 60);
  std::replace_if(
      folder.begin(), folder.end(),
      [](char c) { return !absl::ascii_isalnum(c) && c != '.' && c != '-'; }, '_');
  return absl::StrCat(kUnregistered, IsPlainName(folder) ? "" : "_", folder);
}

absl::Status CheckTreeRepository(Database& database, const std::string& name) {
  absl::string_view folder = name;
  if (absl::ConsumePrefix(&folder, kUnregistered) && IsPlainName(folder)) return absl::OkStatus();
  return ReadRepo(database, name).status();
}

absl::Status CheckRepoName(const std::string& name) {
  const std::vector<absl::string_view> parts = absl::StrSplit(name, '/');
  const bool plain = std::all_of(parts.begin(), parts.end(),
                                 [](absl::string_view part) { return IsPlainName(part, 100); });
  if (plain && name.size() <= 200 && !absl::StartsWith(name, kUnregistered)) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(
      absl::StrCat("\"", name, "\" cannot name a repository: use letters, digits, \".\", \"_\", ",
                   "\"-\" and \"/\", and do not start with \"", kUnregistered, "\""));
}

}  // namespace buildml::server
