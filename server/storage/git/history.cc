#include "server/storage/git/history.h"

#include <algorithm>
#include <map>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "common/base/status.h"

namespace buildml::server {
namespace {

// Bounds the list of changed paths: anyone may open a pull request, and a small tree can name
// billions of files.
constexpr Bytes kLongestPathList = MiB(16);

}  // namespace

std::string MirroredRef(const std::string& ref) {
  return ref.starts_with("refs/heads/") || ref.starts_with("refs/tags/") ? ref
                                                                         : "refs/other/" + ref;
}

absl::StatusOr<std::vector<std::string>> FindCommits(const git::Repository& repository,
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
    absl::StrAppend(&input, name.starts_with("refs/") ? ids[name] : name, "^{commit}\n");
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

absl::StatusOr<bool> IsInHistory(const git::Repository& repository, const std::string& commit,
                                 const std::string& tip) {
  if (commit == tip) return true;
  ASSIGN_OR_RETURN(const Output answer,
                   Run(repository.GitCommand({"merge-base", "--is-ancestor", commit, tip})));
  if (answer.exit_code > 1) return absl::UnknownError(answer.err);
  return answer.exit_code == 0;
}

absl::StatusOr<bool> IsOnMainLine(const git::Repository& repository, const std::string& commit,
                                  const std::string& tip) {
  ASSIGN_OR_RETURN(
      const std::vector<std::string> line,
      repository.GitLines({"rev-list", "--first-parent", tip, "--not", commit + "^@"}));
  return std::ranges::find(line, commit) != line.end();
}

std::optional<std::string> FindMergeBase(const git::Repository& repository, const std::string& a,
                                         const std::string& b) {
  const absl::StatusOr<std::string> base = repository.Git({"merge-base", a, b});
  if (!base.ok()) return std::nullopt;
  return std::string(absl::StripAsciiWhitespace(*base));
}

std::optional<std::vector<std::string>> DifferingPaths(const git::Repository& repository,
                                                       const std::string& from,
                                                       const std::string& to) {
  std::string list;
  const ByteSink keep = [&list](absl::string_view bytes) {
    absl::StrAppend(&list, bytes);
    return std::ssize(list) > kLongestPathList.count() ? absl::OutOfRangeError("too many paths")
                                                       : absl::OkStatus();
  };
  const absl::StatusOr<std::string> listed =
      repository.Git({"diff-tree", "-r", "-z", "--name-only", "--no-renames", from, to},
                     {.on_output = keep, .timeout = absl::Minutes(1)});
  if (!listed.ok()) return std::nullopt;
  return std::vector<std::string>(absl::StrSplit(list, '\0', absl::SkipEmpty()));
}

}  // namespace buildml::server
