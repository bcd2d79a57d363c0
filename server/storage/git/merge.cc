#include "server/storage/git/merge.h"

#include <algorithm>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "server/storage/git/history.h"

namespace buildml::server {
namespace {

// The limits on a merge, since anyone may open a pull request and a small tree can name billions of
// files.
constexpr absl::Duration kMergeTimeout = absl::Minutes(2);
constexpr Bytes kLongestMergeOutput = MiB(1);
constexpr size_t kMostConflictsNamed = 5;
// Git's exit status for a flag that it does not know.
constexpr int kGitUsageError = 129;

// A git command that reads no settings of the machine or its user. Those could name merge drivers,
// change how renames are found, or sign the commit.
Command GitWithoutSettings(const git::Repository& repository, std::vector<std::string> args) {
  args.insert(args.begin(), {"-c", "core.attributesFile=/dev/null"});
  Command command = repository.GitCommand(args);
  command.env.insert({{"GIT_CONFIG_GLOBAL", "/dev/null"},
                      {"GIT_CONFIG_NOSYSTEM", "1"},
                      {"GIT_CONFIG_COUNT", "0"},
                      {"GIT_ATTR_NOSYSTEM", "1"}});
  return command;
}

absl::StatusOr<std::string> WriteMergedTree(const git::Repository& repository,
                                            const std::string& base, const std::string& head) {
  std::string printed;
  const ByteSink keep = [&printed](absl::string_view bytes) {
    if (std::ssize(printed) < kLongestMergeOutput.count()) absl::StrAppend(&printed, bytes);
    return absl::OkStatus();
  };
  const Command merge = GitWithoutSettings(
      repository, {"merge-tree", "--write-tree", "--name-only", "--no-messages", "-z", base, head});
  ASSIGN_OR_RETURN(const Output result, Run(merge, {.on_output = keep, .timeout = kMergeTimeout}));
  // git merge-tree prints the tree, and then the files that conflict.
  const std::vector<std::string> words = absl::StrSplit(printed, '\0', absl::SkipEmpty());
  if (result.exit_code <= 1 && !words.empty() && git::IsObjectId(words[0])) {
    if (result.exit_code == 0) return words[0];
    std::vector<std::string> files;
    for (size_t i = 1; i < words.size(); ++i) files.push_back(Shorten(words[i]));
    return absl::InvalidArgumentError(absl::StrCat("they conflict", files.empty() ? "" : " in ",
                                                   ListSome(files, kMostConflictsNamed)));
  }
  if (!FindMergeBase(repository, base, head)) {
    return absl::InvalidArgumentError("they have no history in common");
  }
  return absl::UnknownError(
      absl::StrCat("git merge-tree failed",
                   result.exit_code == kGitUsageError ? "; the server needs git 2.38 or newer" : "",
                   ": ", Shorten(result.err)));
}

// The time of the later of two commits, as git's variables take it.
absl::StatusOr<std::string> LaterCommitTime(const git::Repository& repository, const std::string& a,
                                            const std::string& b) {
  ASSIGN_OR_RETURN(const std::vector<std::string> lines,
                   repository.GitLines({"rev-list", "--timestamp", "--no-walk", a, b}));
  int64_t latest = 0;
  for (const std::string& line : lines) {
    int64_t seconds = 0;
    if (absl::SimpleAtoi(line.substr(0, line.find(' ')), &seconds)) {
      latest = std::max(latest, seconds);
    }
  }
  return absl::StrCat("@", latest, " +0000");
}

}  // namespace

absl::StatusOr<std::string> WriteMergeCommit(const git::Repository& repository,
                                             const std::string& base, const std::string& head) {
  ASSIGN_OR_RETURN(const std::string tree, WriteMergedTree(repository, base, head));
  ASSIGN_OR_RETURN(const std::string time, LaterCommitTime(repository, base, head));
  Command commit =
      GitWithoutSettings(repository, {"commit-tree", "-p", base, "-p", head, "-m",
                                      absl::StrCat("Merge ", head, " into ", base), tree});
  for (const std::string role : {"GIT_AUTHOR_", "GIT_COMMITTER_"}) {
    commit.env[role + "NAME"] = "buildml";
    commit.env[role + "EMAIL"] = "buildml@localhost";
    commit.env[role + "DATE"] = time;
  }
  ASSIGN_OR_RETURN(const std::string id, RunChecked(commit));
  return std::string(absl::StripAsciiWhitespace(id));
}

}  // namespace buildml::server
