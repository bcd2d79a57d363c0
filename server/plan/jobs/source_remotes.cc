#include "server/plan/jobs/source_remotes.h"

#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "common/api/terms.h"
#include "server/plan/jobs/permission.h"
#include "server/storage/db/repos.h"

namespace buildml::server {
namespace {

CheckoutRights RightsOf(const v1::Run& run, const records::RunPlan& plan) {
  if (TrustOf(run.scope()) == Trust::kFork) return CheckoutRights::kNone;
  return IsAdminsRun(run, plan) ? CheckoutRights::kAll : CheckoutRights::kListed;
}

}  // namespace

SourceRemotes::SourceRemotes(const PlanDeps& deps, const v1::Run& run, const records::RunPlan& plan)
    : deps_(deps),
      origin_url_(plan.origin_url()),
      repository_(run.repository()),
      rights_(RightsOf(run, plan)) {}

absl::StatusOr<Mirrors::Remote> SourceRemotes::RemoteOf(const NamedRepository& named) const {
  if (named.is_own) return OwnRemote();
  if (NamesUrl(named.name) && IsLocalUrl(named.name) && !IsLocalUrl(named.named_by)) {
    return absl::PermissionDeniedError(absl::StrCat(
        named.name, " is a folder on the server, which a remote repository may not read"));
  }
  ASSIGN_OR_RETURN(const std::vector<v1::Repo> registered, deps_.readers.Get(ListRepos, "", -1));
  return RemoteToCheckOut(registered, repository_, rights_, named.name);
}

// The remote of the run's own repository. Even a fork's run gets that repository's login here, as
// it did to fetch its commit.
absl::StatusOr<Mirrors::Remote> SourceRemotes::OwnRemote() const {
  const absl::StatusOr<v1::Repo> repo = deps_.readers.Get(ReadRepo, repository_);
  if (absl::IsNotFound(repo.status()) && !origin_url_.empty()) {
    return RemoteOf({origin_url_, origin_url_});
  }
  RETURN_IF_ERROR(repo.status());
  Mirrors::Remote remote = Mirrors::Remote::OfRepo(*repo);
  if (rights_ == CheckoutRights::kNone) remote.fork_of = *repo;
  return remote;
}

// Anyone who can commit can write .lfsconfig, so an `lfs_url` outside the repository's own URL
// needs the same rights as a checkout of that URL.
absl::StatusOr<LfsRemote> SourceRemotes::LfsRemoteOf(const NamedRepository& named,
                                                     const std::string& lfs_url) const {
  const absl::StatusOr<Mirrors::Remote> usual = RemoteOf(named);
  if (lfs_url.empty()) {
    RETURN_IF_ERROR(usual.status());
    return LfsRemote{.remote = *usual};
  }
  RETURN_IF_ERROR(Annotate(CheckUrl(lfs_url), ".lfsconfig"));
  if (IsLocalUrl(lfs_url)) {
    return absl::PermissionDeniedError(".lfsconfig may not name a folder on the server");
  }
  absl::string_view rest = absl::StripSuffix(lfs_url, "/");
  const bool is_of_repository = absl::ConsumeSuffix(&rest, "/info/lfs");
  const std::string url(rest);
  const bool is_usual =
      usual.ok() && SameHost(usual->url, url) && CanonicalUrl(usual->url) == CanonicalUrl(url);
  LfsRemote found;
  ASSIGN_OR_RETURN(found.remote, is_usual ? usual : RemoteOf({url, url}));
  const bool asks_ssh = is_of_repository && UrlScheme(found.remote.url) == "ssh";
  if (UrlScheme(url).starts_with("http") && !asks_ssh) found.endpoint = lfs_url;
  return found;
}

}  // namespace buildml::server
