#include "server/publish/destinations/release_api.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/base/digest.h"
#include "common/base/json_members.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/http/client.h"

namespace buildml::server::publish {
namespace {

using ReplyJson = nlohmann::json;

ReplyJson ParseReply(absl::string_view json) {
  return ReplyJson::parse(json.begin(), json.end(), nullptr, /*allow_exceptions=*/false);
}

absl::Status NotDescribed(absl::string_view what) {
  return absl::FailedPreconditionError(
      absl::StrCat("the reply is not ", what, "; check the repository's forge and API address"));
}

// -1 for anything but a whole number.
int64_t NumberIn(const ReplyJson& object, const char* key) {
  const ReplyJson& value = MemberOf(object, key);
  return value.is_number_integer() ? value.get<int64_t>() : -1;
}

bool FlagIn(const ReplyJson& object, const char* key) {
  const ReplyJson& value = MemberOf(object, key);
  return value.is_boolean() && value.get<bool>();
}

// An address that is safe to show as a link, or else nothing.
std::string PageIn(const ReplyJson& object) {
  const std::string url = TextMember(object, "html_url");
  const bool is_web = url.starts_with("https://") || url.starts_with("http://");
  return is_web && Printable(url) == url ? url : "";
}

absl::StatusOr<RemoteRelease> ReleaseIn(const ReplyJson& json) {
  if (NumberIn(json, "id") <= 0 || !MemberOf(json, "draft").is_boolean()) {
    return NotDescribed("a release");
  }
  return RemoteRelease{.id = NumberIn(json, "id"),
                       .tag = TextMember(json, "tag_name"),
                       .title = TextMember(json, "name"),
                       .notes = TextMember(json, "body"),
                       .draft = FlagIn(json, "draft"),
                       .prerelease = FlagIn(json, "prerelease"),
                       .immutable = FlagIn(json, "immutable"),
                       .has_assets = !MemberOf(json, "assets").empty(),
                       .html_url = PageIn(json),
                       .upload_url = TextMember(json, "upload_url")};
}

absl::StatusOr<RemoteAsset> AssetIn(const ReplyJson& json) {
  RemoteAsset asset = {.id = NumberIn(json, "id"),
                       .name = TextMember(json, "name"),
                       .size = NumberIn(json, "size"),
                       .uuid = TextMember(json, "uuid")};
  if (asset.id <= 0 || asset.name.empty() || asset.size < 0 || !IsMadeOf(asset.uuid, "-")) {
    return NotDescribed("an asset");
  }
  const std::string state = TextMember(json, "state");
  asset.complete = state.empty() || state == "uploaded";
  const std::string digest = TextMember(json, "digest");
  if (absl::string_view hex = digest; absl::ConsumePrefix(&hex, "sha256:") && IsSha256(hex)) {
    asset.sha256 = std::string(hex);
  }
  if (TextMember(json, "type") == "external") asset.uuid.clear();
  return asset;
}

template <typename Item>
absl::StatusOr<std::vector<Item>> ListIn(const ReplyJson& json,
                                         absl::StatusOr<Item> (*read)(const ReplyJson&)) {
  if (!json.is_array()) return NotDescribed("a list");
  std::vector<Item> items;
  for (const ReplyJson& element : json) {
    ASSIGN_OR_RETURN(items.emplace_back(), read(element));
  }
  return items;
}

size_t CountCharacters(absl::string_view utf8) {
  return std::ranges::count_if(utf8, [](unsigned char byte) { return (byte & 0xC0) != 0x80; });
}

}  // namespace

bool RemoteRelease::is_blank() const {
  return draft && !has_assets && notes.empty() && (title.empty() || title == tag);
}

absl::StatusOr<RemoteProject> ParseProject(absl::string_view json) {
  const ReplyJson project = ParseReply(json);
  if (PageIn(project).empty()) return NotDescribed("a repository");
  return RemoteProject{.html_url = PageIn(project), .archived = FlagIn(project, "archived")};
}

absl::StatusOr<RemoteRelease> ParseRelease(absl::string_view json) {
  return ReleaseIn(ParseReply(json));
}

absl::StatusOr<std::vector<RemoteRelease>> ParseReleases(absl::string_view json) {
  return ListIn(ParseReply(json), ReleaseIn);
}

absl::StatusOr<RemoteAsset> ParseAsset(absl::string_view json) { return AssetIn(ParseReply(json)); }

absl::StatusOr<std::vector<RemoteAsset>> ParseAssets(absl::string_view json) {
  return ListIn(ParseReply(json), AssetIn);
}

absl::StatusOr<TagTarget> ParseTagTarget(absl::string_view json) {
  const ReplyJson tag = ParseReply(json);
  const ReplyJson& object = MemberOf(tag, tag.contains("object") ? "object" : "commit");
  TagTarget target = {.id = TextMember(object, "sha"),
                      .is_tag = TextMember(object, "type") == "tag"};
  if (target.id.empty() || !std::ranges::all_of(target.id, absl::ascii_isxdigit)) {
    return NotDescribed("a tag");
  }
  return target;
}

absl::StatusOr<AttachmentSettings> ParseAttachmentSettings(absl::string_view json) {
  const ReplyJson settings = ParseReply(json);
  if (!MemberOf(settings, "enabled").is_boolean()) return NotDescribed("the settings");
  const int64_t mebibytes = std::clamp<int64_t>(NumberIn(settings, "max_size"), 0, 1 << 30);
  return AttachmentSettings{.enabled = FlagIn(settings, "enabled"), .max_size = MiB(mebibytes)};
}

absl::StatusOr<std::string> ParseTextMember(absl::string_view json, const char* key) {
  const ReplyJson object = ParseReply(json);
  if (!MemberOf(object, key).is_string()) return NotDescribed(absl::StrCat("a ", key));
  return TextMember(object, key);
}

std::string ReleaseFields::Json() const {
  ReplyJson json = {{"tag_name", tag}};
  if (!target.empty()) json["target_commitish"] = target;
  if (!title.empty()) json["name"] = title;
  if (!notes.empty()) json["body"] = notes;
  if (draft) json["draft"] = *draft;
  if (prerelease) json["prerelease"] = *prerelease;
  if (!make_latest.empty()) json["make_latest"] = make_latest;
  return json.dump(-1, ' ', false, ReplyJson::error_handler_t::replace);
}

bool SharesAttachmentLimit(absl::string_view version) {
  // Forgejo reports its own number, and then that of the Gitea which it comes from.
  if (absl::StrContains(version, "+gitea-")) return true;
  const std::vector<absl::string_view> parts = absl::StrSplit(version, '.');
  std::pair<int, int> number;
  return parts.size() < 2 || !absl::SimpleAtoi(parts[0], &number.first) ||
         !absl::SimpleAtoi(parts[1], &number.second) || number < std::pair(1, 26);
}

std::string GitHubAssetName(absl::string_view file_name) {
  std::string name;
  for (const char c : file_name) {
    if (absl::ascii_isalnum(c) || c == '_' || c == '-' || c == '+') {
      name += c;
    } else if (!name.empty() && name.back() != '.') {
      name += '.';
    }
  }
  return std::string(absl::StripSuffix(name, "."));
}

absl::StatusOr<std::string> GitHubUploadAddress(const std::string& api_url,
                                                const std::string& upload_url) {
  std::string address = upload_url.substr(0, upload_url.find_first_of("{?#"));
  const std::pair<absl::string_view, absl::string_view> api =
      absl::StrSplit(api_url, absl::MaxSplits("://", 1));
  const std::string paired =
      absl::StrCat(api.first, "://uploads.", absl::StripPrefix(api.second, "api."));
  if (http::SameOrigin(address, api_url) || http::SameOrigin(address, paired)) return address;
  return absl::FailedPreconditionError(absl::StrCat("the release's upload_url is ", Quote(address),
                                                    ", which does not belong to ", api_url,
                                                    ", so the token is not sent there"));
}

absl::StatusOr<std::string> CleanNotes(absl::string_view text) {
  absl::ConsumePrefix(&text, "\xEF\xBB\xBF");
  if (!IsUtf8(text) || absl::StrContains(text, '\0')) {
    return absl::FailedPreconditionError("the release's notes are not UTF-8 text");
  }
  std::string notes = absl::StrReplaceAll(text, {{"\r\n", "\n"}});
  absl::StripTrailingAsciiWhitespace(&notes);
  if (CountCharacters(notes) <= kMostNotesCharacters) return notes;
  return absl::FailedPreconditionError(
      absl::StrCat("the release's notes have ", CountCharacters(notes),
                   " characters, and the limit is ", kMostNotesCharacters));
}

std::string JoinNotes(const std::string& notes, absl::string_view generated) {
  std::string joined = notes;
  size_t characters = CountCharacters(notes);
  absl::string_view gap = notes.empty() ? "" : "\n\n";
  for (const absl::string_view line : absl::StrSplit(generated, '\n')) {
    characters += gap.size() + CountCharacters(line);
    if (characters > kMostNotesCharacters) break;
    absl::StrAppend(&joined, gap, line);
    gap = "\n";
  }
  return joined;
}

}  // namespace buildml::server::publish
