// The server's git mirrors: one for each repository, and one for each other URL that a pipeline
// names. Agents take their source from these, so they need no access to any remote.

#ifndef SERVER_STORAGE_GIT_MIRRORS_H_
#define SERVER_STORAGE_GIT_MIRRORS_H_

#include <atomic>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/functional/function_ref.h"
#include "absl/synchronization/mutex.h"
#include "buildml/v1/work.pb.h"
#include "common/base/keyed_lock.h"
#include "common/git/repository.h"
#include "server/storage/git/login.h"
#include "server/storage/git/mirror_use.h"
#include "server/storage/git/query_cache.h"
#include "server/storage/git/remote.h"

namespace buildml::server {

// Thread-safe. A call that reaches a remote blocks for one try, and a remote that may yet answer is
// kUnavailable. RemoteCalls gives such calls their workers and their retries.
class Mirrors {
 public:
  using Cancelled = std::function<bool()>;

  struct Remote {
    static Remote OfRepo(const v1::Repo& repo);
    static Remote OfUrl(const std::string& url);
    // A remote for a caller who may read only what is public. `refusal` is the advice in the error
    // if the repository turns out to be private.
    static Remote OfPublicUrl(const std::string& url, const std::string& refusal);
    // This remote, with `stop` as its `cancelled`.
    Remote Until(Cancelled stop) const;

    std::string mirror;
    std::string url;
    std::string default_branch;  // Empty: ask the remote.
    std::string login_of;        // The repository whose login is used, if any.
    std::string refusal;         // When set, no login at all is used.
    // Set for a fork's run: the repository whose hosts are the only ones that may be called.
    std::optional<v1::Repo> fork_of;
    // When set, what to call the remote's host in front of a run that may not learn its URL.
    std::string alias;
    // When set, polled during every call to the remote; true ends the call.
    Cancelled cancelled;
  };

  struct Resolved {
    std::string ref;  // Full; empty for a commit id.
    std::string commit;
  };

  // The login of `remote.login_of`, if it has one for the host of `url`. It may call a remote.
  using LoginSource =
      std::function<absl::StatusOr<GitLogin>(const Remote& remote, const std::string& url)>;
  // Copies a mirror to the bucket as it is now.
  using Copier = std::function<absl::Status(const std::string& mirror)>;
  // Commits, by full ref.
  using Refs = std::map<std::string, std::string>;

  explicit Mirrors(Path root, LoginSource logins = nullptr)
      : root_(std::move(root)), logins_(std::move(logins)) {}

  // Makes the folders, empties the scratch folder, and removes what a killed git left.
  absl::Status Init() const;
  // Has Keep, Import and WithLock copy the mirror before they return, so that the bucket has
  // whatever the database goes on to name. Call it before the mirrors are used.
  void CopyWith(Copier copier) { copier_ = std::move(copier); }

  static std::string MirrorOf(const std::string& repository);
  MirrorUse& use() { return use_; }
  // kNotFound if the mirror has never been created, or has been deleted.
  absl::StatusOr<git::Repository> Open(const std::string& mirror) const;
  // A scratch folder on the mirrors' disk.
  absl::StatusOr<TempDir> Scratch() const { return TempDir::Create(root_ / "scratch"); }

  // The login that `remote` has for `url`, which may be none.
  absl::StatusOr<GitLogin> LoginFor(const Remote& remote, const std::string& url) const;
  // "git ARGS" on the mirror of `remote`, with its login. `scratch` lasts as long as the command.
  absl::StatusOr<Command> GitFor(const Remote& remote, const std::vector<std::string>& args,
                                 const Path& scratch) const;
  // Calls `work` under the lock called `name`. Whatever writes to a mirror must hold the lock with
  // the mirror's name, which a fetch gives up if its remote is silent. `cancelled` may be null.
  absl::Status WithLock(const std::string& name, const Cancelled& cancelled,
                        const std::function<absl::Status()>& work);

