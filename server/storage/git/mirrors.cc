#include "server/storage/git/mirrors.h"

#include <algorithm>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/base/clock.h"
#include "common/base/digest.h"
#include "common/base/log.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/git/bounded.h"
#include "server/storage/git/curl_trace.h"
#include "server/storage/git/fetch_failure.h"
#include "server/storage/git/history.h"
#include "server/storage/git/redirects.h"
#include "server/storage/git/stall.h"

namespace buildml::server {
namespace {

constexpr size_t kMirrorNameLength = 32;
constexpr absl::Duration kStallLimit = absl::Minutes(2);
constexpr absl::Duration kListTimeout = absl::Seconds(45);
// How long a fetch that has heard nothing may keep other writers from the mirror.
constexpr absl::Duration kSilentFetchTurn = absl::Seconds(2);

// Deletes the partial packs that a killed git leaves, which no later fetch uses.
void RemoveUnfinishedPacks(const Path& mirror) {
  std::error_code error;
  for (std::filesystem::directory_iterator entry(mirror / "objects/pack", error), end;
       !error && entry != end; entry.increment(error)) {
    if (!entry->path().filename().string().starts_with("tmp_pack_")) continue;
    RemoveTree(entry->path()).IgnoreError();
  }
}

// Deletes what a killed git left in the mirrors, such as lock files, which would block writes for
// ever. No ref's name can end in ".lock".
absl::Status RemoveLeftovers(const Path& root) {
  namespace fs = std::filesystem;
  std::vector<Path> locks;
  std::error_code error;
  for (fs::recursive_directory_iterator entry(root, error), end; !error && entry != end;
       entry.increment(error)) {
    const Path& path = entry->path();
    if (entry.depth() == 0) RemoveUnfinishedPacks(path);
    const bool holds_objects = entry.depth() == 2 && path.parent_path().filename() == "objects";
    if (holds_objects && path.filename() != "info") entry.disable_recursion_pending();
    const bool is_half_packed = entry.depth() == 1 && path.filename() == "packed-refs.new";
    if (path.extension() == ".lock" || is_half_packed) locks.push_back(path);
  }
  if (error) LogWarning("cannot look for stale locks in ", root.string(), ": ", error.message());
  for (const Path& lock : locks) RETURN_IF_ERROR(RemoveTree(lock));
  return absl::OkStatus();
}

std::string RefspecOf(const std::string& ref) {
  return ref.empty() || MirroredRef(ref) == ref ? ""
                                                : absl::StrCat("+", ref, ":", MirroredRef(ref));
}

// A hash of the mirror's branches, tags and shallow commits. It walks no history.
absl::StatusOr<std::string> Fingerprint(const git::Repository& repository) {
  ASSIGN_OR_RETURN(const std::vector<std::string> shallow, repository.Shallow());
  ASSIGN_OR_RETURN(const std::string refs,
                   repository.Git({"for-each-ref", "--format=%(objectname) %(refname)",
                                   "refs/heads", "refs/tags"}));
  Sha256 hash;
  hash.UpdateField(absl::StrJoin(shallow, " "));
  hash.UpdateField(refs);
  return hash.Finish();
}

// `extra` is one more refspec, or empty.
std::vector<std::string> FetchArguments(const std::string& url, bool is_shallow,
                                        const std::string& extra) {
  std::vector<std::string> args = {"fetch",
                                   "--progress",
                                   "--prune",
                                   "--no-write-fetch-head",
                                   "--write-commit-graph",  // To find a commit's tags quickly.
                                   "--no-recurse-submodules",
                                   is_shallow ? "--unshallow" : "--update-shallow",
                                   "--",
                                   url,
                                   "+refs/heads/*:refs/heads/*",
                                   "+refs/tags/*:refs/tags/*"};
  if (!extra.empty()) args.push_back(extra);
  return args;
}

}  // namespace

Mirrors::Remote Mirrors::Remote::OfRepo(const v1::Repo& repo) {
  return {MirrorOf(repo.name()), repo.url(), repo.default_branch(), repo.name()};
}

Mirrors::Remote Mirrors::Remote::OfUrl(const std::string& url) {
  return {MirrorOf("url " + url), url};
}

Mirrors::Remote Mirrors::Remote::OfPublicUrl(const std::string& url, const std::string& refusal) {
  // An SSH URL becomes an HTTPS one, since SSH needs a key even for a public repository.
  const std::string host = UrlHost(url);
  const std::string open =
      UrlScheme(url) == "ssh" ? SpellLike("https://" + host.substr(0, host.find(':')), url) : url;
  return {.mirror = MirrorOf("public " + open), .url = open, .refusal = refusal};
}

Mirrors::Remote Mirrors::Remote::Until(Cancelled stop) const {
  Remote copy = *this;
  copy.cancelled = std::move(stop);
  return copy;
}

absl::Status Mirrors::Init() const {
  RETURN_IF_ERROR(RemoveTree(root_ / "scratch"));
  RETURN_IF_ERROR(MakeDirectories(root_ / "scratch"));
  return RemoveLeftovers(root_);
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

Mirrors::State& Mirrors::StateOf(const std::string& mirror) {
  const absl::MutexLock lock(&states_mutex_);
  return states_[mirror];
}

absl::Status Mirrors::WithLock(const std::string& name, const Cancelled& cancelled,
                               const std::function<absl::Status()>& work) {
  absl::ReleasableMutexLock lock(&states_mutex_);
  absl::Cleanup forget = [this, wanted = wanted_locks_.insert(name)] {
    const absl::MutexLock again(&states_mutex_);
    wanted_locks_.erase(wanted);
  };
  lock.Release();
  const Cancelled stop = [&cancelled] { return cancelled && cancelled(); };
  if (!IsHex(name, kMirrorNameLength)) return locks_.With(name, stop, work);
  RETURN_IF_ERROR(Write(name, stop, work));
  std::move(forget).Invoke();
  return CopyIfWritten(name);
}

absl::Status Mirrors::Write(const std::string& mirror, const Cancelled& cancelled,
                            const std::function<absl::Status()>& work) {
  State& state = StateOf(mirror);
  return locks_.With(mirror, cancelled, [&] {
    ++state.writes_begun;
    const absl::Cleanup count = [&state] { ++state.writes_ended; };
    return work();
  });
}

absl::Status Mirrors::CopyIfWritten(const std::string& mirror) {
  if (copier_ == nullptr) return absl::OkStatus();
  State& state = StateOf(mirror);
  const int64_t ended = state.writes_ended;
  if (state.writes_copied == state.writes_begun) return absl::OkStatus();
  RETURN_IF_ERROR(copier_(mirror));
  // A write that overlapped the copy keeps `writes_begun` above this.
  state.writes_copied = ended;
  return absl::OkStatus();
}

bool Mirrors::IsLockWanted(const std::string& name) {
  const absl::MutexLock lock(&states_mutex_);
  return wanted_locks_.contains(name);
}

// Most fetches bring nothing, and the cached answers then stay valid.
void Mirrors::NoteWrite(const git::Repository& repository, State& state) {
  std::string fingerprint = Fingerprint(repository).value_or("");
  if (!fingerprint.empty() && fingerprint == state.fingerprint) return;
  ++state.version;
  state.fingerprint = std::move(fingerprint);
  // Packs the refs, since every fetch reads them all several times, which is slow while each is a
  // file.
  if (const auto packed = repository.Git({"pack-refs", "--all"}); !packed.ok()) {
    LogWarning("cannot pack a mirror's refs: ", packed.status().message());
  }
}

absl::StatusOr<GitLogin> Mirrors::LoginFor(const Remote& remote, const std::string& url) const {
  if (!logins_ || remote.login_of.empty()) return GitLogin();
  return logins_(remote, url);
}

absl::StatusOr<Command> Mirrors::GitFor(const Remote& remote, const std::vector<std::string>& args,
                                        const Path& scratch) const {
  ASSIGN_OR_RETURN(const GitLogin login, LoginFor(remote, remote.url));
  return GitWithLogin(remote, login, args, scratch);
}

absl::StatusOr<Command> Mirrors::GitWithLogin(const Remote& remote, const GitLogin& login,
                                              const std::vector<std::string>& args,
                                              const Path& scratch) const {
  ASSIGN_OR_RETURN(const git::Repository repository, Create(remote.mirror));
  Command command = repository.GitCommand(args);
  if (remote.refusal.empty()) {
    RETURN_IF_ERROR(UseLogin(login, remote.url, scratch, root_ / "known_hosts", command));
  } else {
    UseNoLogin(scratch, command);
  }
  return command;
}

// Runs a git command that talks to the remote.
absl::StatusOr<std::string> Mirrors::Ask(const Remote& remote, const GitLogin* login,
                                         std::vector<std::string> args, Runner run) {
  ASSIGN_OR_RETURN(const GitLogin used, login == nullptr ? LoginFor(remote, remote.url) : *login);
  if (remote.fork_of) {
    // Git cannot limit the hosts that a redirect leads to, so the redirects are followed and
    // checked here, and git gets the final URL.
    ASSIGN_OR_RETURN(const std::string url, RedirectedUrl(remote));
    std::ranges::replace(args, remote.url, url);
    args.insert(args.begin(), {"-c", "http.followRedirects=false"});
  }
  bool is_refused = false;
  absl::StatusOr<std::string> out = AskWith(remote, used, args, run, is_refused);
  if (!is_refused || !used.renew) return out;
  ASSIGN_OR_RETURN(const GitLogin renewed, used.renew());
  return AskWith(remote, renewed, args, run, is_refused);
}

absl::StatusOr<std::string> Mirrors::AskWith(const Remote& remote, const GitLogin& login,
                                             const std::vector<std::string>& args, Runner run,
                                             bool& is_refused) {
  ASSIGN_OR_RETURN(const TempDir scratch, Scratch());
  ASSIGN_OR_RETURN(Command command, GitWithLogin(remote, login, args, scratch.path()));
  TraceHeaders(scratch.path(), command);
  absl::StatusOr<std::string> out = run(command, scratch.path());
  const absl::Status& status = out.status();
  if (out.ok() || absl::IsCancelled(status) || absl::IsOutOfRange(status) ||
      absl::IsAborted(status)) {
    return out;
  }
  const std::string said = WithoutToken(login, status.message());
  is_refused = WasTurnedAway(remote.url, said);
  return WithTracedPause(FetchFailure(remote, login, said), scratch.path());
}

absl::StatusOr<std::string> Mirrors::DefaultBranch(const Remote& remote, const GitLogin* login) {
  const auto run = [&remote](const Command& git, const Path&) {
    return git::RunBounded(git, {.timeout = kListTimeout, .cancelled = remote.cancelled});
  };
  ASSIGN_OR_RETURN(const std::string out,
                   Ask(remote, login, {"ls-remote", "--symref", "--", remote.url, "HEAD"}, run));
  absl::string_view line = out;  // "ref: refs/heads/NAME\tHEAD"
  if (!absl::ConsumePrefix(&line, "ref: refs/heads/")) return "";
  return std::string(line.substr(0, line.find('\t')));
}

absl::StatusOr<Mirrors::Refs> Mirrors::ListRefs(const Remote& remote, const GitLogin* login) {
  const auto run = [&remote](const Command& git, const Path&) {
    return git::RunBounded(git, {.timeout = kListTimeout, .cancelled = remote.cancelled});
  };
  ASSIGN_OR_RETURN(const std::string out,
                   Ask(remote, login, {"ls-remote", "--heads", "--tags", "--", remote.url}, run));
  Refs refs;
  for (const absl::string_view line : absl::StrSplit(out, '\n', absl::SkipEmpty())) {
    // An annotated tag is followed by its commit, as "NAME^{}".
    const std::pair<std::string, absl::string_view> words = absl::StrSplit(line, '\t');
    const std::string ref(absl::StripSuffix(words.second, "^{}"));
    if (git::IsObjectId(words.first) && CheckRefName(ref).ok()) refs[ref] = words.first;
  }
  return refs;
}

absl::Status Mirrors::Update(const Remote& remote, const std::string& ref) {
  return Fetch(remote, RefspecOf(ref));
}

// With `gives_way`, the result is kAborted if the remote is silent while another writer waits.
absl::Status Mirrors::FetchOnce(const Remote& remote, const std::string& extra, bool gives_way) {
  ASSIGN_OR_RETURN(const git::Repository repository, Create(remote.mirror));
  use_.NoteFetched(remote.mirror, extra);
  State& state = StateOf(remote.mirror);
  const int64_t begun_before = state.fetches_begun;
  const auto cancelled = [&remote] { return remote.cancelled && remote.cancelled(); };
  // The login comes before the lock, since a GitHub App's may have to wait for GitHub.
  ASSIGN_OR_RETURN(const GitLogin login, LoginFor(remote, remote.url));
  return Write(remote.mirror, cancelled, [&]() -> absl::Status {
    if (gives_way && state.is_remote_silent) return absl::AbortedError("the remote is silent");
    // Skips the fetch if another one began after this call did, and succeeded.
    if (extra.empty() && state.last_good_fetch > begun_before) return absl::OkStatus();
    const int64_t number = ++state.fetches_begun;
    // Deepens a shallow mirror, which a working tree sent from a shallow clone can leave. The
    // remote cannot deepen a submodule's commits, so cuts that survived a try are not tried again.
    ASSIGN_OR_RETURN(const std::vector<std::string> shallow, repository.Shallow());
    const bool deepens = !shallow.empty() && shallow != state.lasting_cuts;
    const auto run = [&](const Command& git, const Path& scratch) -> absl::StatusOr<std::string> {
      const auto is_in_the_way = [&, turn_ends = SteadyNow() + kSilentFetchTurn] {
        return gives_way && SteadyNow() > turn_ends && IsLockWanted(remote.mirror);
      };
      RETURN_IF_ERROR(RunUnlessStalled(git, kStallLimit, scratch, cancelled, is_in_the_way));
      return "";
    };
    absl::Status fetched =
        Ask(remote, &login, FetchArguments(remote.url, deepens, extra), run).status();
    NoteWrite(repository, state);
    if (!fetched.ok()) {
      if (absl::IsAborted(fetched)) state.is_remote_silent = true;
      RemoveUnfinishedPacks(repository.git_dir());
      return fetched;
    }
    state.last_good_fetch = number;
    // Remembers the cuts that are left, except for a local folder, which may itself be a shallow
    // clone that is deepened later.
    if (deepens && !IsLocalUrl(remote.url)) {
      ASSIGN_OR_RETURN(state.lasting_cuts, repository.Shallow());
    }
    return absl::OkStatus();
  });
}

// `extra` is one more refspec, or empty.
absl::Status Mirrors::Fetch(const Remote& remote, const std::string& extra) {
  State& state = StateOf(remote.mirror);
  if (!state.is_remote_silent) {
    absl::Status fetched = FetchOnce(remote, extra, /*gives_way=*/true);
    if (!absl::IsAborted(fetched)) return fetched;
  }
  // Waits for the remote without the mirror's lock, and fetches only once it has answered.
  RETURN_IF_ERROR(DefaultBranch(remote).status());
  state.is_remote_silent = false;
  return FetchOnce(remote, extra, /*gives_way=*/false);
}

absl::StatusOr<Mirrors::Resolved> Mirrors::Resolve(const Remote& remote, std::string ref) {
  if (ref.empty() || ref == "HEAD") {
    std::string branch = remote.default_branch;
    if (branch.empty()) {
      ASSIGN_OR_RETURN(branch, DefaultBranch(remote));
    }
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
    names = {MirroredRef(ref)};
    extra = RefspecOf(ref);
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
  ASSIGN_OR_RETURN(const std::vector<std::string> commits, FindCommits(repository, names));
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
  const auto walk = [&checkout](const git::Repository& repository) {
    return repository.Git({"for-each-ref", "--merged=" + checkout.commit(),
                           "--format=%(objecttype) %(objectname) %(refname:strip=2)", "refs/tags"});
  };
  ASSIGN_OR_RETURN(const std::string lines,
                   Cached(checkout.mirror(), "tags " + checkout.commit(), walk));
  std::vector<std::string> annotated;
  for (const absl::string_view line : absl::StrSplit(lines, '\n', absl::SkipEmpty())) {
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
  use_.NoteKept(mirror, tips);
  return WithLock(mirror, nullptr, [&] {
    absl::Status imported = repository.Import(pack_fd, tips, shallow);
    NoteWrite(repository, StateOf(mirror));
    return imported;
  });
}

absl::Status Mirrors::Keep(const std::string& mirror, const std::vector<std::string>& ids) {
  ASSIGN_OR_RETURN(const git::Repository repository, Open(mirror));
  use_.NoteKept(mirror, ids);
  ASSIGN_OR_RETURN(const bool kept, repository.Keeps(ids));
  // Whoever kept them may still be copying them.
  if (kept) return CopyIfWritten(mirror);
  return WithLock(mirror, nullptr, [&] {
    if (const absl::Status whole = repository.CheckWhole(ids); !whole.ok()) {
      return absl::NotFoundError(
          absl::StrCat("the server does not have this source: ", whole.message()));
    }
    return repository.Keep(ids);
  });
}

absl::StatusOr<std::string> Mirrors::Cached(
    const std::string& mirror, const std::string& question,
    absl::FunctionRef<absl::StatusOr<std::string>(const git::Repository&)> ask) {
  ASSIGN_OR_RETURN(const git::Repository repository, Open(mirror));
  // The version is read before `ask` runs, so an answer that a concurrent write makes stale is
  // cached under the old version.
  const std::string key = absl::StrCat(mirror, " ", StateOf(mirror).version.load(), " ", question);
  if (std::optional<std::string> known = query_cache_.Find(key)) return *std::move(known);
  ASSIGN_OR_RETURN(std::string answer, ask(repository));
  query_cache_.Remember(key, answer);
  return answer;
}

}  // namespace buildml::server
