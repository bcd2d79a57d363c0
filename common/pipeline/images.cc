#include "common/pipeline/images.h"

#include <algorithm>
#include <set>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "common/base/image_reference.h"
#include "common/base/paths.h"
#include "common/base/status.h"
#include "common/base/text.h"

namespace buildml::pipeline {
namespace {

constexpr size_t kLongestName = 128;

// The text after the name's ":", however wrong. The ":" of a host's port does not count.
std::optional<absl::string_view> TagPart(absl::string_view text) {
  const size_t slash = text.find('/');
  size_t colon = text.rfind(':', slash);
  if (slash != absl::string_view::npos && colon < slash) {
    const absl::string_view port = text.substr(colon + 1, slash - colon - 1);
    if (text[slash - 1] == ']' || std::ranges::all_of(port, absl::ascii_isdigit)) {
      colon = absl::string_view::npos;
    }
  }
  if (colon == absl::string_view::npos) colon = text.find(':', slash);
  if (colon == absl::string_view::npos) return std::nullopt;
  return text.substr(colon + 1);
}

absl::StatusOr<std::string> ParseSpelledOutTag(absl::string_view text) {
  ASSIGN_OR_RETURN(std::string tag, ParseTag(text));
  if (!TagPart(text)) return Refuse(text, "has no tag; add one, such as \":latest\"");
  return tag;
}

absl::StatusOr<std::string> ParseRepository(absl::string_view text) {
  ASSIGN_OR_RETURN(const ImageReference image, ImageReference::Parse(text));
  if (TagPart(text)) return Refuse(text, "is not a repository; leave out its tag or digest");
  return image.Repository();
}

absl::StatusOr<std::string> ParseSource(absl::string_view text) {
  RETURN_IF_ERROR(ImageReference::Parse(text).status());
  return std::string(text);
}

absl::StatusOr<std::string> ParseContext(absl::string_view text) {
  if (absl::StrContains(text, "://") || absl::StartsWith(text, "git@")) {
    return Refuse(text, "is remote; bring it into the workspace with \"checkouts\"");
  }
  ASSIGN_OR_RETURN(const std::string path, CleanRelativePath(text));
  return path.empty() ? "." : path;
}

absl::StatusOr<std::string> ParseInnerPath(absl::string_view text) {
  absl::StatusOr<std::string> path = ParseContext(text);
  if (!path.ok() || *path != ".") return path;
  return Refuse(text, "is the workspace itself; name something inside it");
}

absl::StatusOr<std::string> ParseBakeFile(absl::string_view text) {
  if (absl::EndsWith(text, ".hcl") || absl::EndsWith(text, ".json")) return ParseInnerPath(text);
  return Refuse(text, "does not end in .hcl or .json; Compose files are not supported");
}

absl::StatusOr<std::string> ParseName(absl::string_view text) {
  if (IsPlainName(text, kLongestName)) return std::string(text);
  return Refuse(text, "is not a name of letters, digits, \".\", \"_\" or \"-\"");
}

absl::StatusOr<std::string> ParsePlatform(absl::string_view text) {
  const std::vector<absl::string_view> parts = absl::StrSplit(text, '/');
  const auto plain = [](absl::string_view part) { return IsPlainName(part); };
  if (parts.size() < 2 || parts.size() > 3 || !std::ranges::all_of(parts, plain)) {
    return Refuse(text, "is not one platform, such as linux/amd64");
  }
  return std::string(text);
}

// Parses each item of the list with `parse`, and drops repeats.
template <typename Parser>
std::vector<std::string> ReadList(const Field& field, Parser parse) {
  std::vector<std::string> list;
  std::set<std::string> seen;
  for (const Field& item : field.Items()) {
    std::optional<std::string> text = item.Parse(parse);
    if (text && seen.insert(*text).second) list.push_back(*std::move(text));
  }
  return list;
}

void RequireItems(const Field& field) {
  if (field.present() && field.Items().empty()) field.Fail("the list is empty");
}

void ReadFilesForm(const Record& record, Bake& bake) {
  RequireItems(record["files"]);
  bake.files = ReadList(record["files"], ParseBakeFile);
  bake.targets = ReadList(record["targets"], ParseName);
  if (record["files"].value().is_unknown()) return;
  for (const char* key :
       {"dockerfile", "context", "stage", "platforms", "tags", "repository", "output"}) {
    if (record[key].present()) {
      record[key].Fail("it is for a plain Dockerfile; beside \"files\", set it in the bake files");
    }
  }
}

void ReadDockerfileForm(const Record& record, Bake& bake) {
  if (record["targets"].present()) {
    record["targets"].Fail("it needs \"files\" beside it; a plain Dockerfile takes \"stage\"");
  }
  bake.context = record["context"].Parse(ParseContext).value_or(".");
  bake.dockerfile =
      record["dockerfile"]
          .Parse(ParseInnerPath)
          .value_or(bake.context == "." ? "Dockerfile" : bake.context + "/Dockerfile");
  bake.stage = record["stage"].Parse(ParseName).value_or("");
  bake.platforms = ReadList(record["platforms"], ParsePlatform);
  bake.tags = ReadList(record["tags"], ParseSpelledOutTag);
  bake.repository = record["repository"].Parse(ParseRepository).value_or("");
  bake.output = record["output"].Parse(ParseInnerPath).value_or("");
}

}  // namespace

absl::StatusOr<std::string> ParseTag(absl::string_view text) {
  if (absl::StrContains(text, "@sha256:")) {
    return Refuse(text, "has a digest, which is known only once the image is made");
  }
  if (const std::optional<absl::string_view> tag = TagPart(text)) {
    if (tag->empty()) return Refuse(text, "has nothing after its \":\"");
    if (absl::StrContains(*tag, '/')) {
      return Refuse(text, "has a \"/\" in its tag; for a branch's name, use git.branch_slug");
    }
    if (absl::StrContains(*tag, '+')) {
      return Refuse(text,
                    "has a \"+\" in its tag; write a version with \"-\" in its place, and for a "
                    "branch's name use git.branch_slug");
    }
  }
  ASSIGN_OR_RETURN(const ImageReference image, ImageReference::Parse(text));
  return image.FullTag();
}

Bake ReadBake(const Field& field) {
  const Record record = field.As(kBakeKeys);
  Bake bake;
  if (record["files"].present()) {
    ReadFilesForm(record, bake);
  } else {
    ReadDockerfileForm(record, bake);
  }
  const Record cache = record["cache"].As(kBakeCacheKeys);
  bake.cache_ref = cache.Required("ref").Parse(ParseRepository).value_or("");
  bake.cache_mode = cache["mode"].OneOf({"min", "max"}).value_or(bake.cache_mode);
  return bake;
}

CommitImage ReadCommitImage(const Field& field) {
  const Record record = field.As(kCommitImageKeys);
  if (field.value().is_map() && record["tags"].Items().empty() && !record["repository"].present()) {
    field.Fail("the image has nowhere to go; give \"tags\" or \"repository\"");
  }
  return {.tags = ReadList(record["tags"], ParseSpelledOutTag),
          .repository = record["repository"].Parse(ParseRepository).value_or(""),
          .workspace = record["workspace"].Bool().value_or(false)};
}

Mirror ReadMirror(const Field& field) {
  const Record record = field.As(kMirrorKeys);
  RequireItems(record.Required("from"));
  RequireItems(record.Required("to"));
  return {.from = ReadList(record["from"], ParseSource),
          .to = ReadList(record["to"], ParseSpelledOutTag),
          .only_if_tip = record["only_if_tip"].Bool().value_or(false)};
}

bool AllKnown(const Field& field) {
  return std::ranges::none_of(field.Items(),
                              [](const Field& item) { return item.value().is_unknown(); });
}

std::vector<WrittenTag> TagsIn(const Value& settings, Diagnostics& diagnostics) {
  std::vector<WrittenTag> tags;
  std::set<std::string> seen;
  for (const std::vector<std::string>& path : std::vector<std::vector<std::string>>{
           {"bake", "tags"}, {"commit_image", "tags"}, {"mirror", "to"}}) {
    const Value* list = settings.Follow(path);
    if (list == nullptr) continue;
    for (const Field& item : Field(*list, "", diagnostics).Items()) {
      const absl::StatusOr<std::string> tag = ParseSpelledOutTag(item.value().text());
      if (tag.ok() && seen.insert(*tag).second) tags.push_back({*tag, item.value().at()});
    }
  }
  return tags;
}

}  // namespace buildml::pipeline
