#include "client/tree/snapshot.h"

#include <algorithm>
#include <map>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "client/terminal/interrupt.h"
#include "common/base/paths.h"
#include "common/base/status.h"
#include "common/base/text.h"

namespace buildml::client {
namespace {

namespace fs = std::filesystem;
using Strings = std::vector<std::string>;

// Runs git on the user's files, with the index and the new objects kept in a scratch folder.
class WorkTree {
 public:
  WorkTree(Path top, const Path& git_dir, const Path& scratch)
      : top_(std::move(top)), repository_(git_dir, Environment(top_, scratch)) {}

  const Path& top() const { return top_; }

  // What git prints, without the last line feed.
  absl::StatusOr<std::string> Git(const Strings& args, const std::string& input = "") const {
    ASSIGN_OR_RETURN(std::string out, RunChecked(GitCommand(args), Options(input)));
    if (absl::EndsWith(out, "\n")) out.pop_back();
    return out;
  }

  absl::StatusOr<Strings> List(const Strings& args, char separator = '\n') const {
    ASSIGN_OR_RETURN(const std::string out, Git(args));
    return Strings(absl::StrSplit(out, separator, absl::SkipEmpty()));
  }

  // For the commands whose status 1 means "there is none": that gives an empty text.
  absl::StatusOr<std::string> Find(const Strings& args) const {
    ASSIGN_OR_RETURN(const Output output, Run(GitCommand(args), Options("")));
    if (output.exit_code > 1) return absl::UnknownError(absl::StripAsciiWhitespace(output.err));
    return std::string(absl::StripAsciiWhitespace(output.out));
  }

 private:
  static std::map<std::string, std::string> Environment(const Path& top, const Path& scratch) {
    std::map<std::string, std::string> env = {{"GIT_WORK_TREE", top},
                                              {"GIT_INDEX_FILE", scratch / "index"},
                                              {"GIT_OBJECT_DIRECTORY", scratch / "objects"},
                                              {"GIT_OPTIONAL_LOCKS", "0"}};
    for (const std::string role : {"GIT_AUTHOR", "GIT_COMMITTER"}) {
      env[role + "_NAME"] = "buildml";
      env[role + "_EMAIL"] = "buildml@localhost";
      env[role + "_DATE"] = "2000-01-01T00:00:00+0000";
    }
    return env;
  }

  static RunOptions Options(const std::string& input) {
    return {.input = input, .timeout = absl::Hours(2), .cancelled = Interrupted};
  }

  Command GitCommand(const Strings& args) const {
    Strings full;
    // The user's settings would write into their repository, refuse files, or vary the commit.
    for (const char* setting : {"core.splitIndex=false", "core.fsmonitor=false", "core.fsync=none",
                                "core.safecrlf=false", "i18n.commitEncoding=UTF-8"}) {
      full.insert(full.end(), {"-c", setting});
    }
    full.insert(full.end(), args.begin(), args.end());
    Command command = repository_.GitCommand(full);
    command.directory = top_;
    return command;
  }