  // The branch that the remote's HEAD names. `login` takes the place of the stored one.
  absl::StatusOr<std::string> DefaultBranch(const Remote& remote, const GitLogin* login = nullptr);
  // The remote's branches and tags.
  absl::StatusOr<Refs> ListRefs(const Remote& remote, const GitLogin* login = nullptr);
  // Fetches the remote's branches and tags, and `ref` if that is another full ref; kNotFound if the
  // remote lacks it.
  absl::Status Update(const Remote& remote, const std::string& ref = "");
  // Fetches, and finds what a branch, tag, full ref or commit id stands for now.
  absl::StatusOr<Resolved> Resolve(const Remote& remote, std::string ref);
  // Makes sure that the mirror has the commit and keeps it. Fetches only if it is missing.
  absl::Status Obtain(const Remote& remote, const std::string& commit);
  // Adds to `checkout` the tags that lead to its commit, and keeps them.
  absl::Status AddTags(v1::Checkout& checkout);
  absl::Status Import(const std::string& mirror, int pack_fd, const std::vector<std::string>& tips,
                      const std::vector<std::string>& shallow);
  // Protects objects from garbage collection. kNotFound unless they are here with their history.
  absl::Status Keep(const std::string& mirror, const std::vector<std::string>& ids);

  // Returns the answer of `ask`, from a bounded cache if the same `question` has been answered
  // since a branch, a tag or the depth of the history last changed. So the answer may depend on the
  // mirror's objects, branches and tags, but on no other ref. Errors are not cached.
  absl::StatusOr<std::string> Cached(
      const std::string& mirror, const std::string& question,
      absl::FunctionRef<absl::StatusOr<std::string>(const git::Repository&)> ask);

 private:
  struct State {
    // Rises at the end of a fetch or import that may have made the answers of Cached stale.
    std::atomic<int64_t> version = 0;
    std::atomic<int64_t> fetches_begun = 0;
    // A fetch gave up the lock, and the remote has not answered since.
    std::atomic<bool> is_remote_silent = false;
    // The times that the mirror's lock has been taken and given up, and how many of those writes
    // had ended when the last copy began.
    std::atomic<int64_t> writes_begun = 0;
    std::atomic<int64_t> writes_ended = 0;
    std::atomic<int64_t> writes_copied = -1;
    // The number of the last fetch that succeeded. The mirror's lock guards this member and those
    // below.
    int64_t last_good_fetch = 0;
    // A fingerprint of all that the answers of Cached depend on, at `version`. Empty if it is not
    // known.
    std::string fingerprint;
    // The shallow commits that were left after the last fetch that tried to deepen the history.
    std::vector<std::string> lasting_cuts;
  };

  State& StateOf(const std::string& mirror);
  // Calls `work`, which may change the mirror, under the mirror's lock.
  absl::Status Write(const std::string& mirror, const Cancelled& cancelled,
                     const std::function<absl::Status()>& work);
  absl::Status CopyIfWritten(const std::string& mirror);
  // Makes the answers of Cached stale if the mirror has changed. Must be called under the mirror's
  // lock after a fetch or import, however that ended.
  static void NoteWrite(const git::Repository& repository, State& state);
  absl::StatusOr<git::Repository> Create(const std::string& mirror) const;
  absl::StatusOr<Command> GitWithLogin(const Remote& remote, const GitLogin& login,
                                       const std::vector<std::string>& args,
                                       const Path& scratch) const;
  using Runner =
      absl::FunctionRef<absl::StatusOr<std::string>(const Command&, const Path& scratch)>;
  absl::StatusOr<std::string> Ask(const Remote& remote, const GitLogin* login,
                                  std::vector<std::string> args, Runner run);
  absl::StatusOr<std::string> AskWith(const Remote& remote, const GitLogin& login,
                                      const std::vector<std::string>& args, Runner run,
                                      bool& is_refused);
  bool IsLockWanted(const std::string& name);
  absl::Status FetchOnce(const Remote& remote, const std::string& extra, bool gives_way);
  absl::Status Fetch(const Remote& remote, const std::string& extra);

  const Path root_;
  const LoginSource logins_;
  Copier copier_;
  KeyedLock locks_;
  absl::Mutex states_mutex_;
  std::map<std::string, State> states_ ABSL_GUARDED_BY(states_mutex_);
  // The name of the lock that each call of WithLock wants or holds.
  std::multiset<std::string> wanted_locks_ ABSL_GUARDED_BY(states_mutex_);
  GitQueryCache query_cache_{MiB(8)};
  MirrorUse use_{root_};
};

}  // namespace buildml::server

#endif  // SERVER_STORAGE_GIT_MIRRORS_H_
