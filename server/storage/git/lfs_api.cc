#include "server/storage/git/lfs_api.h"

#include <nlohmann/json.hpp>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/base/json_members.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/http/pause.h"
#include "server/storage/git/fetch_failure.h"
#include "server/storage/git/redirects.h"

namespace buildml::server {
namespace {

using Json = nlohmann::json;

constexpr char kLfsMediaType[] = "application/vnd.git-lfs+json";
// How long an LFS server may go without sending anything.
constexpr absl::Duration kLfsPatience = absl::Minutes(2);
constexpr int kCommandNotFound = 127;

LfsLink LinkOf(const Json& action) {
  LfsLink link = {.url = JsonText(MemberOf(action, "href"))};
  const Json& headers = MemberOf(action, "header");
  if (!headers.is_object()) return link;
  for (const auto& header : headers.items()) {
    if (absl::EqualsIgnoreCase(header.key(), "authorization")) {
      link.authorization = JsonText(header.value());
    } else {
      link.headers.push_back(absl::StrCat(header.key(), ": ", JsonText(header.value())));
    }
  }
  return link;
}

// `code` is an HTTP status, of a reply or of one object in it.
absl::Status LfsFailure(int64_t code, const Json& error, const LfsLink& asked) {
  const std::string words = JsonText(MemberOf(error, "message"));
  // The server's message is left out if it repeats the token that it was sent.
  const std::string token = asked.authorization.substr(asked.authorization.rfind(' ') + 1);
  const bool shown = !words.empty() && (token.empty() || !absl::StrContains(words, token));
  const std::string detail = absl::StrCat(" (", code, shown ? ": " + Shorten(words) : "", ")");
  if (code == 404 || code == 410) {
    return absl::NotFoundError(
        absl::StrCat("the LFS server does not have it", detail, "; has it been pushed?"));
  }
  if (code == 401 || code == 403) {
    return absl::FailedPreconditionError("the LFS server refused access" + detail);
  }
  if (code == 408 || code == 429 || code >= 500) {
    return absl::UnavailableError("the LFS server is down or busy" + detail);
  }
  return absl::FailedPreconditionError("the LFS server did not accept the request" + detail);
}

Json ParseReply(const std::string& text) {
  return Json::parse(text, nullptr, /*allow_exceptions=*/false);
}

// The LFS endpoint that git-lfs guesses from the URL of a repository.
std::string UsualEndpoint(const std::string& url) {
  const std::string host = UrlHost(url);
  const std::string web = UrlScheme(url).starts_with("http")
                              ? url
                              : SpellLike("https://" + host.substr(0, host.find(':')), url);
  return absl::StrCat(absl::StripSuffix(absl::StripSuffix(web, "/"), ".git"), ".git/info/lfs");
}

// Has the SSH server say where the LFS server is. The link is empty if it lacks the command.
absl::StatusOr<LfsLink> AuthenticateOverSsh(Mirrors& mirrors, const Mirrors::Remote& remote) {
  const SshAddress address = SshAddressOf(remote.url);
  // Only a plain path is allowed, since the remote's shell interprets it.
  if (address.path.starts_with('-') || !IsMadeOf(address.path, "._-/~+@")) {
    return absl::InvalidArgumentError(
        absl::StrCat("Git LFS cannot use the SSH path ", Quote(address.path)));
  }
  ASSIGN_OR_RETURN(const TempDir scratch, mirrors.Scratch());
  ASSIGN_OR_RETURN(Command ssh, mirrors.GitFor(remote, {}, scratch.path()));
  ssh.argv = {"sh", "-c", R"(eval "${GIT_SSH_COMMAND:-ssh -o BatchMode=yes}" '"$@"')", "ssh"};
  if (!address.port.empty()) ssh.argv.insert(ssh.argv.end(), {"-p", address.port});
  ssh.argv.insert(ssh.argv.end(),
                  {"--", address.login, "git-lfs-authenticate " + address.path + " download"});
  const absl::StatusOr<Output> said =
      Run(ssh, {.timeout = kLfsPatience, .cancelled = remote.cancelled});
  if (!said.ok()) return absl::UnavailableError(said.status().message());
  if (said->exit_code == 0) return LinkOf(ParseReply(said->out));
  if (said->exit_code == kCommandNotFound) return LfsLink();
  return FetchFailure(remote, {}, PrintableLines(said->err));
}

// The login that git's credential helpers have for `url`, as an Authorization header's value.
std::string StoredAuthorization(Mirrors& mirrors, const Mirrors::Remote& remote,
                                const std::string& url) {
  const absl::StatusOr<TempDir> scratch = mirrors.Scratch();
  if (!scratch.ok() || Printable(url) != url) return "";
  const absl::StatusOr<Command> fill =
      mirrors.GitFor(remote, {"credential", "fill"}, scratch->path());
  if (!fill.ok()) return "";
  const std::string said = RunChecked(*fill, {.input = absl::StrCat("url=", url, "\n\n"),
                                              .timeout = kLfsPatience,
                                              .cancelled = remote.cancelled})
                               .value_or("");
  GitLogin login;
  for (absl::string_view line : absl::StrSplit(said, '\n')) {
    if (absl::ConsumePrefix(&line, "username=")) {
      login.user = std::string(line);
    } else if (absl::ConsumePrefix(&line, "password=")) {
      login.token = std::string(line);
    }
  }
  return AuthorizationOf(login);
}

absl::StatusOr<http::Reply> PostBatch(const Mirrors::Remote& remote, const LfsLink& server,
                                      const std::string& body) {
  http::Request request = {
      .method = http::Request::Method::kPost,
      .url = absl::StrCat(absl::StripSuffix(server.url, "/"), "/objects/batch"),
      .headers = server.headers,
      .authorization = server.authorization,
      .open_body = [&body]() -> absl::StatusOr<http::ByteSource> {
        return http::ByteSource([rest = body]() mutable { return std::exchange(rest, ""); });
      },
      .body_size = Bytes(std::ssize(body)),
      .max_body = MiB(4),
      .timeout = kLfsPatience};
  request.headers.push_back(absl::StrCat("Accept: ", kLfsMediaType));
  request.headers.push_back(absl::StrCat("Content-Type: ", kLfsMediaType));
  return FetchFor(remote, std::move(request));
}

absl::StatusOr<LfsLink> LinkToObject(const Json& object, const LfsLink& server) {
  if (const Json& error = MemberOf(object, "error"); error.is_object()) {
    const Json& code = MemberOf(error, "code");
    return LfsFailure(code.is_number_integer() ? code.get<int64_t>() : 0, error, server);
  }
  LfsLink link = LinkOf(MemberOf(MemberOf(object, "actions"), "download"));
  if (link.url.empty()) return absl::NotFoundError("the LFS server offers no download of it");
  const bool needs_login = link.authorization.empty() && MemberOf(object, "authenticated") != true;
  if (needs_login && http::SameOrigin(link.url, server.url)) {
    link.authorization = server.authorization;
  }
  return link;
}

}  // namespace

absl::StatusOr<LfsLink> FindLfsServer(Mirrors& mirrors, const Mirrors::Remote& remote,
                                      const std::string& endpoint) {
  LfsLink server = {.url = endpoint};
  if (endpoint.empty()) {
    // Asks git for the actual URL, since the server's user may have `insteadOf` rules.
    ASSIGN_OR_RETURN(const TempDir scratch, mirrors.Scratch());
    ASSIGN_OR_RETURN(
        const Command rewrite,
        mirrors.GitFor(remote, {"ls-remote", "--get-url", "--", remote.url}, scratch.path()));
    ASSIGN_OR_RETURN(const std::string line, RunChecked(rewrite));
    Mirrors::Remote actual = remote;
    actual.url = std::string(absl::StripSuffix(line, "\n"));
    if (UrlScheme(actual.url) == "ssh") {
      ASSIGN_OR_RETURN(server, AuthenticateOverSsh(mirrors, actual));
    }
    if (server.url.empty()) server.url = UsualEndpoint(actual.url);
  }
  if (!server.authorization.empty()) return server;
  ASSIGN_OR_RETURN(const GitLogin login, mirrors.LoginFor(remote, server.url));
  server.authorization = AuthorizationOf(login);
  server.renew = login.renew;
  return server;
}

absl::StatusOr<LfsLinks> AskLfsServer(Mirrors& mirrors, const Mirrors::Remote& remote,
                                      LfsLink& server,
                                      const std::vector<git::LfsPointer>& objects) {
  Json question = {{"operation", "download"}, {"transfers", Json::array({"basic"})}};
  LfsLinks links;
  for (const git::LfsPointer& object : objects) {
    question["objects"].push_back({{"oid", object.oid}, {"size", object.size}});
    links.emplace(object.oid, absl::NotFoundError("the LFS server's reply leaves it out"));
  }
  ASSIGN_OR_RETURN(http::Reply reply, PostBatch(remote, server, question.dump()));
  if ((reply.status == 401 || reply.status == 404) && server.renew) {
    ASSIGN_OR_RETURN(const GitLogin login, server.renew());
    server.authorization = AuthorizationOf(login);
    server.renew = login.renew;
    ASSIGN_OR_RETURN(reply, PostBatch(remote, server, question.dump()));
  }
  if (reply.status == 401 && server.authorization.empty()) {
    server.authorization = StoredAuthorization(mirrors, remote, server.url);
    if (!server.authorization.empty()) {
      ASSIGN_OR_RETURN(reply, PostBatch(remote, server, question.dump()));
    }
  }
  const Json answer = ParseReply(reply.body);
  if (reply.status != 200) {
    return http::WithAskedPause(LfsFailure(reply.status, answer, server), reply);
  }
  const Json& answers = MemberOf(answer, "objects");
  if (!answers.is_array()) {
    return absl::FailedPreconditionError("the reply is not that of a Git LFS server");
  }
  for (const Json& object : answers) {
    const auto link = links.find(JsonText(MemberOf(object, "oid")));
    if (link != links.end()) link->second = LinkToObject(object, server);
  }
  return links;
}

absl::Status DownloadLfsObject(const Mirrors::Remote& remote, const LfsLink& link,
                               const ByteSink& sink) {
  ASSIGN_OR_RETURN(const http::Reply reply, FetchFor(remote, {.url = link.url,
                                                              .headers = link.headers,
                                                              .authorization = link.authorization,
                                                              .sink = sink,
                                                              .timeout = kLfsPatience}));
  if (reply.status == 200) return absl::OkStatus();
  return http::WithAskedPause(LfsFailure(reply.status, ParseReply(reply.body), link), reply);
}

}  // namespace buildml::server
