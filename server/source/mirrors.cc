#include "server/source/mirrors.h"

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/base/digest.h"
#include "common/base/status.h"
#include "common/base/text.h"

namespace buildml::server {
namespace {

constexpr size_t kMirrorNameLength = 32;
// A fetch reports its progress all along, so one that says nothing for this long has stalled.
constexpr absl::Duration kSilenceLimit = absl::Minutes(2);

// Runs a git command that talks to `url`. Its failures are kUnavailable, but for a missing ref.
absl::StatusOr<std::string> AskRemote(const git::Repository& repository, const std::string& url,
                                      const std::vector<std::string>& args,
                                      absl::Duration timeout) {
  Command command = repository.GitCommand(args);
  command.env["GIT_ALLOW_PROTOCOL"] = "https:http:ssh:git:file";
  absl::StatusOr<std::string> out =
      RunChecked(command, {.timeout = timeout, .silence_limit = kSilenceLimit});
  if (out.ok()) return out;
  // Progress comes before the cause.
  absl::string_view said = out.status().message();
  if (const size_t cause = said.find("fatal: "); cause != absl::string_view::npos)
    said.remove_prefix(cause);
  const bool no_such_ref = absl::StrContains(said, "couldn't find remote ref") ||
                           absl::StrContains(said, "not our ref") ||
                           absl::StrContains(said, "unadvertised object");
  return absl::Status(
      no_such_ref ? absl::StatusCode::kNotFound : absl::StatusCode::kUnavailable,
      absl::StrCat("git cannot fetch from ", url, ": ", said.substr(0, said.find('\n'))));
}

// For each of `names`, a full ref or a commit id, the commit it leads to, or nothing.
absl::StatusOr<std::vector<std::string>> Commits(const git::Repository& repository,
                                                 const std::vector<std::string>& names) {
  // Refs are looked up exactly. Left to itself git would take "refs/tags/v1" for a branch of that
  // name, or "v1-1-gabcdef" for a commit, and either could then pass for a protected ref.
  std::vector<std::string> args = {"for-each-ref", "--format=%(refname) %(objectname)"};
  args.insert(args.end(), names.begin(), names.end());
  ASSIGN_OR_RETURN(const std::vector<std::string> refs, repository.GitLines(args));
  std::map<std::string, std::string> ids;
  for (const std::string& line : refs) ids.insert(absl::StrSplit(line, ' '));
  std::string input;
  for (const std::string& name : names) {
    absl::StrAppend(&input, absl::StartsWith(name, "refs/") ? ids[name] : name, "^{commit}\n");
  }
  ASSIGN_OR_RETURN(
      std::vector<std::string> lines,
      repository.GitLines({"cat-file", "--batch-check=%(objectname)"}, {.input = input}));
  lines.resize(names.size());
  for (std::string& line : lines) {
    if (!git::IsObjectId(line)) line.clear();
  }
  return lines;
}

}  // namespace

Mirrors::Remote Mirrors::Remote::OfRepo(const v1::Repo& repo) {
  return {MirrorOf(repo.name()), repo.url(), repo.default_branch()};
}

Mirrors::Remote Mirrors::Remote::OfUrl(const std::string& url) {
  return {MirrorOf("url " + url), url};
}

absl::Status Mirrors::Init() const {
  RETURN_IF_ERROR(RemoveTree(root_ / "scratch"));
  return MakeDirectories(root_ / "scratch");
}

std::string Mirrors::MirrorOf(const std::string& repository) {
  return Sha256Hex(repository).substr(0, kMirrorNameLength);
}

absl::StatusOr<git::Repository> Mirrors::Open(const std::string& mirror) const {
  if (!IsHex(mirror, kMirrorNameLength) || !Exists(root_ / mirror)) {
    return absl::NotFoundError("the server has no source for this repository");
  }
  return git::Repository(root_ / mirror);
}

absl::StatusOr<git::Repository> Mirrors::Create(const std::string& mirror) const {
  return git::Repository::OpenMirror(root_ / mirror);
}

std::unique_lock<std::mutex> Mirrors::Lock(const std::string& mirror) {
  std::unique_lock outer(mutex_);
  std::mutex& inner = locks_[mirror];
  outer.unlock();
  return std::unique_lock(inner);
}

absl::StatusOr<std::string> Mirrors::DefaultBranch(const Remote& remote) {
  ASSIGN_OR_RETURN(const git::Repository repository, Create(remote.mirror));
  ASSIGN_OR_RETURN(
      const std::string out,
      AskRemote(repository, remote.url, {"ls-remote", "--symref", "--", remote.url, "HEAD"},
                absl::Seconds(45)));
  absl::string_view line = out;  // "ref: refs/heads/NAME\tHEAD"
  if (!absl::ConsumePrefix(&line, "ref: refs/heads/")) return "";
  return std::string(line.substr(0, line.find('\t')));
}

// `extra` is one more refspec, or empty.
absl::Status Mirrors::Fetch(const Remote& remote, const std::string& extra) {
  ASSIGN_OR_RETURN(const git::Repository repository, Create(remote.mirror));
  return WithRetries(retry_, [&]() -> absl::Status {
    const auto lock = Lock(remote.mirror);
    // A working tree from a shallow clone may have come here first.
    ASSIGN_OR_RETURN(const std::vector<std::string> shallow, repository.Shallow());
    std::vector<std::string> args = {"fetch",
                                     "--quiet",
                                     "--progress",
                                     "--prune",
                                     "--no-write-fetch-head",
                                     "--write-commit-graph",  // To find a commit's tags quickly.
                                     "--no-recurse-submodules",
                                     shallow.empty() ? "--update-shallow" : "--unshallow",
                                     "--",
                                     remote.url,
                                     "+refs/heads/*:refs/heads/*",
                                     "+refs/tags/*:refs/tags/*"};
    if (!extra.empty()) args.push_back(extra);
    return AskRemote(repository, remote.url, args, absl::Hours(2)).status();
  });
}

absl::StatusOr<Mirrors::Resolved> Mirrors::Resolve(const Remote& remote, std::string ref) {
  if (ref.empty() || ref == "HEAD") {
    std::string branch = remote.default_branch;
    RETURN_IF_ERROR(WithRetries(retry_, [&]() -> absl::Status {
      if (!branch.empty()) return absl::OkStatus();
      ASSIGN_OR_RETURN(branch, DefaultBranch(remote));
      return absl::OkStatus();
    }));
    if (branch.empty()) {
      return absl::NotFoundError(absl::StrCat(remote.url, " has no default branch; name a ref"));
    }
    ref = "refs/heads/" + branch;
  }
  RETURN_IF_ERROR(CheckRefName(ref));
  absl::Status missing = absl::NotFoundError(
      absl::StrCat(remote.url, " has no branch, tag or commit named \"", ref, "\""));

  std::vector<Resolved> candidates = {{"refs/heads/" + ref}, {"refs/tags/" + ref}};
  std::vector<std::string> names = {candidates[0].ref, candidates[1].ref};
  std::string extra;
  if (absl::StartsWith(ref, "refs/")) {
    candidates = {{ref}};
    names = {ref};
    if (!absl::StartsWith(ref, "refs/heads/") && !absl::StartsWith(ref, "refs/tags/")) {
      names = {"refs/other/" + ref};
      extra = absl::StrCat("+", ref, ":", names[0]);
    }
  } else if (git::IsObjectId(ref)) {
    // A commit id means that commit, whatever a branch may be called.
    candidates = {{}};
    names = {ref};
  } else if (ref.size() >= 7 && IsHex(ref, ref.size())) {
    candidates.emplace_back();
    names.push_back(ref);
  }
  const absl::Status fetched = Fetch(remote, extra);
  RETURN_IF_ERROR(absl::IsNotFound(fetched) ? missing : fetched);
  if (git::IsObjectId(ref)) RETURN_IF_ERROR(Obtain(remote, ref));
  ASSIGN_OR_RETURN(const git::Repository repository, Open(remote.mirror));
  ASSIGN_OR_RETURN(const std::vector<std::string> commits, Commits(repository, names));
  if (commits.size() > 1 && !commits[0].empty() && !commits[1].empty()) {
    return absl::InvalidArgumentError(absl::StrCat(
        "\"", ref, "\" is both a branch and a tag; write ", names[0], " or ", names[1]));
  }
  for (size_t i = 0; i < commits.size(); ++i) {
    if (commits[i].empty()) continue;
    RETURN_IF_ERROR(Keep(remote.mirror, {commits[i]}));
    return Resolved{candidates[i].ref, commits[i]};
  }
  return missing;
}

absl::Status Mirrors::Obtain(const Remote& remote, const std::string& commit) {
  if (Keep(remote.mirror, {commit}).ok()) return absl::OkStatus();
  RETURN_IF_ERROR(Fetch(remote, ""));
  if (Keep(remote.mirror, {commit}).ok()) return absl::OkStatus();
  // No branch or tag leads to it, but most servers give a commit to whoever knows its id.
  const absl::Status fetched = Fetch(remote, commit);
  if (absl::IsNotFound(fetched)) {
    return absl::NotFoundError(
        absl::StrCat(remote.url, " does not have commit ", commit, "; has it been pushed?"));
  }
  RETURN_IF_ERROR(fetched);
  return Keep(remote.mirror, {commit});
}

absl::Status Mirrors::AddTags(v1::Checkout& checkout) {
  ASSIGN_OR_RETURN(const git::Repository repository, Open(checkout.mirror()));
  ASSIGN_OR_RETURN(const std::vector<std::string> lines,
                   repository.GitLines({"for-each-ref", "--merged=" + checkout.commit(),
                                        "--format=%(objecttype) %(objectname) %(refname:strip=2)",
                                        "refs/tags"}));
  std::vector<std::string> annotated;
  for (const std::string& line : lines) {
    const std::vector<std::string> words = absl::StrSplit(line, ' ');
    if (words.size() != 3 || !IsUtf8(line)) continue;
    v1::Tag& tag = *checkout.add_tags();
    tag.set_object_id(words[1]);
    tag.set_name(words[2]);
    if (words[0] == "tag") annotated.push_back(words[1]);
  }
  return Keep(checkout.mirror(), annotated);
}

absl::Status Mirrors::Import(const std::string& mirror, int pack_fd,
                             const std::vector<std::string>& tips,
                             const std::vector<std::string>& shallow) {
  ASSIGN_OR_RETURN(const git::Repository repository, Create(mirror));
  const auto lock = Lock(mirror);
  return repository.Import(pack_fd, tips, shallow);
}

absl::Status Mirrors::Keep(const std::string& mirror, const std::vector<std::string>& ids) {
  ASSIGN_OR_RETURN(const git::Repository repository, Open(mirror));
  ASSIGN_OR_RETURN(const bool kept, repository.Keeps(ids));
  if (kept) return absl::OkStatus();
  const auto lock = Lock(mirror);
  if (const absl::Status whole = repository.CheckWhole(ids); !whole.ok()) {
    return absl::NotFoundError(
        absl::StrCat("the server does not have this source: ", whole.message()));
  }
  return repository.Keep(ids);
}

}  // namespace buildml::server
