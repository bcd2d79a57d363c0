#include "server/forge/statuses/combine.h"

#include <algorithm>
#include <map>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "common/base/digest.h"
#include "common/base/text.h"
#include "server/storage/git/remote.h"

namespace buildml::server {
namespace {

// Bounds the ref in a status's name, since GitHub and GitLab take names of up to 255 characters.
constexpr size_t kLongestRefInName = 100;

enum class RefTrust : uint8_t { kFork, kUnprotected, kProtected, kDefaultBranch };

RefTrust TrustOfSource(const v1::Repo& repo, const StatusSource& source) {
  if (source.is_fork) return RefTrust::kFork;
  if (source.ref == "refs/heads/" + repo.default_branch()) return RefTrust::kDefaultBranch;
  return IsProtected(repo, source.ref) ? RefTrust::kProtected : RefTrust::kUnprotected;
}

StatusSource WorstOf(const std::vector<StatusSource>& sources) {
  const auto has_run = [](const StatusSource& source) { return source.status.run_id() != 0; };
  const bool any_ran = std::ranges::any_of(sources, has_run);
  int64_t latest = 0;
  for (const StatusSource& source : sources) {
    // A pipeline that was skipped, as for a pull request to another branch, is no new try.
    if (any_ran && !has_run(source) && source.status.state() == v1::STATUS_STATE_SUCCEEDED)
      continue;
    latest = std::max(latest, source.delivery_id);
  }
  const auto badness = [latest](const StatusSource& source) {
    const v1::StatusState state = source.status.state();
    if (state == v1::STATUS_STATE_FAILED) return 4;
    // A cancelled run says nothing of the commit, so it counts only until another has started.
    if (state == v1::STATUS_STATE_CANCELLED) return source.delivery_id == latest ? 3 : 0;
    return state == v1::STATUS_STATE_RUNNING ? 2 : 1;
  };
  return std::ranges::max(sources, {}, [&badness](const StatusSource& source) {
    return std::pair(badness(source), source.delivery_id);
  });
}

std::string RefInName(absl::string_view ref) {
  if (absl::ConsumePrefix(&ref, "refs/pull/")) {
    return absl::StrCat("#", absl::StripSuffix(ref, "/head"));
  }
  if (absl::ConsumePrefix(&ref, "refs/merge-requests/")) {
    return absl::StrCat("!", absl::StripSuffix(ref, "/head"));
  }
  const char* const kind = absl::ConsumePrefix(&ref, "refs/tags/") ? "tag " : "";
  absl::ConsumePrefix(&ref, "refs/heads/");
  return absl::StrCat(kind, Shorten(ref, kLongestRefInName),
                      ref.size() > kLongestRefInName ? Sha256Hex(ref).substr(0, 8) : "");
}

}  // namespace

std::vector<StatusSource> CombineStatuses(const v1::Repo& repo,
                                          const std::vector<StatusSource>& sources,
                                          const std::string& changed_ref) {
  std::map<std::string, std::vector<StatusSource>> by_ref;
  std::map<RefTrust, std::vector<StatusSource>> by_trust;
  for (const StatusSource& source : sources) {
    by_ref[source.ref].push_back(source);
    by_trust[TrustOfSource(repo, source)].push_back(source);
  }
  std::vector<StatusSource> shown = {WorstOf(by_trust.rbegin()->second)};
  if (by_ref.size() == 1) return shown;
  // Only refs as trusted as the changed one get a status of their own. This hides a less trusted
  // ref's old state, as when a branch is merged by fast-forward.
  const RefTrust changed_trust = TrustOfSource(repo, by_ref.at(changed_ref).front());
  for (const auto& [ref, of_ref] : by_ref) {
    if (TrustOfSource(repo, of_ref.front()) != changed_trust) continue;
    v1::CommitStatus& status = shown.emplace_back(WorstOf(of_ref)).status;
    absl::string_view name = status.context();
    const char* const joint = absl::ConsumeSuffix(&name, ")") ? ", " : " (";
    status.set_context(absl::StrCat(name, joint, RefInName(ref), ")"));
  }
  return shown;
}

}  // namespace buildml::server
