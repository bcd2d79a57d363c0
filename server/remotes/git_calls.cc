#include "server/remotes/git_calls.h"

#include <utility>

#include "common/base/digest.h"
#include "common/base/status.h"
#include "common/base/text.h"

namespace buildml::server {

std::string RemoteNameOf(const std::string& url) {
  constexpr size_t kLongestName = 100;
  if (IsLocalUrl(url)) return "a folder on the server";
  // The query goes first, since an "@" in it would pass for the end of a user's name.
  return Shorten(Printable(UrlHost(url.substr(0, url.find_first_of("?#")))), kLongestName);
}

RemoteCall GitCall(const Mirrors::Remote& remote, const std::string& action, GitWork work) {
  Sha256 key;
  for (const std::string& field :
       {action, remote.mirror, remote.url, remote.default_branch, remote.login_of, remote.refusal,
        remote.fork_of ? "fork of " + remote.fork_of->SerializeAsString() : ""}) {
    key.UpdateField(field);
  }
  return {.remote = RemoteNameOf(remote.url),
          .shown = remote.alias,
          .key = key.Finish(),
          .work = [remote, work = std::move(work)](const Cancelled& cancelled) {
            return work(remote.Until(cancelled));
          }};
}

absl::Status RepoRemote::Do(const std::function<absl::Status(const Mirrors::Remote&)>& work) const {
  const auto attempt = [&](const Cancelled& stop) -> absl::StatusOr<std::string> {
    RETURN_IF_ERROR(work(remote_.Until(stop)));
    return "";
  };
  return calls_
      .Do({.remote = RemoteNameOf(remote_.url),
           .owner = repository_,
           .work = attempt,
           .retries = tries_ == Tries::kSeveral},
          cancelled_)
      .status();
}

template <typename Answer>
absl::StatusOr<Answer> RepoRemote::Get(
    const std::function<absl::StatusOr<Answer>(const Mirrors::Remote&)>& work) const {
  absl::StatusOr<Answer> answer;
  RETURN_IF_ERROR(Do([&](const Mirrors::Remote& remote) {
    answer = work(remote);
    return answer.status();
  }));
  return answer;
}

absl::StatusOr<std::string> RepoRemote::DefaultBranch(const GitLogin* login) const {
  return Get<std::string>(
      [&](const Mirrors::Remote& remote) { return mirrors_.DefaultBranch(remote, login); });
}

absl::StatusOr<Mirrors::Refs> RepoRemote::ListRefs(const GitLogin* login) const {
  return Get<Mirrors::Refs>(
      [&](const Mirrors::Remote& remote) { return mirrors_.ListRefs(remote, login); });
}

absl::Status RepoRemote::Update(const std::string& ref) const {
  return Do([&](const Mirrors::Remote& remote) { return mirrors_.Update(remote, ref); });
}

absl::StatusOr<Mirrors::Resolved> RepoRemote::Resolve(const std::string& ref) const {
  return Get<Mirrors::Resolved>(
      [&](const Mirrors::Remote& remote) { return mirrors_.Resolve(remote, ref); });
}

absl::Status RepoRemote::Obtain(const std::string& commit) const {
  if (mirrors_.Keep(remote_.mirror, {commit}).ok()) return absl::OkStatus();
  return Do([&](const Mirrors::Remote& remote) { return mirrors_.Obtain(remote, commit); });
}

}  // namespace buildml::server
