// Git URLs and refs as text, and asking again when something remote fails.

#ifndef SERVER_STORAGE_GIT_REMOTE_H_
#define SERVER_STORAGE_GIT_REMOTE_H_

#include <functional>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "buildml/v1/repos.pb.h"

namespace buildml::server {

struct RetryPolicy {
  int tries = 4;
  // The wait before a retry, which doubles after each try.
  absl::Duration delay = absl::Seconds(1);
};

// The longest that a remote's Retry-After is obeyed for.
inline constexpr absl::Duration kLongestAskedPause = absl::Minutes(15);

// The kFailedPrecondition for a remote that was down at each of `tries`, the last with `error`.
absl::Status GivenUp(const absl::Status& error, int tries);

// Calls `attempt` until it gives something other than kUnavailable, or else returns GivenUp. A
// pause lasts at least as long as the error's http::AskedPause. `cancelled` is asked during each,
// and true ends it with kCancelled.
absl::Status WithRetries(const RetryPolicy& policy, const std::function<absl::Status()>& attempt,
                         const std::function<bool()>& cancelled = nullptr);

// Refuses what is neither a URL that git can fetch nor an absolute path, and a URL with a password.
absl::Status CheckUrl(const std::string& url);
// Checks a repository's URL, and also refuses a user name in an HTTP URL, which is where hosts have
// people put a token.
absl::Status CheckUrlToRegister(const std::string& url);
// Whether the URL names a folder on the server.
bool IsLocalUrl(const std::string& url);
// "ssh" for "host:path", and "file" for a path.
std::string UrlScheme(const std::string& url);
// The user name before the host's "@".
std::string UrlUser(const std::string& url);
// The URL's host, with its port if one is written.
std::string UrlHost(const std::string& url);
// The URL's path, without the slashes around it or ".git".
std::string UrlPath(const std::string& url);
// The parts of an ssh URL, as ssh and the remote's commands take them.
struct SshAddress {
  std::string login;  // "user@host"
  std::string port;
  std::string path;
};
SshAddress SshAddressOf(const std::string& url);
// Whether both are on one host, whatever the scheme.
bool SameHost(const std::string& a, const std::string& b);
// The repository at `url`, reached by the scheme, user and host of `model`.
std::string SpellLike(const std::string& model, const std::string& url);
// Equal for the https and ssh spellings of one repository.
std::string CanonicalUrl(const std::string& url);
// A submodule's `url`, which may be relative to its parent's.
std::string ResolveUrl(const std::string& parent, const std::string& url);

// Matches a ref, a repository or a URL as a shell would, but "*" crosses a "/" if the pattern has
// "**".
bool MatchesNamePattern(const std::string& pattern, const std::string& text);

absl::Status CheckRefName(const std::string& ref);
// Whether one of the repository's `protected_refs` matches the full ref.
bool IsProtected(const v1::Repo& repo, const std::string& ref);

}  // namespace buildml::server

#endif  // SERVER_STORAGE_GIT_REMOTE_H_
