#include "common/http_server/route.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/base/percent.h"
#include "common/base/rate_limiter.h"
#include "common/base/text.h"

namespace buildml::server {
namespace {

constexpr int kMostFormFields = 64;

std::string ValueOrEmpty(const std::map<std::string, std::string>& map, const std::string& name) {
  const auto found = map.find(name);
  return found == map.end() ? "" : found->second;
}

unsigned HttpStatusOf(absl::StatusCode code) {
  switch (code) {
    case absl::StatusCode::kInvalidArgument:
    case absl::StatusCode::kOutOfRange:
      return 400;
    case absl::StatusCode::kUnauthenticated:
      return 401;
    case absl::StatusCode::kPermissionDenied:
      return 403;
    case absl::StatusCode::kNotFound:
      return 404;
    case absl::StatusCode::kAlreadyExists:
    case absl::StatusCode::kFailedPrecondition:
      return 409;
    case absl::StatusCode::kUnavailable:
    case absl::StatusCode::kResourceExhausted:
      return 503;
    default:
      return 500;
  }
}

// The bytes from `first` up to but not including `end`.
struct ByteRange {
  int64_t first = 0;
  int64_t end = 0;
};

std::optional<int64_t> ParsePosition(absl::string_view text) {
  int64_t position = 0;
  const bool is_digits = std::all_of(text.begin(), text.end(), absl::ascii_isdigit);
  if (is_digits && absl::SimpleAtoi(text, &position)) return position;
  return std::nullopt;
}

// Returns nullopt for a Range header that is malformed or lists several ranges. Such a request gets
// the whole file.
std::optional<ByteRange> ParseRange(absl::string_view header, int64_t size) {
  if (!absl::ConsumePrefix(&header, "bytes=") || !absl::StrContains(header, '-')) return {};
  const std::pair<absl::string_view, absl::string_view> ends =
      absl::StrSplit(header, absl::MaxSplits('-', 1));
  const std::optional<int64_t> first = ParsePosition(ends.first);
  const std::optional<int64_t> last = ParsePosition(ends.second);
  if (ends.first.empty() && last) return ByteRange{size - std::min(*last, size), size};
  if (first && ends.second.empty()) return ByteRange{*first, size};
  if (first && last && *first <= *last) return ByteRange{*first, std::min(*last, size - 1) + 1};
  return {};
}

}  // namespace

std::string HttpRequest::Header(const std::string& name) const {
  return ValueOrEmpty(headers, name);
}

std::string HttpRequest::Query(const std::string& name) const { return ValueOrEmpty(query, name); }

HttpReply ErrorReply(const absl::Status& error) {
  HttpReply reply = {HttpStatusOf(error.code()), PrintableLines(error.message()) + "\n"};
  if (absl::IsUnauthenticated(error)) {
    reply.headers.emplace_back("WWW-Authenticate", R"(Basic realm="buildml", charset="UTF-8")");
  }
  if (const std::optional<absl::Duration> wait = TryAgainAfter(error)) {
    reply.status = 429;
    reply.headers.emplace_back("Retry-After", absl::StrCat(SecondsToWait(*wait)));
  }
  return reply;
}

HttpReply FileReply(const HttpRequest& request, int64_t size, const std::string& etag,
                    BodyReader read) {
  const std::string quoted = absl::StrCat("\"", etag, "\"");
  HttpReply reply = {.content_type = "application/octet-stream",
                     .headers = {{"ETag", quoted}, {"Accept-Ranges", "bytes"}}};
  if (absl::StrContains(request.Header("if-none-match"), quoted)) {
    reply.status = 304;
    return reply;
  }
  ByteRange part = {0, size};
  const std::string condition = request.Header("if-range");
  const std::optional<ByteRange> asked = ParseRange(request.Header("range"), size);
  if (asked && (condition.empty() || condition == quoted)) {
    if (asked->first >= asked->end) {
      return {.status = 416,
              .body = "the range is past the end\n",
              .headers = {{"Content-Range", absl::StrCat("bytes */", size)}}};
    }
    part = *asked;
    reply.status = 206;
    reply.headers.emplace_back("Content-Range",
                               absl::StrCat("bytes ", part.first, "-", part.end - 1, "/", size));
  }
  reply.length = part.end - part.first;
  reply.reader = [read = std::move(read), start = part.first](int64_t offset, size_t most) {
    return read(start + offset, most);
  };
  return reply;
}

std::optional<std::map<std::string, std::string>> ParseForm(absl::string_view text) {
  std::map<std::string, std::string> fields;
  int count = 0;
  for (const absl::string_view field : absl::StrSplit(text, '&', absl::SkipEmpty())) {
    if (++count > kMostFormFields) break;
    const std::pair<absl::string_view, absl::string_view> sides =
        absl::StrSplit(field, absl::MaxSplits('=', 1));
    std::optional<std::string> name = FormDecode(sides.first);
    std::optional<std::string> value = FormDecode(sides.second);
    if (!name || !value) return std::nullopt;
    fields.emplace(*std::move(name), *std::move(value));
  }
  return fields;
}

std::string EscapeHtml(absl::string_view text) {
  return absl::StrReplaceAll(
      text, {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"\"", "&quot;"}, {"'", "&#39;"}});
}

}  // namespace buildml::server
