#include "common/git/kept_history.h"

#include <algorithm>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "common/base/status.h"

namespace buildml::git {
namespace {

constexpr char kChainRef[] = "refs/buildml-kept";
constexpr size_t kRefsInLink = 256;
constexpr int kCommitsLeftUnfolded = 16;
// Git walks a history from its newest commits, so it seldom comes to a link with this date.
constexpr char kLinkAuthor[] = "buildml <buildml@localhost> 946684800 +0000";

struct ListedRef {
  std::string type;
  std::string id;
  std::string name;
};

// Newest first.
absl::StatusOr<std::vector<ListedRef>> ListRefsUnder(const Repository& repository,
                                                     const std::vector<std::string>& prefixes) {
  std::vector<std::string> args = {"for-each-ref", "--sort=-creatordate",
                                   "--format=%(objecttype) %(objectname) %(refname)"};
  args.insert(args.end(), prefixes.begin(), prefixes.end());
  ASSIGN_OR_RETURN(const std::vector<std::string> lines, repository.GitLines(args));
  std::vector<ListedRef> refs;
  for (const std::string& line : lines) {
    const std::vector<std::string> words = absl::StrSplit(line, ' ');
    if (words.size() == 3) refs.push_back({words[0], words[1], words[2]});
  }
  return refs;
}

absl::StatusOr<std::string> WriteObject(const Repository& repository,
                                        const std::vector<std::string>& args, std::string input) {
  ASSIGN_OR_RETURN(const std::string id, repository.Git(args, {.input = std::move(input)}));
  return std::string(absl::StripAsciiWhitespace(id));
}

// `previous` is empty for the chain's root, which keeps nothing.
absl::StatusOr<std::string> WriteLink(const Repository& repository, const std::string& previous,
                                      const KeptLink& link) {
  std::string commit = absl::StrCat("tree ", link.tree, "\n");
  if (!previous.empty()) absl::StrAppend(&commit, "parent ", previous, "\n");
  for (const std::string& id : link.commits) absl::StrAppend(&commit, "parent ", id, "\n");
  absl::StrAppend(&commit, "author ", kLinkAuthor, "\ncommitter ", kLinkAuthor, "\n\n",
                  absl::ToUnixMicros(link.time), "\n");
  return WriteObject(repository, {"hash-object", "-t", "commit", "-w", "--stdin"}, commit);
}

absl::StatusOr<std::string> WriteChainRoot(const Repository& repository) {
  ASSIGN_OR_RETURN(const std::string empty, WriteObject(repository, {"mktree"}, ""));
  return WriteLink(repository, "", {.time = absl::UnixEpoch(), .tree = empty});
}

// Empty if there is no chain.
absl::StatusOr<std::string> ChainTip(const Repository& repository) {
  ASSIGN_OR_RETURN(const std::vector<ListedRef> refs, ListRefsUnder(repository, {kChainRef}));
  return refs.empty() ? "" : refs.front().id;
}

}  // namespace

absl::StatusOr<size_t> FoldRefs(const Repository& repository, const FoldRule& rule,
                                absl::Time now) {
  ASSIGN_OR_RETURN(const std::vector<ListedRef> all,
                   ListRefsUnder(repository, {"refs/buildml/", "refs/other/"}));
  std::vector<ListedRef> refs;
  int commits = 0;
  for (const ListedRef& ref : all) {
    const bool is_new = ref.type == "commit" && ++commits <= kCommitsLeftUnfolded;
    if (is_new || ref.type == "tag" || (rule.is_in_use && rule.is_in_use(ref.name, ref.id))) {
      continue;
    }
    refs.push_back(ref);
  }
  if (refs.empty() || refs.size() < rule.at_least) return 0;
  ASSIGN_OR_RETURN(std::string tip, ChainTip(repository));
  if (tip.empty()) {
    ASSIGN_OR_RETURN(tip, WriteChainRoot(repository));
  }
  std::set<std::string> linked;
  std::string deletions;
  for (size_t start = 0; start < refs.size(); start += kRefsInLink) {
    KeptLink link = {.time = now};
    std::string entries;
    for (size_t i = start; i < std::min(start + kRefsInLink, refs.size()); ++i) {
      const auto& [type, id, name] = refs[i];
      absl::StrAppend(&deletions, "delete ", name, " ", id, "\n");
      if (!linked.insert(id).second) continue;
      if (type == "commit") {
        link.commits.push_back(id);
      } else {
        absl::StrAppend(&entries, type == "tree" ? "040000 " : "100644 ", type, " ", id, "\t", id,
                        "\n");
      }
    }
    ASSIGN_OR_RETURN(link.tree, WriteObject(repository, {"mktree"}, entries));
    ASSIGN_OR_RETURN(tip, WriteLink(repository, tip, link));
  }
  // The chain comes first, so that a crash leaves each object kept twice and none unkept.
  RETURN_IF_ERROR(SetKeptChain(repository, tip));
  RETURN_IF_ERROR(repository.Git({"update-ref", "--stdin"}, {.input = deletions}).status());
  return refs.size();
}

absl::StatusOr<std::vector<KeptLink>> ReadKeptLinks(const Repository& repository, int most) {
  std::vector<KeptLink> links;
  ASSIGN_OR_RETURN(const std::string tip, ChainTip(repository));
  if (tip.empty()) return links;
  ASSIGN_OR_RETURN(const std::vector<std::string> lines,
                   repository.GitLines({"rev-list", "--first-parent", "--format=%s %T %P",
                                        absl::StrCat("--max-count=", most), tip}));
  for (const std::string& line : lines) {
    const std::vector<std::string> words = absl::StrSplit(line, ' ', absl::SkipEmpty());
    // Skips the line that heads each commit, and the root.
    if (words.size() < 3) continue;
    int64_t micros = 0;
    if (!absl::SimpleAtoi(words[0], &micros)) {
      return absl::DataLossError(absl::StrCat(kChainRef, " has a commit that is not buildml's"));
    }
    links.push_back({absl::FromUnixMicros(micros), words[1], {words.begin() + 3, words.end()}});
  }
  return links;
}

absl::StatusOr<std::string> WriteKeptChain(const Repository& repository,
                                           const std::vector<KeptLink>& links) {
  ASSIGN_OR_RETURN(std::string tip, WriteChainRoot(repository));
  for (auto link = links.rbegin(); link != links.rend(); ++link) {
    ASSIGN_OR_RETURN(tip, WriteLink(repository, tip, *link));
  }
  return tip;
}

absl::Status SetKeptChain(const Repository& repository, const std::string& tip) {
  return repository.Git({"update-ref", kChainRef, tip}).status();
}

absl::StatusOr<std::vector<std::string>> ListKeptTrees(const Repository& repository) {
  ASSIGN_OR_RETURN(const std::vector<ListedRef> refs, ListRefsUnder(repository, {"refs/buildml/"}));
  ASSIGN_OR_RETURN(const std::vector<KeptLink> links, ReadKeptLinks(repository));
  std::set<std::string> trees;
  for (const ListedRef& ref : refs) {
    if (ref.type == "tree") trees.insert(ref.id);
  }
  for (const KeptLink& link : links) trees.insert(link.tree);
  return std::vector<std::string>(trees.begin(), trees.end());
}

}  // namespace buildml::git
