#include "common/git/scratch_index.h"

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "common/base/status.h"
#include "common/git/bounded.h"

namespace buildml::git {

absl::StatusOr<ScratchIndex> ScratchIndex::Create(const Path& objects, const Path& scratch,
                                                  const std::vector<TreeEntry>& entries) {
  // The paths are made absolute, because git runs in another working folder.
  std::error_code error;
  ASSIGN_OR_RETURN(TempDir folder, TempDir::Create(std::filesystem::absolute(scratch, error)));
  for (const char* part : {"refs", "info", "empty"}) {
    RETURN_IF_ERROR(MakeDirectories(folder.path() / part));
  }
  RETURN_IF_ERROR(WriteFile(folder.path() / "HEAD", "ref: refs/heads/main\n"));
  ScratchIndex index(std::move(folder), std::filesystem::absolute(objects, error));
  std::string input;
  for (const TreeEntry& entry : entries) {
    absl::StrAppend(&input, entry.mode, " ", entry.id, "\t", entry.path);
    input += '\0';
  }
  RETURN_IF_ERROR(
      index.Git({"-c", "core.fsync=none", "update-index", "-z", "--index-info"}, input).status());
  return index;
}

Command ScratchIndex::GitCommand(std::vector<std::string> args, const Path& work_tree) const {
  args.insert(args.begin(), {"-c", "checkout.workers=0"});
  Command command = Repository(folder_.path(), {{"GIT_OBJECT_DIRECTORY", objects_},
                                                {"GIT_WORK_TREE", work_tree},
                                                {"GIT_CONFIG_NOSYSTEM", "1"},
                                                {"GIT_ATTR_NOSYSTEM", "1"}})
                        .GitCommand(args);
  command.inherit_env = false;
  command.directory = work_tree;
  return command;
}

absl::StatusOr<std::string> ScratchIndex::Git(const std::vector<std::string>& args,
                                              const std::string& input) const {
  return RunBounded(GitCommand(args, folder_.path() / "empty"),
                    {.input = input, .timeout = absl::Minutes(2)});
}

absl::StatusOr<std::string> ScratchIndex::WriteTree() const {
  ASSIGN_OR_RETURN(const std::string id, Git({"write-tree"}));
  return std::string(absl::StripAsciiWhitespace(id));
}

absl::Status ScratchIndex::CheckOut(const std::vector<std::string>& paths, const Path& folder,
                                    const std::function<bool()>& cancelled) const {
  return RunChecked(
             GitCommand({"checkout-index", "--force", "-z", "--stdin"}, folder),
             {.input = NulTerminated(paths), .timeout = absl::Hours(2), .cancelled = cancelled})
      .status();
}

absl::Status ScratchIndex::DisableConversions() const {
  return WriteFile(folder_.path() / "info/attributes",
                   "* -text -ident !filter !working-tree-encoding\n");
}

std::string NulTerminated(const std::vector<std::string>& paths) {
  std::string text;
  for (const std::string& path : paths) text.append(path).push_back('\0');
  return text;
}

}  // namespace buildml::git
