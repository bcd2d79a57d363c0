// How the files of a checkout differ from the blobs of its tree, going by .gitattributes.

#ifndef COMMON_GIT_CONVERSIONS_H_
#define COMMON_GIT_CONVERSIONS_H_

#include <map>
#include <string>
#include <vector>

#include "common/git/lfs_pointer.h"
#include "common/git/repository.h"

namespace buildml::git {

struct LfsFile {
  TreeEntry entry;
  LfsPointer pointer;
};

struct Conversions {
  // The files stored as Git LFS pointers, which a clone replaces with their content.
  std::vector<LfsFile> lfs_files;
  // The attributes of each file that git itself converts, such as "eol=crlf text=set", by path.
  std::map<std::string, std::string> attributes;
};

// Finds the files that a checkout converts or fetches from Git LFS. `entries` is a whole tree of
// `repository`, and `objects` the folder of its objects.
absl::StatusOr<Conversions> FindConversions(const Repository& repository, const Path& objects,
                                            const std::vector<TreeEntry>& entries,
                                            const Path& scratch);

// The settings in the .lfsconfig among `entries`, if there is one.
absl::StatusOr<std::map<std::string, std::string>> ReadLfsConfig(
    const Repository& repository, const std::vector<TreeEntry>& entries);

bool IsAttributesFile(const TreeEntry& entry);

// A file's git attributes by name; only those that affect its bytes, such as "eol" and "filter".
using Attributes = std::map<std::string, std::string>;
// Parses the output of "git check-attr -z --all" into attributes by path.
std::map<std::string, Attributes> ParseAttributes(absl::string_view printed);

}  // namespace buildml::git

#endif  // COMMON_GIT_CONVERSIONS_H_