  Path top_;
  git::Repository repository_;
};

// An empty repository to stand behind a folder that has none.
absl::StatusOr<GitFolders> MakeStandIn(const Path& top, const Path& home, const Path& scratch) {
  std::error_code error;
  if (!top.has_relative_path() || fs::equivalent(top, home, error)) {
    return absl::InvalidArgumentError(
        absl::StrCat("the pipeline is in no git repository, so all of ", top.string(),
                     " would be sent; move it to its project's folder and run it from there"));
  }
  const git::Repository stand_in(scratch / "git", {{"GIT_WORK_TREE", top}});
  RETURN_IF_ERROR(
      stand_in.Git({"init", "--quiet", "--template=", "--object-format=sha1"}).status());
  return GitFolders{.own = stand_in.git_dir(), .common = stand_in.git_dir()};
}

// Starts the scratch index and objects from the user's.
absl::Status Borrow(const GitFolders& git, const Path& scratch) {
  RETURN_IF_ERROR(MakeDirectories(scratch / "objects/info"));
  RETURN_IF_ERROR(MakeDirectories(scratch / "objects/pack"));
  RETURN_IF_ERROR(
      WriteFile(scratch / "objects/info/alternates", (git.common / "objects").string() + "\n"));
  const Path index = git.own / "index";
  if (!Exists(index)) return absl::OkStatus();
  // The copy keeps its time, by which git knows which files may have changed in the same instant.
  std::error_code error;
  const fs::file_time_type time = fs::last_write_time(index, error);
  if (!error) fs::copy_file(index, scratch / "index", error);
  if (!error) fs::last_write_time(scratch / "index", time, error);
  if (!error) return absl::OkStatus();
  return absl::InternalError(absl::StrCat("cannot copy ", index.string(), ": ", error.message()));
}

absl::Status RequireSha1(const WorkTree& work) {
  ASSIGN_OR_RETURN(const std::string format, work.Git({"rev-parse", "--show-object-format"}));
  if (format == "sha1") return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat(work.top().string(),
                   " is a SHA-256 git repository; buildml works only with SHA-1 repositories"));
}

absl::Status ReadHead(const WorkTree& work, v1::WorkingTree& tree) {
  ASSIGN_OR_RETURN(const std::string ref, work.Find({"symbolic-ref", "--quiet", "HEAD"}));
  tree.set_ref(Printable(ref));
  ASSIGN_OR_RETURN(*tree.mutable_commit(), work.Find({"rev-parse", "--quiet", "--verify", "HEAD"}));
  if (tree.commit().empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(
      const Strings tags,
      work.List({"for-each-ref", "--merged", tree.commit(),
                 "--format=%(refname:strip=2) %(objectname) %(*objectname)", "refs/tags"}));
  for (const std::string& line : tags) {
    if (!IsUtf8(line)) continue;
    const Strings fields = absl::StrSplit(line, ' ', absl::SkipEmpty());
    v1::Tag& tag = *tree.add_tags();
    tag.set_name(fields.at(0));
    tag.set_object_id(fields.at(1));
    if (fields.back() == tree.commit()) tree.add_head_tags(tag.name());
  }
  return absl::OkStatus();
}

absl::Status ReadRemotes(const WorkTree& work, Snapshot& snapshot) {
  snapshot.tree.set_origin_url(Printable(work.top().string()));
  ASSIGN_OR_RETURN(const Strings names, work.List({"remote"}));
  for (const std::string& name : names) {
    ASSIGN_OR_RETURN(const Strings urls, work.List({"ls-remote", "--get-url", "--", name}));
    if (urls.empty() || urls[0] == name) continue;  // It has no URL.
    const std::string& url = urls[0];
    snapshot.remote_urls.push_back(Printable(url.starts_with('.')
                                                 ? (work.top() / url).lexically_normal().string()
                                                 : WithoutCredentials(url)));
    if (name == "origin") snapshot.tree.set_origin_url(snapshot.remote_urls.back());
  }
  return absl::OkStatus();
}

// Brings the scratch index up to date with the files, and gives its tree's id.
absl::StatusOr<std::string> WriteTree(const WorkTree& work, const std::string& pipeline,
                                      Snapshot& snapshot) {
  RETURN_IF_ERROR(work.Git({"add", "--update"}).status());
  ASSIGN_OR_RETURN(const Strings untracked,
                   work.List({"ls-files", "-z", "--others", "--exclude-standard"}, '\0'));
  std::error_code error;
  const Path scratch = fs::canonical(snapshot.scratch.path(), error);
  std::string added = pipeline + '\0';
  Strings repositories;
  for (const std::string& path : untracked) {
    if (!error && IsAtOrUnder((work.top() / path).string(), scratch.string())) continue;
    if (path.back() == '/') {
      repositories.push_back(path);
    } else {
      added += path + '\0';
    }
  }
  if (!repositories.empty()) {
    snapshot.warnings.push_back(
        absl::StrCat("untracked git repositories are not sent: ", ListSome(repositories, 5)));
  }
  // --remove is for a file that has gone since it was listed.
  RETURN_IF_ERROR(
      work.Git({"update-index", "--add", "--remove", "--replace", "-z", "--stdin"}, added)
          .status());
  return work.Git({"write-tree"});
}

absl::Status CommitChanges(const WorkTree& work, const std::string& files, v1::WorkingTree& tree) {
  Strings args = {"commit-tree", "--no-gpg-sign", "-m", "Uncommitted changes", files};
  if (!tree.commit().empty()) {
    ASSIGN_OR_RETURN(const std::string committed,
                     work.Git({"rev-parse", "--verify", tree.commit() + "^{tree}"}));
    if (committed == files) return absl::OkStatus();
    args.insert(args.end(), {"-p", tree.commit()});
  }
  ASSIGN_OR_RETURN(*tree.mutable_snapshot(), work.Git(args));
  return absl::OkStatus();
}

absl::Status WarnOfSubmodules(const WorkTree& work, Snapshot& snapshot) {
  if (!Exists(work.top() / ".gitmodules")) return absl::OkStatus();
  // The index now matches every file, so whatever still differs is inside a submodule.
  ASSIGN_OR_RETURN(
      const Strings changed,
      work.List({"diff-files", "-z", "--name-only", "--ignore-submodules=none"}, '\0'));
  if (!changed.empty()) {
    snapshot.warnings.push_back(
        absl::StrCat("changes inside submodules are not sent: ", ListSome(changed, 5)));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Snapshot> Snapshot::Take(const PipelineFile& file, const Path& home) {
  ASSIGN_OR_RETURN(TempDir folder, TempDir::Create());
  std::error_code error;
  const Path scratch = fs::absolute(folder.path(), error);
  ASSIGN_OR_RETURN(const GitFolders git,
                   file.git ? *file.git : MakeStandIn(file.top, home, scratch));
  RETURN_IF_ERROR(Borrow(git, scratch));
  const WorkTree work(file.top, git.own, scratch);
  RETURN_IF_ERROR(RequireSha1(work));

  Snapshot snapshot = {
      .scratch = std::move(folder),
      .objects = git::Repository(git.common, {{"GIT_OBJECT_DIRECTORY", scratch / "objects"}})};
  if (file.git) RETURN_IF_ERROR(ReadHead(work, snapshot.tree));
  RETURN_IF_ERROR(ReadRemotes(work, snapshot));
  ASSIGN_OR_RETURN(const std::string files, WriteTree(work, file.path, snapshot));
  RETURN_IF_ERROR(CommitChanges(work, files, snapshot.tree));
  RETURN_IF_ERROR(WarnOfSubmodules(work, snapshot));
  return snapshot;
}

std::vector<std::string> Snapshot::Tips() const {
  std::set<std::string> tips = {tree.commit(), tree.snapshot()};
  for (const v1::Tag& tag : tree.tags()) tips.insert(tag.object_id());
  tips.erase("");
  return {tips.begin(), tips.end()};
}

std::string WithoutCredentials(const std::string& url) {
  const size_t scheme_end = url.find("://");
  if (scheme_end == std::string::npos) return url;
  const std::string scheme = url.substr(0, scheme_end + 3);
  std::string rest = url.substr(scheme.size());
  std::string user;
  if (const size_t at = rest.rfind('@', rest.find('/')); at != std::string::npos) {
    // Over ssh the user is part of the address. Elsewhere it may be a token.
    if (absl::StrContains(scheme, "ssh")) user = rest.substr(0, std::min(rest.find(':'), at)) + "@";
    rest.erase(0, at + 1);
  }
  return absl::StrCat(scheme, user, rest.substr(0, rest.find('?')));
}

}  // namespace buildml::client
