#include "common/git/blobs.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "common/base/status.h"
#include "common/git/bounded.h"

namespace buildml::git {
namespace {

constexpr absl::Duration kBlobsTimeout = absl::Hours(2);
constexpr Bytes kLongestConfig = MiB(4);

// Parses a size from git cat-file, which prints "ID missing" instead for an object that it lacks.
absl::StatusOr<int64_t> ParseSize(absl::string_view line) {
  int64_t size = 0;
  if (absl::SimpleAtoi(line, &size)) return size;
  return absl::DataLossError(absl::StrCat("git cannot read an object: ", line));
}

absl::StatusOr<std::vector<std::string>> HashObjects(const Repository& repository,
                                                     const std::vector<Path>& files, bool store) {
  if (files.empty()) return std::vector<std::string>();
  std::string input;
  for (const Path& file : files) {
    // Quotes the path with C's escapes, except for "'", whose escape git does not accept.
    input += '"';
    for (const char c : file.string()) {
      input += c == '\'' ? "'" : absl::CEscape(absl::string_view(&c, 1));
    }
    input += "\"\n";
  }
  std::vector<std::string> args = {"hash-object", "--no-filters", "--stdin-paths"};
  if (store) args.emplace_back("-w");
  return repository.GitLines(args, {.input = input, .timeout = kBlobsTimeout});
}

}  // namespace

absl::StatusOr<std::vector<int64_t>> BlobSizes(const Repository& repository,
                                               const std::vector<std::string>& ids) {
  std::vector<int64_t> sizes;
  if (ids.empty()) return sizes;
  ASSIGN_OR_RETURN(const std::vector<std::string> lines,
                   repository.GitLines({"cat-file", "--buffer", "--batch-check=%(objectsize)"},
                                       {.input = absl::StrJoin(ids, "\n") + "\n"}));
  for (const std::string& line : lines) {
    ASSIGN_OR_RETURN(sizes.emplace_back(), ParseSize(line));
  }
  return sizes;
}

absl::Status ReadBlobs(const Repository& repository, const std::vector<std::string>& ids,
                       const std::function<void(size_t, absl::string_view)>& sink) {
  if (ids.empty()) return absl::OkStatus();
  // Each blob comes as "SIZE\nCONTENT\n".
  size_t blob = 0;
  std::string header;
  int64_t left = -1;  // The bytes left of the blob's content; -1 in a header.
  const ByteSink split = [&](absl::string_view bytes) -> absl::Status {
    while (!bytes.empty()) {
      if (left > 0) {
        const absl::string_view piece = bytes.substr(0, left);
        sink(blob, piece);
        left -= std::ssize(piece);
        bytes.remove_prefix(piece.size());
        continue;
      }
      if (left == 0) {
        ++blob;
        left = -1;
      } else if (bytes.front() == '\n') {
        ASSIGN_OR_RETURN(left, ParseSize(std::exchange(header, "")));
      } else {
        header += bytes.front();
      }
      bytes.remove_prefix(1);
    }
    return absl::OkStatus();
  };
  const RunOptions options = {
      .input = absl::StrJoin(ids, "\n") + "\n", .on_output = split, .timeout = kBlobsTimeout};
  return repository.Git({"cat-file", "--buffer", "--batch=%(objectsize)"}, options).status();
}

absl::StatusOr<std::vector<std::string>> HashFiles(const Repository& repository,
                                                   const std::vector<Path>& files) {
  return HashObjects(repository, files, /*store=*/false);
}

absl::StatusOr<std::vector<std::string>> StoreFiles(const Repository& repository,
                                                    const std::vector<Path>& files) {
  return HashObjects(repository, files, /*store=*/true);
}

absl::StatusOr<std::string> StoreFlatTree(const Repository& repository,
                                          const std::map<std::string, std::string>& blobs) {
  std::string input;
  for (const auto& [name, id] : blobs) {
    absl::StrAppend(&input, "100644 blob ", id, "\t", name, absl::string_view("\0", 1));
  }
  ASSIGN_OR_RETURN(const std::string id, repository.Git({"mktree", "-z"}, {.input = input}));
  return std::string(absl::StripAsciiWhitespace(id));
}

absl::StatusOr<std::map<std::string, std::string>> ReadConfigBlob(const Repository& repository,
                                                                  const std::string& id) {
  ASSIGN_OR_RETURN(
      const std::string listed,
      RunBounded(repository.GitCommand({"config", "--no-includes", "-z", "--list", "--blob", id}),
                 {}, kLongestConfig));
  std::map<std::string, std::string> settings;
  for (const absl::string_view setting : absl::StrSplit(listed, '\0', absl::SkipEmpty())) {
    const std::pair<std::string, std::string> halves =
        absl::StrSplit(setting, absl::MaxSplits('\n', 1));
    settings[halves.first] = halves.second;
  }
  return settings;
}

}  // namespace buildml::git
